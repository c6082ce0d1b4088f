"""The real machine. Only workers import this."""
