"""One module for each language that is analyzed at the level of functions."""
