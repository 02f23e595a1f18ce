"""What users say and get back."""

BUILD_ON_USE = False
"""Set before the models are imported, it builds each one only when it is used, without descriptions.

That suits a short command. A process with threads, or one that serves the schema, leaves it alone.
"""
