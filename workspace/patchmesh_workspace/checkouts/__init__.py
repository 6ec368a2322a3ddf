"""A step's private copy of a commit, and finding what the step changed in it."""
