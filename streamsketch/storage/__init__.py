"""The one on-disk format, and how it gets there whole."""
