"""What is a cache or a secret in any project."""

import re

# What tools leave behind whenever they run. It surprises nobody that it is not committed.
ROUTINE = re.compile(
    r"""(?x) __pycache__ | \.(pytest|mypy|ruff)_cache | \.hypothesis | \.nyc_output | .*\.egg-info
    | .*\.py[co] | \.DS_Store | \.coverage(\..*)?"""
)
NEVER = re.compile(
    ROUTINE.pattern
    + r"""| node_modules | \.venv | \.tox | \.nox
    | \.env (\.(?!example$|sample$|template$|dist$).*)? | \.netrc | \.pypirc
    | id_(rsa|dsa|ecdsa|ed25519) | .*\.(key|p12|pfx|jks)"""
)
PRIVATE_KEY = re.compile(rb"^-----BEGIN [A-Z ]*PRIVATE KEY[A-Z ]*-----\r?\n.{40}", re.M | re.S)
# A folder with one of these in it is an environment or a cache, whatever its name.
ENVIRONMENT_MARKERS = ("pyvenv.cfg", "CACHEDIR.TAG", "conda-meta")
# What `python -m venv` adds to a folder that has source files too.
VENV_ENTRIES = ("pyvenv.cfg", "bin", "include", "lib", "lib64", "share")
