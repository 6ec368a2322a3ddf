"""Forges: code hosts with issues, pull requests, reviews and CI.

`forge.py` has the protocol, and each folder implements it for one forge. The other modules are
shared by all forges.
"""
