"""Tokens, money and budgets."""
