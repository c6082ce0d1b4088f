"""Cuts a cuDNN API log into records, and finds a call's arguments in one."""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

_LONGEST_RECORD = 1 << 18
_LONGEST_DOUBT = 2000  # records

_HEADER = "! CuDNN (v"
_CALL = re.compile(r"(\d{4,6})\b[^)\n]{0,20}\) function (\w{1,120})\(\) called:")
_FOOTER = "! Process="
_SENDER = re.compile(r"! Process=(\d{1,10}); Thread=(\d{1,20});")
_TIME = "! Time: "
_LINE = re.compile(r"[iwe]! ")
# Neither line breaks nor indentation are relied on, since a paste may lose both.
_FIELD = re.compile(r"! +(\w+): type=[^;:\n]{1,100}(?::|; val=([^;\n]*);)")
_WORD = re.compile(r"\w{0,60}", re.ASCII)
_SIZES = re.compile(r"\[(-?\d{1,19}(?:, ?-?\d{1,19})*)\]")
_INTEGER = re.compile(r"-?\d{1,19}|\w+ \((\d{1,9})\)")
_STATUS = re.compile(r"status: type=(?:cudnnStatus_t|int); val=(?:CUDNN_STATUS_([A-Z_]{1,60}) |(\d{1,2});)")
# cuDNN 8 logs a bare number.
_OLD_STATUSES = (
    "SUCCESS", "NOT_INITIALIZED", "ALLOC_FAILED", "BAD_PARAM", "INTERNAL_ERROR", "INVALID_VALUE",
    "ARCH_MISMATCH", "MAPPING_ERROR", "EXECUTION_FAILED", "NOT_SUPPORTED", "LICENSE_ERROR",
    "RUNTIME_PREREQUISITE_MISSING", "RUNTIME_IN_PROGRESS", "RUNTIME_FP_OVERFLOW", "VERSION_MISMATCH",
)  # fmt: skip


class Record(NamedTuple):
    level: str  # I, W or E
    version: int
    function: str
    body: str
    time: str
    process: str | None  # None if the record is cut short, or mixed with another
    thread: str

    @property
    def status(self) -> str | None:
        """What a call returned, or what the program asked the name of."""
        if "status: " not in self.body or not (found := _STATUS.search(self.body)):
            return None
        name = found[1] or dict(enumerate(_OLD_STATUSES)).get(int(found[2]))
        return f"CUDNN_STATUS_{name}" if name else None


class Splitter:
    """For the text of one writer, given in whole lines.

    A record with no last line was either cut off by its process's death, or interrupted by another process.
    Those after it are in doubt: if its remaining lines turn up, there is no telling whose were whose.
    """

    def __init__(self) -> None:
        self._held = ""
        self._interrupted = 0  # records whose last line has yet to come
        self._in_doubt: list[Record] = []

    def feed(self, text: str) -> Iterator[Record]:
        before, *pieces = (self._held + text).split(_HEADER)
        self._held = ""
        if pieces and len(pieces[-1]) < _LONGEST_RECORD and (self._interrupted or _FOOTER not in pieces[-1]):
            last = pieces.pop()
            self._held = (pieces[-1] if pieces else before)[-1:] + _HEADER + last
        for piece in pieces:
            record, before = _record(before[-1:], piece), piece
            if record and record.process and not self._interrupted:
                yield record
            else:
                yield from self._doubt(record, piece)

    def _doubt(self, record: Record | None, piece: str) -> Iterator[Record]:
        self._in_doubt += [record] if record else []
        _, footer, rest = piece.partition(_FOOTER)
        if self._interrupted and _LINE.search(rest):
            self._in_doubt = [each._replace(body="", process=None) for each in self._in_doubt]
        self._interrupted = max(0, self._interrupted + (not footer) - rest.count(_FOOTER))
        if not self._interrupted or len(self._in_doubt) > _LONGEST_DOUBT:
            yield from self._in_doubt
            self._interrupted, self._in_doubt = 0, []

    def finish(self) -> Iterator[Record]:
        """A last record that is only cut short keeps its body."""
        level, header, piece = self._held.partition(_HEADER)
        record = _record(level, piece)
        if record and record.process is None and not self._interrupted:
            yield record._replace(body=piece)
        elif header:
            yield from self._doubt(record, piece)
        yield from self._in_doubt


def _record(level: str, piece: str) -> Record | None:
    if not (call := _CALL.match(piece)):
        return None
    end = piece.find(_FOOTER)
    if end < 0 or not (sender := _SENDER.match(piece, end)):
        return Record(level, int(call[1]), call[2], "", "", None, "")
    body, _, time = piece[call.end() : end].partition(_TIME)
    return Record(level, int(call[1]), call[2], body[:-1], time[:26], sender[1], sender[2])


class UnreadableError(Exception):
    def __init__(self) -> None:
        super().__init__("its record is cut short, mixed with another, or lacks a descriptor")


class Fields:
    """Values by name, whatever its case. Each getter takes the names that different versions use."""

    def __init__(self) -> None:
        self.values: defaultdict[str, list[str]] = defaultdict(list)

    def has(self, name: str) -> bool:
        return name.lower() in self.values

    def text(self, *names: str, default: str | None = None) -> str:
        for name in names:
            if found := self.values.get(name.lower()):
                if len(found) > 1:
                    raise UnreadableError
                return found[0]
        if default is None:
            raise UnreadableError
        return default

    def word(self, *names: str, default: str | None = None) -> str:
        """An enumerator's name."""
        word = self.text(*names, default=default).partition(" ")[0]
        if not _WORD.fullmatch(word):
            raise UnreadableError
        return word

    def integer(self, *names: str, default: int | None = None) -> int:
        """A number, or an enumerator's."""
        found = _INTEGER.fullmatch(self.text(*names, default=None if default is None else str(default)))
        if found is None:
            raise UnreadableError
        return int(found[1] or found[0])

    def real(self, name: str, default: float | None = None) -> float:
        try:
            return float(self.text(name, default=None if default is None else str(default)))
        except ValueError:
            raise UnreadableError from None

    def sizes(self, *names: str) -> tuple[int, ...]:
        if not (found := _SIZES.fullmatch(self.text(*names))):
            raise UnreadableError
        return tuple(map(int, found[1].split(",")))


class Arguments(Fields):
    """All of a record's values. A descriptor has those that follow it, up to the next descriptor."""

    def __init__(self, body: str) -> None:
        super().__init__()
        self._descriptors: defaultdict[str, list[Fields]] = defaultdict(list)
        current = Fields()
        for name, value in _FIELD.findall(body):
            name = name.lower()
            if value:
                self.values[name].append(value)
                current.values[name].append(value)
            else:
                self._descriptors[name].append(current := Fields())

    def describes(self, name: str) -> bool:
        return name.lower() in self._descriptors

    def descriptor(self, *names: str) -> Fields:
        found = next((self._descriptors[name.lower()] for name in names if self.describes(name)), [])
        if len(found) != 1:
            raise UnreadableError
        return found[0]
