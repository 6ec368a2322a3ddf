"""A sandbox's only network access: granted ports, and the gateway that setup installs through."""
