"""Reading files and pipes as clean lines of text."""

import gzip
import io
import os
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from stressgpu.model.errors import UsageError
from stressgpu.readers import text_lines
from stressgpu.readers.text_lines import by_writer, read_lines
from tests.support.input_variants import RANKS, as_users_save, prefixed

CLEAN = 'Traceback (most recent call last):\n\nFile "été.py", line 4\nRuntimeError: 错误'


def lines_of(content):
    return list(read_lines(io.BytesIO(content)))


@given(as_users_save(CLEAN), st.sampled_from([33, 64, 1 << 20]))
def test_prefixes_and_encodings_are_removed_at_any_block_size(content, block):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(text_lines, "_BLOCK", block)
        assert lines_of(content) == CLEAN.split("\n")


@pytest.mark.parametrize(
    "line",
    [
        "[  812.345678] NVRM: Xid (PCI:0000:3b:00): 79, pid=1, GPU has fallen off the bus.",
        "[Wed Mar  4 05:06:07 2026] NVRM: Xid (PCI:0000:3b:00): 48",
        "Mar  4 05:06:07 node1 kernel: NVRM: API mismatch",
        "2026-03-04T05:06:07+0000 node1 kernel: mce: [Hardware Error]: Machine check events logged",
        "4,1234,812345678,-;NVRM: Xid (PCI:0000:3b:00): 13",
        "0000:3b:00.0: AER: Corrected error received",
        "|   0  NVIDIA H200   On | 00000000:3B:00.0 Off |",
        ">>> import torch",
        "----> 4 net(data)",
    ],
)
def test_lines_that_only_look_prefixed_are_kept(line):
    assert lines_of(line.encode()) == [line]


@pytest.mark.parametrize("rank", RANKS)
def test_lines_are_grouped_by_the_process_in_their_prefix(rank):
    first, second = (prefixed(f"a{n}\nb{n}", "[05:06:07.{n}] " + rank, n) for n in (0, 1))
    content = "\n".join([first[0], second[0], "plain", second[1], first[1]]).encode()
    texts = by_writer(next(text_lines.read_blocks(io.BytesIO(content))))
    assert list(texts.values()) == ["a0\nb0\n", "a1\nb1\n", "plain\n"]


def test_a_truncated_gzip_file_is_read_up_to_its_end():
    lines = [f"line {number * 7919}" for number in range(5000)]
    packed = gzip.compress("\n".join(lines).encode())
    found = lines_of(packed[: len(packed) // 2])[:-1]
    assert len(found) > 2000 and found == lines[: len(found)]


def test_a_pipe_is_read_and_left_open():
    reading, writing = os.pipe()
    os.write(writing, gzip.compress(b"one\n") + gzip.compress(b"two\n"))
    os.close(writing)
    with os.fdopen(reading, "rb") as pipe:
        assert list(read_lines(pipe)) == ["one", "two"] and not pipe.closed


def test_zeros_from_a_power_cut_and_stray_bytes_do_not_make_a_log_binary():
    before = b"NVRM: loading NVIDIA UNIX x86_64 Kernel Module, caf\xe9 build\n"
    assert lines_of(before + bytes(900) + b"after\n")[1] == "after"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (b" \r\n\n", "is empty"),
        (b"\xff\xfe", "is empty"),
        (bytes(100), "is not text"),
        (random.Random(1).randbytes(5000), "is not text"),
        (b"\xff\xfe" + random.Random(1).randbytes(5000), "is not text"),
        (b"\x1f\x8bnot gzip at all", "damaged gzip"),
        (b"x" * (text_lines.MAX_LINE_LENGTH + 1), "over the limit of 4,000,000 characters"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_empty_binary_and_oversized_input_is_refused(content, message):
    with pytest.raises(UsageError, match=message):
        lines_of(content)


def test_paths_that_cannot_be_read_are_refused(tmp_path):
    with (tmp_path / "huge").open("wb") as huge:
        huge.truncate(text_lines.MAX_BYTES + 1)
    expected = {"": "is a folder", "absent": "does not exist", "huge": "4 GB", "huge/x": "cannot be read"}
    for name, message in expected.items():
        with pytest.raises(UsageError, match=message):
            list(read_lines(tmp_path / name))


def test_the_size_limit_applies_after_decompression(monkeypatch):
    monkeypatch.setattr(text_lines, "MAX_BYTES", 1000)
    with pytest.raises(UsageError, match="over the limit"):
        lines_of(gzip.compress(b"line\n" * 201))
