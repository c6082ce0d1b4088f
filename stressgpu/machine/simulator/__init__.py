"""A simulated machine made of NumPy arrays. Its faults corrupt bytes, return errors, hang or crash."""
