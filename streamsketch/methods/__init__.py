"""The algorithms. Each scan of the data in them is exactly one pass."""
