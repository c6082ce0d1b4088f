"""Checked copies between the host and a GPU, and between two GPUs."""
