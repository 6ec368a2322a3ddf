"""Parsers for the output of test runners, and the types that they share.

JUnit and TAP are generic formats. The other modules belong to `python.py` and `node.py`.
"""
