"""The mark for tests that need overlays, which an older bubblewrap cannot mount."""

import subprocess

import pytest

from patchmesh.local.programs import find_program

_BWRAP = find_program("bwrap")
needs_overlays = pytest.mark.skipif(
    not (_BWRAP and b"--overlay" in subprocess.check_output([_BWRAP, "--help"])),
    reason="needs a bubblewrap that has overlays",
)
