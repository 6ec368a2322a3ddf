"""Settings and submission options: their schema, parsing and resolution."""
