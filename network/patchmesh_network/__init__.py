"""Outgoing HTTP: proxy and certificate settings, and a client that follows them."""
