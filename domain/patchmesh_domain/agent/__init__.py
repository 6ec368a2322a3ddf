"""What an agent works with: its role, messages, extensions, documents and code search."""
