"""The commands. `cli/parser.py` names the function that each one runs."""
