"""The job's processes: which one logs, and how the others reach it."""
