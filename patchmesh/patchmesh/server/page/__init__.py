"""The web page: its static files, and the endpoints that only it uses."""
