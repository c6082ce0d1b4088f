"""cuDNN's LSTM and GRU: one training step, forward and backward."""
