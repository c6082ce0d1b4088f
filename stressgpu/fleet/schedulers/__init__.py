"""Cluster schedulers that can run one burn on each node."""
