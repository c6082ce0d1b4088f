"""Points out earlier runs that stopped without a report."""

import contextlib
import os
import shlex
import time
from collections.abc import Iterator
from pathlib import Path

from stressgpu.readers.journal import JOURNAL, has_ended
from stressgpu.run.journal import RUNS, is_being_written

_SECONDS = 0.5  # for each place, however many runs it holds and however slow its disk
_MOST_NAMED = 3


def _is_unfinished(folder: Path) -> bool:
    """Once `report` has been run on it, the user knows."""
    with contextlib.suppress(OSError):
        journal, report = folder / JOURNAL, folder / "report.json"
        if not journal.is_file() or (report.exists() and report.stat().st_mtime >= journal.stat().st_mtime):
            return False
        return not (has_ended(journal) or is_being_written(journal))
    return False


def _unfinished_in(place: Path) -> Iterator[Path]:
    """The latest first, since a run's folder is named after its time."""
    deadline = time.monotonic() + _SECONDS
    with contextlib.suppress(OSError), os.scandir(place) as entries:
        for name in sorted((entry.name for entry in entries), reverse=True):
            if _is_unfinished(place / name):
                yield place / name
            if time.monotonic() > deadline:
                return


def notices(out: Path | None) -> list[str]:
    places = {place.absolute(): place for place in (RUNS, *([out.parent] if out else []))}
    found = [folder for place in places.values() for folder in _unfinished_in(place)]
    lines = [
        f"An earlier run is unfinished. To see what it was doing: stressgpu report {shlex.quote(str(folder))}"
        for folder in found[:_MOST_NAMED]
    ]
    return lines + [f"So are {len(found) - _MOST_NAMED:,} more."] * (len(found) > _MOST_NAMED)
