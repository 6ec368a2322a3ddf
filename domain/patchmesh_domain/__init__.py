"""The data model of patchmesh: tasks, events, steps, results and settings. It does no I/O."""
