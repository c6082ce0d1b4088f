"""Runs a user's own failure again, in fresh processes and under chosen conditions."""
