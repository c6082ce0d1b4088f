"""The lines that each command ends with."""

from pathlib import Path

import pytest
from msgspec.structs import replace

from stressgpu.model import events
from stressgpu.model.causes import SIDES
from stressgpu.model.report import Notice
from stressgpu.report import repro_section, wording
from stressgpu.report.terminal import summary
from tests.support.event_builders import card
from tests.support.sample_reports import CASE, SMALLER, STORED, built, every_command, lines_of, viewed

RUNS = every_command("words")


def printed(report, folder=Path("run")):
    return [line.plain for line in summary(report, folder)]


def ending(lines):
    return lines[next(at for at, line in enumerate(lines) if " after " in line and line[:4].isupper()) :]


def test_it_ends_with_the_verdict_the_reason_the_next_step_and_the_files(tmp_path):
    report, _ = viewed(lines_of(STORED / "triage"))
    (tmp_path / "bundle.zip").touch()
    lines = printed(report, tmp_path)
    headline, *last = ending(lines)
    assert headline.startswith("SIMULATED SOFTWARE")
    assert len(last) <= 11
    for finding in report.findings:
        assert {finding.evidence[0], f"Next: {finding.next_step}"} <= {line.strip() for line in last}
        assert set(finding.evidence) <= {line.strip() for line in lines}
    assert [
        name in line for name, line in zip(("report.html", "report.md", "bundle.zip"), last[-3:], strict=True)
    ] == [True] * 3
    assert "/bundle.zip" not in "".join(printed(report))


def test_eight_bad_gpus_still_end_in_a_few_lines_and_none_is_left_out():
    gpus = [card(index) for index in range(8)]
    report, _ = built(*(events.TelemetrySample(gpu=gpu.uuid, lost=True) for gpu in gpus), gpus=gpus)
    last = ending(printed(report))
    assert len(last) <= 16
    assert all(f"GPU {index}: gpu-lost" in "".join(last) for index in range(8))


def test_what_holds_for_several_gpus_is_said_once():
    owners = [
        ("GPU-0", "Hot."),
        ("GPU-1", "Hot."),
        (None, "Hot."),
        ("GPU-1", "Slow."),
        ("GPU-1", "GPU 1 is old."),
    ]
    report, _ = built(
        *(events.WarningIssued(gpu=gpu, message=message, next_step="Look.") for gpu, message in owners)
    )
    assert [line for line in printed(report) if line.startswith("Warning")] == [
        f"Warning: {message} Look."
        for message in ("GPUs 0, 1: Hot.", "Hot.", "GPU 1: Slow.", "GPU 1 is old.")
    ]


def test_explain_gives_the_facts_then_the_ranked_causes_and_speaks_of_no_work():
    assert printed(RUNS["explain"][0], None) == [
        "In the text:",
        "  GPU  words",
        "HARDWARE: the text points to the hardware",
        "  1. power (likely): the GPU's supply of power fails it",
        "    words",
        "    Next: words",
    ]


def test_explain_says_what_to_do_when_the_text_shows_nothing():
    notice = Notice(None, "Nothing known.", "Give more.")
    report = replace(RUNS["explain"][0], verdict="incomplete", findings=[], shortfalls=[notice])
    assert printed(report, None)[-1] == "  Nothing known. Give more."


def test_a_dry_run_lists_its_cases_and_has_no_verdict_to_give():
    report = RUNS["dry run"][0]
    assert printed(report, None) == [
        *repro_section.sentences(report),
        "DRY RUN: the cases were listed, and nothing was run",
    ]
    cut_short = replace(report, arguments=["repro", "conv3d"])
    assert printed(cut_short, None)[-1].startswith("INCOMPLETE")


def test_a_repro_that_passes_does_not_read_as_a_burn_that_passed():
    text = "\n".join(printed(built(command="repro")[0]))
    assert "Only a burn tests the hardware" in text
    assert "GPU 0, Test GPU: pass" not in text
    assert "19 chances in 20" not in text


@pytest.mark.parametrize(
    ("outcome", "words"),
    [
        ("not-run", "was not run"),
        ("fault-shown", "was run, and showed"),
        ("no-fault", "was run, and did not show"),
    ],
)
def test_a_reproducer_is_named_with_its_case_and_whether_it_was_run(outcome, words):
    report = RUNS["burn"][0]
    text = "\n".join(printed(replace(report, reproducers=[replace(report.reproducers[0], outcome=outcome)])))
    assert "run/repro/01-conv-forward.cpp" in text
    assert f"{SMALLER.label}, shrunk from {CASE.label}" in text
    assert f"This file itself {words}" in text


def test_a_reproducer_says_when_its_fault_was_provoked():
    [file] = RUNS["burn"][0].reproducers
    provoked = replace(file, fault=replace(file.fault, provoked=True))
    assert ["provoked" in next(wording.reproducer_sentences(each)) for each in (file, provoked)] == [
        False,
        True,
    ]


def test_every_cause_has_its_plain_words():
    assert set(wording.CAUSES) == set(SIDES)
