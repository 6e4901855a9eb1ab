"""Benchmarks, for Linux. Run ``python -m benchmarks --help``; docs/performance.md has the results."""
