"""Turns a file or a pipe, as people save and paste them, into clean lines. Nothing is held whole."""

import codecs
import gzip
import io
import json
import re
import zlib
from collections import defaultdict
from collections.abc import Generator, Iterator
from contextlib import ExitStack
from itertools import chain, pairwise
from pathlib import Path
from typing import BinaryIO

from stressgpu.model.errors import UsageError

LONGEST_LINE = 4_000_000  # characters
MOST_BYTES = 4 * 10**9  # after unpacking
_BLOCK = 1 << 20

_CLOCK = r"\d\d:\d\d:\d\d(?:[.,]\d{1,9})?"
_DAY = r"(?:\d{4}[-/]\d\d[-/]\d\d[T ]|[A-Z][a-z]{2} [ \d]\d )"
_TIME = rf"{_DAY}?{_CLOCK}(?: ?(?:Z|UTC|[-+]\d\d:?\d\d))?"
# What tells one line from the next. A kernel-log line keeps its time.
_STAMPS = (
    rf"{_TIME}(?:(?: std(?:out|err) [FP])?:?[ \t](?!\S+ kernel:)|(?=\n))",  # docker, kubectl, CI, ts
    rf"\[{_TIME}\]:? ?",
    rf"(?:INFO|WARNING|ERROR) \d\d-\d\d {_CLOCK} \[?[\w./]+:\d+\] ?",  # vLLM
    r">>?(?: |(?=\n))",  # a Markdown quotation
)
# What tells one process from another.
_WRITERS = (
    r"\[(?:[Rr]ank ?|default)\d+\]:? ?",  # torchrun
    r" {0,4}\d{1,5}:(?: |(?=\n))",  # srun --label
    r"\[[\w@.-]+,\d+\]<std(?:out|err)>: ?|\[\d{1,5}\](?:<std(?:out|err)>: ?| |(?=\n))",  # mpirun
    r"\((?:[\w.:<>-]+ )?pid=\d+(?:, ip=[\w.:]+)?\) ?",  # Ray
    r"\[pod/[^\]\s]+\] ?",  # kubectl --prefix
    r"[a-z][\w.-]{0,80}[-_]\d+ +\|(?: |(?=\n))",  # docker compose
    r"[\w.-]{1,64} (?!kernel\b)[\w.-]{1,32}\[\d+\]:(?: |(?=\n))",  # journalctl
    r"[a-z][\w.-]{0,63}: (?=[iIwWeE]! )",  # pdsh: a bare host name is told only by the cuDNN line after it
)
_STAMP, _WRITER = f"(?:{'|'.join(_STAMPS)})", f"(?:{'|'.join(_WRITERS)})"
# Each starts at a line break, which is far quicker to look for than `^`.
_PREFIX = re.compile(rf"\n(?![iIwWeE]! |\n)(?:{_STAMP}|{_WRITER})++")
_PREFIX_IN_PARTS = re.compile(rf"\n{_STAMP}*+({_WRITER}*+)(?:{_STAMP}++({_WRITER}*+))*+")

_ESCAPE = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\)|\([0-B])")
# What a web page or a joined file leaves behind, and the zeros that a power cut leaves in a log.
_INVISIBLE = {"\0": "", "\ufeff": "", "\u200b": "", "\xa0": " "}
_NEVER_IN_TEXT = re.compile(r"[\x01-\x06\x0e-\x1a\x1c-\x1f\ue000-\uf8ff]|\0+")


def name_of(source: Path | BinaryIO) -> str:
    """What messages call it, on one line."""
    name = str(source) if isinstance(source, Path) else "standard input"
    return name if name.isprintable() else ascii(name)


class _Rewound:
    """A stream with its first bytes put back, which a pipe cannot do by seeking."""

    def __init__(self, first: bytes, rest: BinaryIO) -> None:
        self._first, self._rest = io.BytesIO(first), rest

    def read(self, size: int, /) -> bytes:
        return self._first.read(size) or self._rest.read(size)

    def seek(self, _: int, /) -> int:
        raise io.UnsupportedOperation


def _unpacked(stream: BinaryIO) -> Iterator[bytes]:
    magic = stream.read(2)
    if magic != b"\x1f\x8b":
        yield magic + stream.read(_BLOCK)
        yield from iter(lambda: stream.read(_BLOCK), b"")
        return
    archive, held = gzip.GzipFile(fileobj=_Rewound(magic, stream), mode="rb"), bytearray()
    try:
        while piece := archive.read1(_BLOCK):
            held += piece
            if len(held) >= _BLOCK:
                yield bytes(held)
                held.clear()
    except EOFError:
        pass  # cut short: what came before is good
    yield bytes(held)


def _chunks(source: Path | BinaryIO) -> Iterator[bytes]:
    name, total = name_of(source), 0
    too_large = f"{name} is over the limit of {MOST_BYTES // 10**9} GB. Give its end: `tail -c 1G`."
    try:
        with ExitStack() as opened:
            if isinstance(source, Path):
                if source.stat().st_size > MOST_BYTES:
                    raise UsageError(too_large)
                source = opened.enter_context(source.open("rb"))
            for chunk in _unpacked(source):
                total += len(chunk)
                if total > MOST_BYTES:
                    raise UsageError(too_large)
                yield chunk
    except FileNotFoundError:
        raise UsageError(f"{name} does not exist.") from None
    except IsADirectoryError:
        raise UsageError(f"{name} is a folder, not a file.") from None
    except (gzip.BadGzipFile, zlib.error) as error:
        raise UsageError(f"{name} is a damaged gzip file: {error}.") from None
    except OSError as error:
        raise UsageError(f"{name} cannot be read: {error.strerror or error}.") from None


def _is_binary(start: str) -> bool:
    odd = len(_NEVER_IN_TEXT.findall(start))
    return odd > len(start.replace("\0", "")) / 50 or start.count("\ufffd") > len(start) / 2


def _decoded(source: Path | BinaryIO) -> Iterator[str]:
    chunks = _chunks(source)
    first = next(chunks)
    encoding = json.detect_encoding(first)
    if _is_binary(first[:8192].decode(encoding, "replace")):
        raise UsageError(f"{name_of(source)} is not text. Of archives, only gzip is read.")
    newlines = io.IncrementalNewlineDecoder(None, translate=True)
    yield from map(newlines.decode, codecs.iterdecode(chain([first], chunks), encoding, "replace"))
    yield newlines.decode("", final=True)


def _visible(block: str) -> str:
    for character, replacement in _INVISIBLE.items():
        if character in block:
            block = block.replace(character, replacement)
    return _ESCAPE.sub("", block) if "\x1b" in block else block


def read_blocks(source: Path | BinaryIO) -> Generator[str, None, None]:
    """Whole lines, about a megabyte at a time, each ending in a line break. Their prefixes are still on."""
    unfinished, blank = "", True
    for text, following in pairwise(chain(filter(None, _decoded(source)), [""])):
        if not following and not text.endswith("\n"):
            text += "\n"
        if len(unfinished) + len(text.partition("\n")[0]) > LONGEST_LINE:
            raise UsageError(f"{name_of(source)} has a line over the limit of {LONGEST_LINE:,} characters.")
        lines, end, unfinished = (unfinished + text).rpartition("\n")
        if block := _visible(lines + end):
            blank = blank and block.isspace()
            yield block
    if blank:
        raise UsageError(f"{name_of(source)} is empty.")


def without_prefixes(block: str) -> str:
    return _PREFIX.sub("\n", "\n" + block)[1:]


def by_writer(block: str) -> dict[str, str]:
    """The lines without their prefixes, under the part of the prefix that names the process, or under ""."""
    if not _PREFIX.search("\n" + block):
        return {"": block}
    parts = _PREFIX_IN_PARTS.split("\n" + block)
    lines: defaultdict[tuple[str, str | None], list[str]] = defaultdict(list)
    for outer, inner, line in zip(parts[1:-3:3], parts[2:-3:3], parts[3:-3:3], strict=True):
        lines[outer.strip(), inner and inner.strip()].append(line)
    texts: defaultdict[str, str] = defaultdict(str)
    for (outer, inner), own in lines.items():
        texts[outer + (inner or "")] += "\n".join(own) + "\n"
    return texts


def read_lines(source: Path | BinaryIO) -> Iterator[str]:
    """Without line breaks, colours, or the times and ranks that launchers put in front."""
    for block in read_blocks(source):
        yield from without_prefixes(block)[:-1].split("\n")
