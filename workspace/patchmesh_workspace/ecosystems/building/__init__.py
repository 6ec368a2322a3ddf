"""What ecosystems need in order to build a project's own code again after it has changed."""
