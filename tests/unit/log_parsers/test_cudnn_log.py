"""The cuDNN log parser: whole records, and single lines inside other text."""

import gzip

import pytest

from stressgpu.log_parsers.cudnn_log import (
    Error,
    Header,
    LineParser,
    Splitter,
    Value,
    graph_operations,
    parse_sizes,
    version_name,
    without_addresses,
)
from tests.support.paths import SAMPLES

LOGS = sorted(SAMPLES.glob("*logs/*.log*"))
HEADER = "E! CuDNN (v91900 56) function cudnnRNNForward() called:"
LINES = [
    HEADER,
    "i!     dimA: type=int; val=[8,64,32];",
    "i!     strideA: type=int; val=[2048,32,1];",
    "e!         Error: CUDNN_STATUS_EXECUTION_FAILED; Reason: launch()",
    "e! Process=804; Thread=804; GPU=NULL; Handle=NULL; StreamId=NULL.",
]


def text_of(path):
    return (gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()).decode()


def records_in(text):
    splitter = Splitter()
    return [*splitter.feed(text), *splitter.finish()]


def entries_and_other_words(lines):
    entries = []
    parser = LineParser(["dimA"], entries.append)
    other = [part for line in parser.other_lines(lines) for part in parser.other_text(line)]
    return entries, " ".join(other).split()


@pytest.mark.parametrize("path", LOGS, ids=lambda path: path.name)
def test_lines_and_whole_records_give_the_same_calls(path):
    text = text_of(path)
    entries, _ = entries_and_other_words(text.splitlines())
    headers = [entry for entry in entries if isinstance(entry, Header)]
    assert headers and headers == [(each.level, each.version, each.function) for each in records_in(text)]


@pytest.mark.parametrize(
    ("lines", "other_words"),
    [
        (["before", *LINES, "", "after"], {"before", "after"}),
        ([f"<job> {line}" for line in LINES], {"<job>"}),
        ([" ".join(["before", *LINES, "after"])], {"before", "after"}),
    ],
    ids=["plain", "unknown prefix", "line breaks lost"],
)
def test_log_lines_are_separated_from_other_text(lines, other_words):
    (header, value, error), words = entries_and_other_words(lines)
    assert (header, value) == (Header("E", 91900, "cudnnRNNForward"), Value("dimA", "[8,64,32]"))
    assert (error.level, error.status) == ("E", "CUDNN_STATUS_EXECUTION_FAILED")
    assert (error.reason.strip(), set(words)) == ("launch()", other_words)


def test_an_error_line_needs_no_header_or_footer():
    entries, _ = entries_and_other_words(["w!   Error: CUDNN_STATUS_BAD_PARAM;"])
    assert entries == [Error("W", "CUDNN_STATUS_BAD_PARAM", "")]


def test_an_exclamation_in_prose_is_not_a_log_line():
    assert entries_and_other_words(["Help me! It fails"]) == ([], ["Help", "me!", "It", "fails"])


def test_a_record_gives_its_first_error_and_the_compute_capability():
    records = records_in(text_of(SAMPLES / "logs/conv-failed.log"))
    (error,) = (record.error for record in records if record.error)
    assert error.status == "CUDNN_STATUS_EXECUTION_FAILED" and "last cuda error: 209" in error.reason
    assert {record.capability for record in records} == {None, 90}


def test_the_parts_of_a_body():
    body = "i! op: type=CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR:\ni! x: location=dev; addr=0x7f8d00;"
    assert graph_operations(body) == ["POINTWISE"]
    assert without_addresses(body) == without_addresses(body.replace("7f8d", "55aa"))
    assert [parse_sizes(text) for text in ("[1,2, -3]", "[1,2", "4")] == [(1, 2, -3), (), ()]


def test_version_numbers_of_cudnn_7_8_and_9():
    assert list(map(version_name, (7605, 8907, 90100, 92900))) == ["7.6.5", "8.9.7", "9.1.0", "9.29.0"]
