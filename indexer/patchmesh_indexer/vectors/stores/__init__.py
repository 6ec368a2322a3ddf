"""The vector store adapters, one in each module. `vectors.store` defines the interface."""
