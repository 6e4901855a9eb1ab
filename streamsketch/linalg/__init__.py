"""Arrays in, arrays out: embeddings, orthonormal bases and compiled kernels."""
