"""One run's life, from its request to its result."""
