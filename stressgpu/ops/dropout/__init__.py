"""cuDNN's dropout, forward and backward."""
