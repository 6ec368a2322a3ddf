"""Makes unittest and Django's runner leave some tests out, for which they have no option.

It is copied into the sandbox as `sitecustomize.py`, which Python imports when it starts. So it
imports nothing of patchmesh, and must work with old versions of Python.
"""

from __future__ import annotations

import os
import sys
from importlib.machinery import PathFinder
from importlib.util import module_from_spec

_VARIABLE = "PATCHMESH_UNITTEST_WITHOUT"  # a file with a test's id on each line


def _leave_out(path: str) -> None:
    import unittest

    with open(path, encoding="utf-8", errors="replace") as file:
        ids = set(file.read().splitlines())
    ids |= {f"__main__.{each}" for each in ids}
    add_test = unittest.TestSuite.addTest

    def add_unless_left_out(
        self: unittest.BaseTestSuite, test: unittest.TestCase | unittest.TestSuite
    ) -> None:
        if not (isinstance(test, unittest.TestCase) and test.id() in ids):
            add_test(self, test)

    unittest.TestSuite.addTest = add_unless_left_out  # type: ignore[method-assign]


def _run_hidden_module() -> None:
    """Run the environment's own `sitecustomize`, which this file hides."""
    others = [entry for entry in sys.path if entry != os.path.dirname(__file__)]
    spec = PathFinder.find_spec(__name__, others)
    if spec and spec.loader:
        sys.modules[__name__] = module_from_spec(spec)
        spec.loader.exec_module(sys.modules[__name__])


if __name__ == "sitecustomize":
    if _VARIABLE in os.environ:
        _leave_out(os.environ[_VARIABLE])
    _run_hidden_module()
