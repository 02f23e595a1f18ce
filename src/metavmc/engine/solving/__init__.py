"""The stages of a fine-tuning job, and how they share its time."""
