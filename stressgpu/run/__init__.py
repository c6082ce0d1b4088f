"""Worker processes and their supervision, the trial runner, a burn's schedule, and the journal."""
