"""Reads a text as `repro` does, and saves it with the prefixes and encodings of real files."""

import gzip
import io
from pathlib import Path

import pytest
from hypothesis import strategies as st

from stressgpu.model.errors import UsageError
from stressgpu.readers.repro_targets import read_target
from tests.support.paths import SAMPLES

LINE_PREFIXES = (
    "",
    "2026-03-04T05:06:07.{n:09d}Z ",
    "2026-03-04T05:06:07.{n:09d}+01:00 stderr F ",
    "[2026-03-04 05:06:07,{n:03d}] ",
    "[05:06:07] ",
    "Mar  4 05:06:07 ",
    "> ",
)
RANKS = (
    "[rank{rank}]: ",
    "[default{rank}]:",
    " {rank}: ",
    "[1,{rank}]<stderr>:",
    "[{rank}] ",
    "\x1b[36m(worker pid=7{rank}, ip=10.0.0.1)\x1b[0m ",
    "[pod/trainer-{rank}/main] ",
    "trainer-{rank}  | ",
    "node1 python[4{rank}]: ",
)


def read(content):
    return read_target(io.BytesIO(content.encode() if isinstance(content, str) else content))


def refusal(source):
    """Returns the message of the UsageError that reading must raise."""
    with pytest.raises(UsageError) as caught:
        read_target(source) if isinstance(source, Path) else read(source)
    assert str(caught.value).isprintable()
    return str(caught.value)


def cases_or_none(content):
    try:
        return read(content).cases
    except UsageError:
        return ()


def sample(name):
    content = (SAMPLES / name).read_bytes()
    return (gzip.decompress(content) if name.endswith(".gz") else content).decode()


def prefixed(text, prefix, rank=0):
    return [prefix.format(n=n % 1000, rank=rank) + line for n, line in enumerate(text.splitlines())]


@st.composite
def as_users_save(draw, text):
    """Draws the bytes of the text with random prefixes, colours, line endings, encoding and compression."""
    prefix = "".join(
        draw(st.permutations([draw(st.sampled_from(each)) for each in (LINE_PREFIXES, ("", *RANKS))]))
    )
    lines = prefixed(text, prefix)
    if draw(st.booleans()):
        lines = [f"\x1b[1;31m{line}\x1b[0m" for line in lines]
    end = draw(st.sampled_from(["\n", "\r\n", "\r"]))
    encoding = draw(st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"]))
    content = (end.join(lines) + draw(st.sampled_from(["", end]))).encode(encoding)
    return gzip.compress(content, 1) if draw(st.booleans()) else content
