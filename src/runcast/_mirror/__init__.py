"""A run's copy in an fsspec store: its layout, sending it, and bringing it back."""
