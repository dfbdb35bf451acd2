"""The machine's hardware and load."""
