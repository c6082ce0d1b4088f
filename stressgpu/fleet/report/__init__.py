"""Presents the summary of many runs: on the terminal, and as HTML, JUnit and JSON files."""
