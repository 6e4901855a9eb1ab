"""The vocabulary that every layer shares: sources, blocks, matrices, accumulators and errors."""
