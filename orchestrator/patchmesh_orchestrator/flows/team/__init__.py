"""The `team` and `retro` flows."""
