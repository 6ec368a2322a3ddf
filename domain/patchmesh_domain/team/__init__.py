"""The documents, scopes and reports of the `team` and `retro` flows."""
