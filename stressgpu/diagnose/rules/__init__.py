"""The rules that give a fault its cause."""
