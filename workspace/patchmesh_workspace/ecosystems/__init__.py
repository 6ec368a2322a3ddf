"""How projects are detected, set up and tested: one module per language, listed in `catalog.py`."""
