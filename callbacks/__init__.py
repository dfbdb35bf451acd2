"""The training side: loggers, callbacks and writers, each a thin front of a `Run`."""
