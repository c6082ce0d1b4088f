"""Reads the kernel log from /dev/kmsg. On many machines, only root may read it."""

import os
import time
from collections.abc import Iterator
from pathlib import Path

from stressgpu.log_parsers.kernel_log import messages
from stressgpu.model.installation import KernelMessage

_MAX_RECORD_BYTES = 8192
_TIMEOUT_SECONDS = 0.3  # a failing PCIe link can write records faster than they are read


def _lines(descriptor: int, deadline: float) -> Iterator[str]:
    unfinished = b""
    while time.monotonic() < deadline:
        try:
            record = os.read(descriptor, _MAX_RECORD_BYTES)
        except BrokenPipeError:  # the record was overwritten; the next read returns the oldest one left
            continue
        except BlockingIOError:  # there are no more records now
            return
        if not record:  # the real log has no end of file, so this is a substitute such as /dev/null
            raise EOFError
        *finished, unfinished = (unfinished + record).split(b"\n")
        yield from (line.decode(errors="replace") for line in finished)


def read(root: Path) -> tuple[KernelMessage, ...] | None:
    """Returns the log's messages about GPUs and hardware errors, or None if the log cannot be read."""
    deadline = time.monotonic() + _TIMEOUT_SECONDS
    try:
        # Some containers link it to the console, where a read would consume the user's input.
        descriptor = os.open(root / "dev/kmsg", os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW | os.O_NOCTTY)
        try:
            found = messages(_lines(descriptor, deadline))
        finally:
            os.close(descriptor)
    except (OSError, EOFError):
        return None
    # If the time ran out, finding nothing in the part that was read does not show that the log is clean.
    return found if found or time.monotonic() < deadline else None
