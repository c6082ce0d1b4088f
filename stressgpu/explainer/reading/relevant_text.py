"""Boils any amount of text down to one short line, in which nothing depends on where the lines broke."""

import html
import re
from collections import OrderedDict, deque
from collections.abc import Iterable, Iterator

from stressgpu.explainer.reading.cudnn_log_facts import HEADER, ApiLog
from stressgpu.explainer.reading.shell_commands import without_commands

# In characters: the start is kept whole, and after it the first and the last of the lines that may matter.
_START, _FIRST_OF_INTEREST, _LAST_OF_INTEREST = 150_000, 100_000, 100_000
_LAST_LINES, _PIECE = 100, 1000
_LONGEST_FIELD, _MOST_DULL = 200, 10_000
_DIGITS = b"0123456789"

_OF_INTEREST = re.compile(
    r"cud[an]|cublas|nvidia|nvrm|nvml|gpu|rror|fail|fault|assert|xid|aer:|mce:|edac|machine check|memory|mib"
    r"|version|torch|tensorflow|jax|slowdown|uncorrectable|remapp|volatile|aggregate|pending|model name"
)
_OF_THE_KERNEL = re.compile(r"nvrm|xid|aer|[se]\s+error|machine\s+check|edac|mce:")
# A line of progress may name the GPU, but new numbers in it tell nothing.
_PROGRESS = re.compile(r"(?i)(?!.*(?:rror|fail|status|ecc|uncorr|temp)).*\b(?:loss|epoch|it/s)\b")
_NUMBER = re.compile(r"[0-9]*[1-9][0-9a-f]*")
_MARK = re.compile(r"(?<![\w'])(?=[IWE]! CuDNN \(v|[iwe]! )")
_END_OF_RECORD = re.compile(r"StreamId=[^.]{0,60}\.")
_KERNEL_LINE = re.compile(r"(?=NVRM: )|(?=\[ *\d{1,9}\.\d{6}\] )")
_PIECES = re.compile(rf".{{1,{_PIECE}}}(?: |$)|.{{{_PIECE}}}")
# What JSON, as in a notebook, and Python's repr make of a traceback.
_JSON_STRING = re.compile(r'\s*(?:"\w+": ?)?"(.*)",?\s*')
_ESCAPED_COLOUR = re.compile(r"\\{1,2}(?:u001[bB]|x1[bB]|033)\[[0-9;]{0,40}m")
_ESCAPED_BREAK = re.compile(r"(?<!\\)\\[nr]|<br ?/?>|(?<!\\)\", ?\"")
_ESCAPED_LETTER = re.compile(r"\\u([0-9a-fA-F]{4})")
_ESCAPED_MARK = re.compile(r"""\\(["'_*\[\]])""")
# Nothing on the line before can deny an exception that has a line of its own.
_EXCEPTION = re.compile(r"^(?=[\w.]*(?:Error|Exception): )")
_ENTITY = re.compile(r"&#?\w{1,8};")
_DECORATION = re.compile(r"[\u2500-\u259f\x00-\x1f\x7f-\x9f]|(?<!\S)>+(?!\S)")
_EMPHASIS = re.compile(r"\*\*|`")


def _unescaped(line: str) -> list[str]:
    if line.endswith(('"', '",')) and (string := _JSON_STRING.fullmatch(line)):
        line = string[1]
    if "\\" not in line and "<br" not in line and '",' not in line:
        return [line]
    line = _ESCAPED_LETTER.sub(lambda code: chr(int(code[1], 16)), _ESCAPED_COLOUR.sub("", line))
    line = line.encode(errors="replace").decode()  # half of a surrogate pair cannot be written out
    return [_ESCAPED_MARK.sub(r"\1", part) for part in _ESCAPED_BREAK.split(line)]


class Excerpt:
    def __init__(self) -> None:
        self.log, self.abridged = ApiLog(), False
        self._start: list[str] = []
        self._first: dict[str, str] = {}
        self._last: OrderedDict[str, str] = OrderedDict()
        self._end: deque[str] = deque(maxlen=_LAST_LINES)
        self._dull: set[bytes] = set()  # lines that tell nothing new, less their digits
        self._start_size = self._first_size = self._last_size = 0

    def sift(self, lines: Iterable[str]) -> Iterator[str]:
        """Takes in every line, and passes on those that could be from a kernel log."""
        inform, dull, at_the_end = self.log.inform, self._dull, self._end.append
        for line in lines:
            # Nearly all of a large input goes one of these four ways.
            if not line:
                continue
            if line.startswith("i! ") and len(line) < _LONGEST_FIELD and "! " not in line[3:]:
                inform(line)
            elif line.encode().translate(None, _DIGITS) in dull:
                at_the_end(line)
            elif header := HEADER.fullmatch(line):
                self.log.begin(header)
            else:
                yield from self._sift_slowly(line)

    def _sift_slowly(self, line: str) -> Iterator[str]:
        for part in _unescaped(line):
            for rest in self._beside_the_log(part) if "! " in part else (part,):
                of_interest = self._keep(rest)
                if of_interest and _OF_THE_KERNEL.search(rest.lower()):
                    yield from _KERNEL_LINE.split(without_commands(rest))
                elif rest == line and (not of_interest or _PROGRESS.match(line)):
                    self._pass_over_its_like(line)

    def _pass_over_its_like(self, line: str) -> None:
        if self._end and len(line) <= _PIECE and len(self._dull) < _MOST_DULL:
            self._dull.add(line.encode().translate(None, _DIGITS))

    def _beside_the_log(self, line: str) -> Iterator[str]:
        for part in _MARK.split(line):
            if header := HEADER.match(part):
                self.log.begin(header)
            elif part.startswith(("i! ", "w! ", "e! ")):
                (self.log.inform if part[0] == "i" else self.log.complain)(part)
                if end := _END_OF_RECORD.search(part):
                    yield part[end.end() :]
            else:
                yield part

    def _keep(self, line: str) -> bool:
        """Returns whether it is of interest."""
        if len(line) > _PIECE + 1:
            return sum(map(self._keep, _PIECES.findall(line))) > 0
        lowered = line.lower()
        of_interest = _OF_INTEREST.search(lowered) is not None
        if self._start_size < _START:
            if line := " ".join(line.split()):
                self._start.append(line)
                self._start_size += len(line) + 1
            return of_interest
        self._end.append(line)
        # A step count or a time does not make a line new.
        if of_interest and (key := _NUMBER.sub("1", lowered)) not in self._first:
            self._keep_new(key, line)
        return of_interest

    def _keep_new(self, key: str, line: str) -> None:
        if self._first_size < _FIRST_OF_INTEREST:
            self._first[key] = line
            self._first_size += len(line)
        elif key not in self._last:
            self._last[key] = line
            self._last_size += len(line)
            while self._last_size > _LAST_OF_INTEREST:
                self._last_size -= len(self._last.popitem(last=False)[1])
                self.abridged = True

    def lines(self) -> tuple[str, ...]:
        return *self._start, *self._first.values(), *self._last.values(), *self._end

    def text(self) -> str:
        whole = " ".join(_EXCEPTION.sub("; ", without_commands(line)) for line in self.lines())
        whole = _ENTITY.sub(lambda entity: html.unescape(entity[0]), whole).replace("\u2019", "'")
        return " ".join(_DECORATION.sub(" ", _EMPHASIS.sub("", whole)).split())
