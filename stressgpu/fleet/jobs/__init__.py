"""Plans a fleet's jobs, runs them and records their states. Nothing here depends on one scheduler."""
