"""A run's settings: from arguments, the environment, or a configuration file."""
