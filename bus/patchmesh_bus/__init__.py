"""The state that a mesh's processes share: durable data in NATS, and derived data in Redis."""
