"""What each command does, in one file for each command. `cli` holds their options and help."""
