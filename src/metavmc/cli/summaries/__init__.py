"""Results and resources as short text."""
