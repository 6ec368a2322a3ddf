"""Code hosts, such as GitHub: issues, pull requests, reviews and CI."""
