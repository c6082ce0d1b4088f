"""What the commands share: starting and ending a run, loading one, and writing its files."""
