"""Choosing the files to index, and splitting them into definitions."""
