"""The exit codes of a C++ reproducer."""

from enum import IntEnum


class Exit(IntEnum):
    """The codes differ from those that a shell, a loader or a sanitizer gives."""

    NO_FAULT = 0
    FAULT = 10
    OTHER_FAULT = 20
    COULD_NOT_RUN = 30

    @property
    def prefix(self) -> str:
        """The start of the last line that the reproducer prints."""
        return self.name.replace("_", " ") + ": "
