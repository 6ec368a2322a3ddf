"""The web page: its files, and what it shows beyond the API."""
