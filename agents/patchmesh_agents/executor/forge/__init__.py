"""The executor's jobs on a forge: pushing, pull requests, CI and comments.

They use only the `Forge` protocol, so they are the same for every forge.
"""
