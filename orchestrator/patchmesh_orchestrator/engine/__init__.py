"""The interface that flows use to request steps, and the service that runs flows on the bus."""
