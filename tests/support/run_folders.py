"""Creates run folders from hand-built events, and calls the command line in this process."""

import json
import zipfile

import msgspec
import pytest
from msgspec.structs import replace

from stressgpu import cli
from stressgpu.diagnose.build_report import build_report
from stressgpu.diagnose.evidence import Evidence
from stressgpu.readers.journal import read_events
from tests.support.event_builders import START
from tests.support.paths import ROOT

STORED = ROOT / "tests/stored/format-1"


def encoded(lines):
    """Returns the events as a journal. As in `evidence_of`, their times count from the start of the run."""
    now, text = 0.0, []
    for event in lines:
        now = event.time or now
        text.append(msgspec.json.encode(replace(event, time=START + now)) + b"\n")
    return b"".join(text)


def stored(name):
    """Returns the journal of a stored run."""
    return (STORED / name / "journal.jsonl").read_bytes()


def folder_with(folder, journal):
    """Writes `journal` (bytes or events) into `folder`, and returns the folder."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "journal.jsonl").write_bytes(journal if isinstance(journal, bytes) else encoded(journal))
    return folder


def evidence_in(folder):
    evidence = Evidence()
    for event in read_events(folder):
        evidence.add(event)
    return evidence


def report_in(folder):
    return build_report(evidence_in(folder))


def written(folder):
    """Returns the content of the folder's report.json."""
    return json.loads((folder / "report.json").read_bytes())


def unzipped(folder):
    """Returns the files of the folder's bundle, by name."""
    with zipfile.ZipFile(folder / "bundle.zip") as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def unpacked(folder, into):
    """Extracts the folder's bundle, and returns the destination."""
    with zipfile.ZipFile(folder / "bundle.zip") as archive:
        archive.extractall(into)
    return into


def program(folder, name, script):
    """Creates an executable shell script in `folder`."""
    folder.mkdir(exist_ok=True)
    (folder / name).write_text(f"#!/bin/sh\nPATH=/usr/bin:/bin\n{script}\n")
    (folder / name).chmod(0o755)


@pytest.fixture
def command(monkeypatch, capsys, tmp_path):
    """Runs stressgpu, and returns its exit code, stdout and stderr. PATH holds only `bin`."""

    def call(*arguments):
        monkeypatch.setattr("sys.argv", ["stressgpu", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            cli.main()
        return stop.value.code, *capsys.readouterr()

    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    return call
