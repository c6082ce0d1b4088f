"""The creation of a cuDNN handle, which is the only work in some users' logs."""
