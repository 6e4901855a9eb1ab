"""What is timed. A contender takes a job and settings, runs in its own process, and returns a row.

Each imports its libraries itself, before the clock starts, so that none carries another's memory.
"""
