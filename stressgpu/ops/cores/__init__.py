"""A test of the arithmetic units of every streaming multiprocessor (SM)."""
