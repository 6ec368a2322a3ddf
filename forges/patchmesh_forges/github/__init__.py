"""GitHub: its addresses, its API, and text that is safe to post."""
