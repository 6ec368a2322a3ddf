"""Deciding whether a project's tests can run, and verifying commands that claim to run them."""
