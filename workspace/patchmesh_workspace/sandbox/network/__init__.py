"""The only ways out of a sandbox: granted ports, and the gateway that setup installs through."""
