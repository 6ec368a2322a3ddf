"""The executor's jobs on a forge: pushing, pull requests, CI and comments."""
