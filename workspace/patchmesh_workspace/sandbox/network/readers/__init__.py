"""One reader for the user's settings of each family of package managers."""
