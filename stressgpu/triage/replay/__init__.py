"""Runs a user's own failure again, in new processes and under chosen conditions."""
