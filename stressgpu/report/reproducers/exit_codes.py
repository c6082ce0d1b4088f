"""How a reproducer ends."""

from enum import IntEnum


class Exit(IntEnum):
    """None is a code that a shell, a loader or a sanitizer gives."""

    NO_FAULT = 0
    FAULT = 10
    OTHER_FAULT = 20
    COULD_NOT_RUN = 30

    @property
    def prefix(self) -> str:
        """Of the line that it prints."""
        return self.name.replace("_", " ") + ": "
