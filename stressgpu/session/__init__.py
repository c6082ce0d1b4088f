"""Code that the commands share: starting and ending a run, loading a run, and writing its files."""
