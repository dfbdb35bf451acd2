"""What the loggers, callbacks and writers share. Only these modules reach into a `Run` for them."""
