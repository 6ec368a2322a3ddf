"""Git on the host: the user's repository, remotes, and a worker's mirrors."""
