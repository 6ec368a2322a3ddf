"""The executor: the role that uses no model, and the only one that writes to the repository."""
