"""Running commands in isolation, within resource limits."""
