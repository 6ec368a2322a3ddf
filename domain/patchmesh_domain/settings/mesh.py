"""What the operator can set for the mesh itself."""

from typing import Annotated

from msgspec import Meta, Struct

Days = Annotated[float, Meta(gt=0, le=36_500)]
Gigabytes = Annotated[float, Meta(ge=0.01, le=1_000_000)]


class MeshSettings(Struct, frozen=True):
    replicas: Annotated[int, Meta(ge=1, le=5)] | None = None  # None: as the streams have it
    lease_seconds: Annotated[float, Meta(ge=1, le=600)] = 8
    grace_seconds: Annotated[float, Meta(ge=0, le=86_400)] = 120
    keep_tasks_days: Days | None = None  # None: for ever
    keep_caches_days: Days = 14


class SandboxSettings(Struct, frozen=True):
    """The limits of each sandbox on this machine. A repository cannot change them."""

    memory_gb: Gigabytes | None = None  # None: a share of the machine's memory
    disk_gb: Gigabytes = 32
    processes: Annotated[int, Meta(ge=16, le=4_000_000)] = 4096


LOCAL_SERVER_NAME = "patchmesh-local"
