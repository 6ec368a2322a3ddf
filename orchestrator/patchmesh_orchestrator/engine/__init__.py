"""What runs a flow: its interface to steps, and the service on the bus."""
