"""Reads the files that users give to stressgpu: journals, reports, case files, logs and pasted errors."""
