"""The HTTP routes. They parse and reply."""
