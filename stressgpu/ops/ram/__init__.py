"""A pattern test of host memory."""
