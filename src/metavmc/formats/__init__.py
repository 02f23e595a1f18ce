"""Files and other libraries' objects, to and from problems."""
