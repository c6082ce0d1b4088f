"""Computes the expected results in NumPy. Both the checks and the simulator use them."""
