"""Reads a journal back, in whatever state a crash or a journey has left it."""

import codecs
import contextlib
import io
import itertools
import os
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

import msgspec

from stressgpu.model import events
from stressgpu.model.errors import UsageError
from stressgpu.model.events import (
    FORMAT,
    DamagedLines,
    Event,
    RunEnded,
    RunStarted,
    TelemetrySample,
    WorkDone,
)

JOURNAL = "journal.jsonl"
UNKNOWN = "unknown"  # what a first line no longer says, once it is cut

_BLOCK_BYTES, _LONGEST_LINE = 2**16, 2**25
_LONGEST_FIRST_LINE = 2**20
_MOST_DAMAGED_LINES = 100_000
_BLANK = b"\0 \t\r\n"  # a power cut can leave a file its length, with zeros for what never reached the disk
_OPENING = b'{"event":"run-started",'
_UNREADABLE = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)
_UNKNOWN_START = {
    "format": FORMAT, "version": UNKNOWN, "command": UNKNOWN, "seed": 0, "simulated": False,
    "seconds": 0, "gpu_workloads": (), "host_workloads": (),
}  # fmt: skip
_DECODER = msgspec.json.Decoder(Event)


def journal_in(run: Path) -> Path:
    """`run` is a run folder, or the journal itself."""
    try:
        journal = run / JOURNAL if run.is_dir() else run
        if journal.is_file():
            return journal
        problem = "there is no such run folder or journal" if journal == run else f"it holds no {JOURNAL}"
    except OSError as error:
        problem = str(error.strerror)
    raise UsageError(f"{run}: {problem}")


def _fields(text: bytes) -> dict[str, Any]:
    with contextlib.suppress(*_UNREADABLE):
        return msgspec.json.decode(text, type=dict[str, Any])
    return {}


def _salvaged(line: bytes) -> dict[str, Any]:
    """The fields that were written whole."""
    commas = [at for at, byte in enumerate(line[:1000]) if byte == ord(",")]
    return next(filter(None, (_fields(line[:at] + b"}") for at in reversed(commas))), {})


def _no_journal(file: Path) -> UsageError:
    reason = f"{file} is not a stressgpu journal: its first line does not start a run"
    if file.name == "report.json" or (file.name != JOURNAL and (file.parent / JOURNAL).is_file()):
        reason += f"; give the run's folder, which holds {JOURNAL}"
    return UsageError(reason)


def _first_line(file: BinaryIO) -> tuple[int, bytes, bool]:
    """The first that is not blank, if any: its number, its text, and whether it was written to its end."""
    number, ended = 1, False
    for number, line in enumerate(iter(partial(file.readline, _LONGEST_FIRST_LINE), b""), 1):
        if text := line.removeprefix(codecs.BOM_UTF8).strip(_BLANK):
            return number, text, line.endswith(b"\n")
        ended = ended or line.endswith(b"\n")
    return number, b"", ended


def _opening(line: bytes, ended: bool, journal: Path) -> list[Event]:
    if line.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise UsageError(f"{journal} has been saved as UTF-16; use the original, or save it as UTF-8")
    if line.startswith((b"PK\3\4", b"\x1f\x8b")):
        raise UsageError(f"{journal} is compressed; unpack it first")
    if b"}\r{" in line:
        raise UsageError(f"{journal} has lines that end in CR alone; use the original, or save it with LF")
    fields = _fields(line)
    cut = not (fields or ended) and _OPENING.startswith(line[: len(_OPENING)])
    if cut:
        fields = _UNKNOWN_START | {"time": journal.stat().st_mtime} | _salvaged(line)
    if isinstance(newer := fields.get("format"), int) and newer > FORMAT:
        raise UsageError(
            f"{journal} is of format {newer}, and this stressgpu reads format {FORMAT}; upgrade stressgpu"
        )
    if not cut and fields.get("event") != "run-started":
        raise _no_journal(journal)
    try:
        started = msgspec.convert(fields, RunStarted)
    except msgspec.ValidationError as error:
        raise UsageError(f"{journal} is damaged in its first line: {error}") from None
    return [started, DamagedLines(time=started.time, line=1)] if cut else [started]


class _Thread:
    """An event that refers to one that is missing, or is out of its place, shows damage too."""

    def __init__(self) -> None:
        self.gpus: set[str | None] = set()
        self.ended = False
        self._faults: set[str] = set()
        self._inquiries: set[int] = set()

    def follows(self, event: Event) -> bool:
        if self.ended or isinstance(event, RunStarted):
            return False
        if isinstance(event, TelemetrySample):
            return event.gpu in self.gpus
        if isinstance(event, events.FaultRepeated):
            return event.identity in self._faults
        if isinstance(event, events.ExperimentRan):
            return event.inquiry in self._inquiries
        if isinstance(event, events.FaultSeen) and event.fault.case and not event.fault.case.is_well_formed:
            return False
        if isinstance(event, events.GpusFound):
            self.gpus.clear()
            self.gpus.update(gpu.uuid for gpu in event.gpus)
        elif isinstance(event, events.FaultSeen):
            self._faults.add(event.fault.error_and_place_key)
        elif isinstance(event, events.InvestigationStarted):
            self._inquiries.add(event.inquiry)
        self.ended = isinstance(event, RunEnded)
        return True


def _blocks(file: BinaryIO) -> Iterator[bytes]:
    """Of whole lines, but for the last."""
    while block := file.read(_BLOCK_BYTES):
        rest = b"" if block.endswith(b"\n") else file.readline(_LONGEST_LINE)
        yield (block := block + rest)
        if not block.endswith(b"\n") and len(rest) < _LONGEST_LINE:
            return  # more of that line may be on its way, and would look like a line of its own


def _event_or_text(line: bytes) -> Event | bytes:
    try:
        # msgspec would take a key with stray bytes in it for one that it does not know.
        event: Event = _DECODER.decode(line.rstrip(b"\0").decode())
    except _UNREADABLE:
        return line
    return event


def _lines(block: bytes) -> Sequence[Event | bytes]:
    with contextlib.suppress(*_UNREADABLE):
        if block.isascii() and len(decoded := _DECODER.decode_lines(block)) == block.count(b"\n"):
            return decoded
    return [_event_or_text(line) for line in io.BytesIO(block)]


def _is_torn(line: bytes) -> bool:
    """An editor may since have put a line end after it."""
    text = line.strip(_BLANK)
    return not (_fields(text) or (line.endswith(b"\n") and text.endswith(b"}")))


def _events(lines: Iterator[tuple[int, Event | bytes]], time: float, journal: Path) -> Iterator[Event]:
    thread, end = _Thread(), None
    gpus, first_bad, bad, all_bad, torn = thread.gpus, 0, 0, 0, False
    for number, event in lines:
        # Nearly every line is a reading.
        if (type(event) is WorkDone or (type(event) is TelemetrySample and event.gpu in gpus)) and not (
            bad or end
        ):
            time = event.time
            yield event
            continue
        if isinstance(event, bytes) and not event.strip(None if event.endswith(b"\n") else _BLANK):
            continue
        if isinstance(event, bytes) or not thread.follows(event):
            torn = isinstance(event, bytes) and _is_torn(event)
            first_bad, bad = first_bad if bad else number, bad + 1
            if (all_bad := all_bad + 1) > _MOST_DAMAGED_LINES:
                raise UsageError(f"{journal}: more than {_MOST_DAMAGED_LINES:,} of its lines cannot be read")
            continue
        if bad:
            yield DamagedLines(time=time, line=first_bad, lines=bad)
        time, bad = event.time, 0
        if thread.ended:
            end = event
        else:
            yield event
    # One torn line at the very end is what any sudden stop leaves.
    if bad > 1 or (bad and (end or not torn)):
        yield DamagedLines(time=time, line=first_bad, lines=bad)
    if end:
        yield end


def read_events(folder: Path) -> Iterator[Event]:
    """Always begins with a `RunStarted`. Lines that cannot be read give a `DamagedLines` in their place."""
    journal = journal_in(folder)
    try:
        with journal.open("rb") as file:
            number, first, ended = _first_line(file)
            yield from (opening := _opening(first, ended, journal))
            lines = itertools.chain.from_iterable(map(_lines, _blocks(file)))
            yield from _events(enumerate(lines, number + 1), opening[0].time, journal)
    except OSError as error:
        raise UsageError(f"cannot read {journal}: {error.strerror}") from None


def last_fields(journal: Path) -> dict[str, Any]:
    with journal.open("rb") as file:
        file.seek(max(0, os.fstat(file.fileno()).st_size - 2**16))
        last = file.read().rstrip(_BLANK).rpartition(b"\n")[2]
    return _fields(last)


def has_ended(journal: Path) -> bool:
    """From its last line alone."""
    return last_fields(journal).get("event") == "run-ended"
