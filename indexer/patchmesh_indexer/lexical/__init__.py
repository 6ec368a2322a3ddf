"""The index of terms, and ranking by them."""
