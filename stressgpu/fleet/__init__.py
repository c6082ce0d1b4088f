"""Testing many nodes: running one burn on each node through a scheduler, and summarising many runs."""
