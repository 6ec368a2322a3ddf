"""Files, processes and locks on the host."""
