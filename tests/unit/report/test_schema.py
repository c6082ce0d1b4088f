"""The published schema of report.json."""

import json

import pytest
from jsonschema import Draft202012Validator

from stressgpu.report.files import as_json
from stressgpu.report.schema import schema
from tests.support.paths import ROOT
from tests.support.sample_reports import STORED, every_command, lines_of, viewed

PUBLISHED = json.loads((ROOT / "docs" / "report.schema.json").read_bytes())
VALIDATOR = Draft202012Validator(PUBLISHED)


def test_the_published_schema_is_current():
    Draft202012Validator.check_schema(PUBLISHED)
    fresh = json.loads(as_json(schema()))
    assert fresh == PUBLISHED, "run: python -m stressgpu.report.schema > docs/report.schema.json"


@pytest.mark.parametrize("run", sorted(STORED.iterdir()), ids=lambda run: run.name)
def test_stored_reports_and_those_rebuilt_from_their_journals_are_valid(run):
    VALIDATOR.validate(json.loads((run / "report.json").read_bytes()))
    VALIDATOR.validate(json.loads(as_json(viewed(lines_of(run))[0])))


@pytest.mark.parametrize("name", every_command("text"))
def test_every_commands_report_is_valid(name):
    VALIDATOR.validate(json.loads(as_json(every_command("text")[name][0])))


@pytest.mark.parametrize("wrong", [{"verdict": "fine"}, {"gpus": [{}]}, {"cases": [{"op": "conv-forward"}]}])
def test_a_malformed_report_is_invalid(wrong):
    assert not VALIDATOR.is_valid(json.loads((STORED / "triage" / "report.json").read_bytes()) | wrong)
