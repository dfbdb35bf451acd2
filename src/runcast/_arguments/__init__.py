"""A script's arguments: recorded so that a task shows them, and edited when an agent runs it again.

Each parser has a module with `watch`, which wraps it, and `find`, which looks for what it parsed
before. Only under an agent or `runcast exec` does a wrapper change or record anything.
"""
