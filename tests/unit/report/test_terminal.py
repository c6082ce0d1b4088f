"""The lines that each command prints when it ends."""

import zipfile
from pathlib import Path

import pytest
from msgspec.structs import replace

from stressgpu.explainer.reading.own_output import kind_of
from stressgpu.model import events
from stressgpu.model.causes import SIDES
from stressgpu.model.report import Notice
from stressgpu.report import wording
from stressgpu.report.files import as_json
from stressgpu.report.sections import repro_tries
from stressgpu.report.terminal import summary
from tests.support.event_builders import card
from tests.support.sample_reports import (
    CASE,
    SMALLER,
    STORED,
    built,
    every_command,
    lines_of,
    printed_sections,
    viewed,
)

RUNS = every_command("words")


def printed(report, folder=Path("run")):
    return [line.plain for line in summary(report, folder)]


def headline(report):
    return [line for line in printed(report, None) if not line.startswith(" ")][-1]


def test_the_output_ends_with_the_findings_the_verdict_and_the_files(tmp_path):
    report, _ = viewed(lines_of(STORED / "triage"))
    with zipfile.ZipFile(tmp_path / "bundle.zip", "w") as archive:
        archive.writestr("report.json", as_json(report))
    *lines, blank, verdict, html, markdown, bundle = printed(report, tmp_path)
    assert (blank, verdict[:31]) == ("", "SIMULATED FAIL (software) after")
    assert ("report.html" in html, "report.md" in markdown, "bundle.zip" in bundle) == (True, True, True)
    findings = [line.strip() for line in lines[lines.index("Findings") :]]
    for finding in report.findings:
        assert {f"- {sentence}" for sentence in finding.evidence} <= set(findings)
    assert [line for line in findings if line.startswith("Next step")] == [
        f"Next step: {finding.next_step}" for finding in report.findings
    ]
    assert findings[-1].startswith("Next step")
    assert "/bundle.zip" not in "".join(printed(report))


@pytest.mark.parametrize(
    ("verdict", "of_a_burn", "of_a_text"),
    [
        ("hardware", "FAIL (hardware)", "DIAGNOSIS (hardware)"),
        ("software", "FAIL (software)", "DIAGNOSIS (software)"),
        ("inconclusive", "FAIL (cause not determined)", "DIAGNOSIS (cause not determined)"),
        ("incomplete", "INCOMPLETE", "INCOMPLETE"),
    ],
)
def test_the_headline_gives_the_result_and_the_verdict_and_explain_recognises_it(
    verdict, of_a_burn, of_a_text
):
    burn, text = (headline(replace(RUNS[name][0], verdict=verdict)) for name in ("burn", "explain"))
    assert burn.startswith(f"{of_a_burn} after ")
    assert text.startswith(f"{of_a_text}: ") and text.endswith("Nothing was tested")
    assert [(verdict in each.lower(), kind_of(each)) for each in (burn, text)] == [(True, "report")] * 2


@pytest.mark.parametrize(
    ("text", "kind"),
    [
        ("HARDWARE after 3 s: the hardware is to blame", "report"),
        ("INCOMPLETE after 3 s: no fault seen, but the planned work did not all run", "report"),
        (headline(built(simulated=True)[0]), "report"),
        (headline(built()[0]), None),
    ],
)
def test_explain_recognises_old_headlines_too_but_lets_a_real_pass_precede_a_log(text, kind):
    assert kind_of(text) == kind


def test_with_eight_bad_gpus_each_is_named_and_the_verdict_is_still_at_the_end():
    gpus = [card(index) for index in range(8)]
    report, _ = built(*(events.TelemetrySample(gpu=gpu.uuid, lost=True) for gpu in gpus), gpus=gpus)
    lines = printed(report)
    assert lines[-3].startswith("FAIL (hardware)")
    assert [line.split(":")[0] for line in lines if "`gpu-lost`" in line] == [
        f"  GPU {at}" for at in range(8)
    ]


def test_long_evidence_is_cut_and_the_reader_is_told_where_the_rest_is():
    report = RUNS["explain"][0]
    finding = replace(report.findings[0], evidence=[f"Line {number}." for number in range(1, 16)])
    assert printed_sections(replace(report, findings=[finding]), "findings")[-3:-1] == [
        "    - Line 12.",
        "    - See `report.html` for 3 more lines.",
    ]


def test_a_warning_about_several_gpus_is_printed_once():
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
    assert printed_sections(report, "warnings")[1:] == [
        f"  - {message} Look." for message in ("GPUs 0, 1: Hot.", "Hot.", "GPU 1: Slow.", "GPU 1 is old.")
    ]


def test_explain_gives_the_facts_then_the_ranked_causes_and_mentions_no_work():
    assert printed(RUNS["explain"][0], None) == [
        "Found in the text",
        "  GPU: words",
        "",
        "Causes, most likely first",
        "  1. A problem with the GPU's power supply (`power`, hardware, confidence: likely)",
        "    - words",
        "    Next step: words",
        "",
        "DIAGNOSIS (hardware): the text points to the hardware. Nothing was tested",
    ]


def test_explain_says_what_to_do_when_the_text_shows_nothing():
    notice = Notice(None, "Nothing known.", "Give more.")
    report = replace(RUNS["explain"][0], verdict="incomplete", findings=[], shortfalls=[notice])
    assert printed(report, None)[-3] == "  - Nothing known. Give more."


def test_a_dry_run_lists_its_cases_and_gives_no_verdict():
    report = RUNS["dry run"][0]
    assert printed(report, None) == [
        "Cases",
        *(f"  - {sentence}" for sentence in repro_tries.sentences(report)),
        "",
        "DRY RUN: the cases were listed, and nothing was run",
    ]
    interrupted = replace(report, arguments=["repro", "conv3d"])
    assert headline(interrupted).startswith("INCOMPLETE")


def test_a_repro_that_passes_does_not_look_like_a_burn_that_passed():
    burn, repro = ("\n".join(printed(built(command=command)[0])) for command in ("burn", "repro"))
    assert "Only a burn tests the hardware" in repro
    assert [(words in burn, words in repro) for words in (" pass ", "95% confidence")] == [(True, False)] * 2


@pytest.mark.parametrize(
    ("outcome", "words"),
    [
        ("fault-shown", "was run, and reproduced the fault"),
        ("other-fault", "was run, and showed a different fault"),
        ("no-fault", "was run, and did not reproduce the fault"),
    ],
)
@pytest.mark.parametrize("provoked", [False, True])
def test_a_tested_reproducer_is_shown_with_its_case_and_result(outcome, words, provoked):
    report = RUNS["burn"][0]
    first = report.reproducers[0]
    reproducer = replace(first, outcome=outcome, fault=replace(first.fault, provoked=provoked))
    text = "\n".join(printed(replace(report, reproducers=[reproducer])))
    for part in (
        "run/repro/01-conv-forward.cpp",
        f"Case: {SMALLER.label}",
        f"Shrunk from: {CASE.label}",
        words,
    ):
        assert part in text
    assert ("provoked" in text, "Not tested" in text) == (provoked, False)


@pytest.mark.parametrize(
    ("count", "files"),
    [(1, "C++ reproducer `run/repro/01-conv-forward.cpp`"), (3, "3 C++ reproducers in `run/repro/`")],
)
def test_untested_reproducers_get_one_line_in_total(count, files):
    report = RUNS["burn"][0]
    lines = printed(replace(report, reproducers=report.reproducers[:1] * count))
    assert [line for line in lines if "C++" in line] == [f"  Not tested: {files} (words)."]


def test_every_cause_has_a_description():
    assert set(wording.CAUSES) == set(SIDES)


@pytest.mark.parametrize(("working_share", "minutes"), [(1.0, 180), (0.95, 190), (0.2, 200)])
def test_a_pass_says_how_long_a_burn_must_be_for_an_hourly_error(working_share, minutes):
    report, _ = built()
    for gpu in report.gpus:
        gpu.coverage.rules_out_one_in_seconds = 600 * working_share
    assert f"once an hour, a burn would need about {minutes} minutes" in "\n".join(
        printed(replace(report, seconds=1800))
    )
