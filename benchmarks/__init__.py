"""runcast beside the stock loggers. See docs/performance.md."""
