"""Reads the kernel's log, which many machines show only to root."""

import os
import time
from collections.abc import Iterator
from pathlib import Path

from stressgpu.log_parsers.kernel_log import messages
from stressgpu.model.installation import KernelMessage

_LONGEST_RECORD = 8192
_SECONDS = 0.3  # a failing link can write records faster than they are read


def _lines(descriptor: int, deadline: float) -> Iterator[str]:
    unfinished = b""
    while time.monotonic() < deadline:
        try:
            record = os.read(descriptor, _LONGEST_RECORD)
        except BrokenPipeError:  # overwritten meanwhile: the next read gives the oldest that is left
            continue
        except BlockingIOError:  # the end, for now
            return
        if not record:  # a real log never ends, so this is a stand-in such as /dev/null
            raise EOFError
        *finished, unfinished = (unfinished + record).split(b"\n")
        yield from (line.decode(errors="replace") for line in finished)


def read(root: Path) -> tuple[KernelMessage, ...] | None:
    deadline = time.monotonic() + _SECONDS
    try:
        # Some containers link it to the console, where a read would take what the user types.
        descriptor = os.open(root / "dev/kmsg", os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW | os.O_NOCTTY)
        try:
            found = messages(_lines(descriptor, deadline))
        finally:
            os.close(descriptor)
    except (OSError, EOFError):
        return None
    # A part of the log cannot show that all is well.
    return found if found or time.monotonic() < deadline else None
