"""Code search: a library that indexes and searches a repository, and a service on the bus."""
