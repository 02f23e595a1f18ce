"""The numerics. They know no HTTP, database or queue."""
