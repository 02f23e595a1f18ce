"""What users say and get back."""
