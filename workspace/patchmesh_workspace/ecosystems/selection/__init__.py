"""Narrowing a check's command to some of its tests, with one module for each ecosystem."""
