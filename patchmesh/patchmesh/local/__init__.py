"""The local mesh: a supervisor that runs private NATS and Redis servers and the workers."""
