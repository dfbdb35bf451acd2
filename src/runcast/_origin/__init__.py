"""Where a run came from: its process, command, code and packages."""
