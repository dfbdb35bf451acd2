"""`Experiment`, the template for hand-written loops."""
