"""Computes the summary of many runs: each node's verdict, and comparisons between the nodes."""
