"""Reads a file or a pipe as clean lines of text, one block at a time.

It accepts gzip, UTF-8, UTF-16 and UTF-32 with any line ending. It removes colour codes, and the prefixes that
job launchers add to each line.
"""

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

from stressgpu.log_parsers.cudnn_log import LINE_START
from stressgpu.model.errors import UsageError

MAX_LINE_LENGTH = 4_000_000  # characters
MAX_BYTES = 4 * 10**9  # after decompression
_BLOCK = 1 << 20  # bytes

_CLOCK = r"\d\d:\d\d:\d\d(?:[.,]\d{1,9})?"
_DAY = r"(?:\d{4}[-/]\d\d[-/]\d\d[T ]|[A-Z][a-z]{2} [ \d]\d )"
_TIME = rf"{_DAY}?{_CLOCK}(?: ?(?:Z|UTC|[-+]\d\d:?\d\d))?"
# Prefixes that do not identify a process, such as time stamps. A line of the kernel log keeps its time.
_LINE_PREFIXES = (
    rf"{_TIME}(?:(?: std(?:out|err) [FP])?:?[ \t](?!\S+ kernel:)|(?=\n))",  # docker, kubectl, CI, ts
    rf"\[{_TIME}\]:? ?",  # a time in brackets
    rf"(?:INFO|WARNING|ERROR) \d\d-\d\d {_CLOCK} \[?[\w./]+:\d+\] ?",  # vLLM
    r">>?(?: |(?=\n))",  # a Markdown quotation
)
# Prefixes that identify the writer: the process that wrote the line.
_WRITER_PREFIXES = (
    r"\[(?:[Rr]ank ?|default)\d+\]:? ?",  # torchrun
    r" {0,4}\d{1,5}:(?: |(?=\n))",  # srun --label
    r"\[[\w@.-]+,\d+\]<std(?:out|err)>: ?|\[\d{1,5}\](?:<std(?:out|err)>: ?| |(?=\n))",  # mpirun
    r"\((?:[\w.:<>-]+ )?pid=\d+(?:, ip=[\w.:]+)?\) ?",  # Ray
    r"\[pod/[^\]\s]+\] ?",  # kubectl --prefix
    r"[a-z][\w.-]{0,80}[-_]\d+ +\|(?: |(?=\n))",  # docker compose
    r"[\w.-]{1,64} (?!kernel\b)[\w.-]{1,32}\[\d+\]:(?: |(?=\n))",  # journalctl
    rf"[a-z][\w.-]{{0,63}}: (?={LINE_START})",  # pdsh. A host name counts only if a cuDNN log line follows
)
_LINE_PREFIX, _WRITER_PREFIX = f"(?:{'|'.join(_LINE_PREFIXES)})", f"(?:{'|'.join(_WRITER_PREFIXES)})"
# These patterns start with a line break, because searching for it is much faster than searching for `^`.
_PREFIX = re.compile(rf"\n(?!{LINE_START}|\n)(?:{_LINE_PREFIX}|{_WRITER_PREFIX})++")
# The same prefixes, with groups for an outer writer (such as a pod) and an inner one (such as a rank).
_PREFIX_IN_PARTS = re.compile(
    rf"\n{_LINE_PREFIX}*+({_WRITER_PREFIX}*+)(?:{_LINE_PREFIX}++({_WRITER_PREFIX}*+))*+"
)

# ANSI sequences for colours, cursor movement, window titles and character sets.
_TERMINAL_ESCAPE = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\)|\([0-B])")
# Invisible characters from web pages and concatenated files, and the zero bytes that a power failure leaves.
_INVISIBLE = {"\0": "", "\ufeff": "", "\u200b": "", "\xa0": " "}
# Control and private-use characters. A run of zero bytes counts as one.
_BINARY_CHARACTER = re.compile(r"[\x01-\x06\x0e-\x1a\x1c-\x1f\ue000-\uf8ff]|\0+")


def name_of(source: Path | BinaryIO) -> str:
    """Returns a printable, one-line name of the source for messages."""
    name = str(source) if isinstance(source, Path) else "standard input"
    return name if name.isprintable() else ascii(name)


class _RewoundStream:
    """A stream whose first bytes were read and then put back. A pipe cannot seek to do this."""

    def __init__(self, first: bytes, rest: BinaryIO) -> None:
        self._first, self._rest = io.BytesIO(first), rest

    def read(self, size: int, /) -> bytes:
        return self._first.read(size) or self._rest.read(size)

    def seek(self, _: int, /) -> int:
        raise io.UnsupportedOperation


def _decompressed(stream: BinaryIO) -> Iterator[bytes]:
    magic = stream.read(2)
    if magic != b"\x1f\x8b":
        yield magic + stream.read(_BLOCK)
        yield from iter(lambda: stream.read(_BLOCK), b"")
        return
    archive, pending = gzip.GzipFile(fileobj=_RewoundStream(magic, stream), mode="rb"), bytearray()
    try:
        while piece := archive.read1(_BLOCK):
            pending += piece
            if len(pending) >= _BLOCK:
                yield bytes(pending)
                pending.clear()
    except EOFError:
        pass  # the file is truncated, but the data so far is valid
    yield bytes(pending)


def _chunks(source: Path | BinaryIO) -> Iterator[bytes]:
    name, total = name_of(source), 0
    too_large = f"{name} is over the limit of {MAX_BYTES // 10**9} GB. Give only its end: `tail -c 1G`."
    try:
        with ExitStack() as opened:
            if isinstance(source, Path):
                if source.stat().st_size > MAX_BYTES:
                    raise UsageError(too_large)
                source = opened.enter_context(source.open("rb"))
            for chunk in _decompressed(source):
                total += len(chunk)
                if total > MAX_BYTES:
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
    binary_count = len(_BINARY_CHARACTER.findall(start))
    return binary_count > len(start.replace("\0", "")) / 50 or start.count("\ufffd") > len(start) / 2


def _decoded(source: Path | BinaryIO) -> Iterator[str]:
    chunks = _chunks(source)
    first = next(chunks)
    encoding = json.detect_encoding(first)
    if _is_binary(first[:8192].decode(encoding, "replace")):
        raise UsageError(f"{name_of(source)} is not text. If it is an archive, extract it first.")
    newlines = io.IncrementalNewlineDecoder(None, translate=True)
    yield from map(newlines.decode, codecs.iterdecode(chain([first], chunks), encoding, "replace"))
    yield newlines.decode("", final=True)


def _without_invisible(block: str) -> str:
    for character, replacement in _INVISIBLE.items():
        if character in block:
            block = block.replace(character, replacement)
    return _TERMINAL_ESCAPE.sub("", block) if "\x1b" in block else block


def read_blocks(source: Path | BinaryIO) -> Generator[str, None, None]:
    """Yields blocks of about 1 MB of whole lines. Each line keeps its prefix and ends in a line break."""
    unfinished, blank = "", True
    for text, following in pairwise(chain(filter(None, _decoded(source)), [""])):
        if not following and not text.endswith("\n"):
            text += "\n"
        if len(unfinished) + len(text.partition("\n")[0]) > MAX_LINE_LENGTH:
            raise UsageError(
                f"{name_of(source)} has a line over the limit of {MAX_LINE_LENGTH:,} characters."
            )
        lines, end, unfinished = (unfinished + text).rpartition("\n")
        if block := _without_invisible(lines + end):
            blank = blank and block.isspace()
            yield block
    if blank:
        raise UsageError(f"{name_of(source)} is empty.")


def without_prefixes(block: str) -> str:
    """Removes the time stamps and process names from the start of each line."""
    return _PREFIX.sub("\n", "\n" + block)[1:]


def by_writer(block: str) -> dict[str, str]:
    """Returns the lines of each process without their prefixes. Lines that name no process are under ""."""
    if not _PREFIX.search("\n" + block):
        return {"": block}
    parts = _PREFIX_IN_PARTS.split("\n" + block)
    lines: defaultdict[tuple[str, str | None], list[str]] = defaultdict(list)
    for outer, inner, line in zip(parts[1:-3:3], parts[2:-3:3], parts[3:-3:3], strict=True):
        lines[outer.strip(), inner and inner.strip()].append(line)
    texts: defaultdict[str, str] = defaultdict(str)
    for (outer, inner), writer_lines in lines.items():
        texts[outer + (inner or "")] += "\n".join(writer_lines) + "\n"
    return texts


def read_lines(source: Path | BinaryIO) -> Iterator[str]:
    """Yields each line without its line break, colour codes, time stamp or process name."""
    for block in read_blocks(source):
        yield from without_prefixes(block)[:-1].split("\n")
