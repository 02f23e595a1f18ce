"""One module for each job kind."""
