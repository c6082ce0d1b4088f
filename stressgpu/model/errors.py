"""Errors that end a command."""

USAGE_EXIT_CODE = 2


class UsageError(Exception):
    """The arguments are invalid, or a file cannot be read or written. The command exits with code 2."""


class WorkerBugError(Exception):
    """A worker raised an exception because of a bug in stressgpu. The command exits with code 1."""
