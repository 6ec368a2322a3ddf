"""Runs the command line for `python -m patchmesh`."""

from patchmesh.cli.main import main

main()
