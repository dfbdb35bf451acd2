"""What the tests share: stand-in servers, the vendors' readers and small training jobs."""
