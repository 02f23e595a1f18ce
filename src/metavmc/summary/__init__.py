"""A result as plain data to show: `results.summarize`. The CLI, the figures and the dashboard draw it."""
