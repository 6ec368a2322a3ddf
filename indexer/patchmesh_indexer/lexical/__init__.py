"""Keyword search: the inverted index, query parsing and ranking."""
