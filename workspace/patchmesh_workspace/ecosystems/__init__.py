"""How each kind of project is detected, set up and tested."""
