"""How a client recognises the NATS server of a local mesh."""

LOCAL_SERVER_NAME = "patchmesh-local"
