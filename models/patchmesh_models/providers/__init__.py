"""The model providers, one in each module. `patchmesh_models.provider` defines the interface."""
