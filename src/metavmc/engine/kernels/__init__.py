"""Hot loops only."""
