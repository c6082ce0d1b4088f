"""Pattern tests of GPU memory."""
