"""Finds earlier runs that stopped without a report, so that the next burn can mention them."""

import contextlib
import os
import shlex
import time
from collections.abc import Iterator
from pathlib import Path

from stressgpu.readers.journal import JOURNAL, has_ended
from stressgpu.run.journal import RUNS, is_being_written

_SEARCH_SECONDS = 0.5  # for each folder of runs, even if it is large or on a slow disk
_MAX_LISTED = 3


def _is_unfinished(folder: Path) -> bool:
    """Whether the run stopped early. A run with an up-to-date report is excluded: the user knows of it."""
    with contextlib.suppress(OSError):
        journal, report = folder / JOURNAL, folder / "report.json"
        if not journal.is_file() or (report.exists() and report.stat().st_mtime >= journal.stat().st_mtime):
            return False
        return not (has_ended(journal) or is_being_written(journal))
    return False


def _unfinished_in(parent: Path) -> Iterator[Path]:
    """Yields the unfinished runs in `parent`, newest first. A run folder is named after its start time."""
    deadline = time.monotonic() + _SEARCH_SECONDS
    with contextlib.suppress(OSError), os.scandir(parent) as entries:
        for name in sorted((entry.name for entry in entries), reverse=True):
            if _is_unfinished(parent / name):
                yield parent / name
            if time.monotonic() > deadline:
                return


def notices(out: Path | None) -> list[str]:
    """Returns a message for each unfinished run in the default folder of runs, or next to `out`."""
    parents = {parent.absolute(): parent for parent in (RUNS, *([out.parent] if out else []))}
    found = [folder for parent in parents.values() for folder in _unfinished_in(parent)]
    lines = [
        f"An earlier run did not finish. To see its last steps: stressgpu report {shlex.quote(str(folder))}"
        for folder in found[:_MAX_LISTED]
    ]
    return lines + [f"Other unfinished runs: {len(found) - _MAX_LISTED:,}."] * (len(found) > _MAX_LISTED)
