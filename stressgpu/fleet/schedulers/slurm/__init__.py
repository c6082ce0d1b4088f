"""Runs a fleet's burns as Slurm jobs."""
