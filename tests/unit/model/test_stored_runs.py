"""What a released format stored must open, whole, in every later release. Never regenerate these files."""

import json

import msgspec
import pytest

from stressgpu.diagnose.build_report import build_report
from stressgpu.diagnose.evidence import Evidence
from stressgpu.model.cases import ListedCase
from stressgpu.model.events import Event
from stressgpu.model.report import Report
from tests.support.paths import STORED

RUNS = sorted(STORED.glob("format-*/*"))
CASES = sorted([*STORED.rglob("cases/*.json"), *STORED.parents[1].glob("docs/cases/*.json")])


def holds(new, old):
    """Everything in `old` is still in `new`, which may have more keys."""
    if isinstance(old, dict):
        return all(key in new and holds(new[key], value) for key, value in old.items())
    if isinstance(old, list):
        return len(new) == len(old) and all(map(holds, new, old))
    return new == old


def reopened(stored, kind):
    opened = msgspec.json.decode(json.dumps(stored), type=kind)
    assert holds(json.loads(msgspec.json.encode(opened)), stored)
    return opened


@pytest.mark.parametrize("run", RUNS, ids=lambda run: f"{run.parent.name}/{run.name}")
def test_a_stored_run_opens_whole_and_its_journal_gives_the_same_faults(run):
    report, evidence = reopened(json.loads((run / "report.json").read_text()), Report), Evidence()
    for line in (run / "journal.jsonl").read_text().splitlines():
        evidence.add(reopened(json.loads(line), Event))
    again = build_report(evidence)
    assert (again.faults, again.verdict == "pass") == (report.faults, report.verdict == "pass")


@pytest.mark.parametrize("file", CASES, ids=lambda file: file.stem)
def test_a_stored_case_opens_whole(file):
    stored = json.loads(file.read_text())["case"]
    assert reopened(stored, ListedCase).op == stored["op"]
