"""The built-in roles, each a Markdown file, and the choice of a role's model."""
