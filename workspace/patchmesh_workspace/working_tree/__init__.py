"""Reading the user's uncommitted work, and applying a result to their files."""
