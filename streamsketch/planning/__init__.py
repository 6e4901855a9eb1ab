"""Chooses the method, the side and the widths from the shape, the chunks and the budget."""
