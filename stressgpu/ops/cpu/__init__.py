"""A test of each CPU core."""
