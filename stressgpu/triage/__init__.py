"""Chooses and runs the experiments on a fault. The `diagnose` package decides what their results show."""
