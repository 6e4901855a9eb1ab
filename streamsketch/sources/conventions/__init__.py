"""What the arrays of a file mean to the program that wrote it."""
