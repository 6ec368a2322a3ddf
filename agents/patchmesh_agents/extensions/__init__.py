"""Reads what a repository defines for its agents: roles, skills, MCP servers and notes."""
