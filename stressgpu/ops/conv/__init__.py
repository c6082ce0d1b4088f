"""cuDNN convolutions: forward, backward-data and backward-filter, through the legacy or the graph API."""
