"""A file that appears in the run folder during a run is kept, unless `stressgpu report` wrote it."""

import re
import shlex
from pathlib import Path

import pytest

from stressgpu.commands.report import ReportOptions, rebuild
from stressgpu.session.session import Run
from stressgpu.watching.record_follower import RecordFollower
from tests.support.cli_runner import BRIEFLY, HARDWARE, INCONCLUSIVE, simulated
from tests.support.forked_cli import run, run_forked

BURN = simulated("host-fault", f"--workloads host --triage-minutes 0 {BRIEFLY}")
THEIRS = {
    "report.json": b"{}",
    "report.md": b"My notes\n",
    "report.html": b"",  # a shell has just created it for a program's output
    "metrics.prom": b"up 1\n",
    "bundle.zip": b"",
    "cases/01-cpu.json": b"[]",
}


@pytest.fixture
def during_the_run(monkeypatch):
    def arrange(action):
        write_reports = Run._write_reports
        monkeypatch.setattr(Run, "_write_reports", lambda self: (action(self), write_reports(self))[1])

    return arrange


def test_every_such_file_is_kept_and_the_printed_command_writes_ours(tmp_path, during_the_run):
    def write_theirs(_):
        Path("run/cases").mkdir()
        for name, content in THEIRS.items():
            Path("run", name).write_bytes(content)

    during_the_run(write_theirs)
    finished = run(tmp_path, BURN).expect(INCONCLUSIVE)
    commands = dict(re.findall(r"To get this run's (\S+), run `stressgpu (.*)`", finished.stdout))
    assert commands.keys() == THEIRS.keys()
    assert "Archive to attach" not in finished.stdout
    assert run_forked(shlex.split(commands["bundle.zip"]), tmp_path)[0] == INCONCLUSIVE
    assert {name: (finished.folder / name).read_bytes() for name in THEIRS} == THEIRS
    assert all((finished.folder / "reports" / name).stat().st_size > 50 for name in THEIRS)


def test_the_files_of_an_earlier_report_command_are_replaced(tmp_path, during_the_run):
    during_the_run(lambda session: rebuild(Path("run"), ReportOptions(bundle=True), session._console))
    finished = run(tmp_path, BURN).expect(INCONCLUSIVE)
    assert "not replaced" not in finished.stdout and finished.report["shortfalls"] == []
    assert "Archive to attach" in finished.stdout
    assert "still in progress" not in (finished.folder / "report.md").read_text()


@pytest.mark.parametrize("name", ["report.md", "notes.md"])
def test_only_the_runs_own_text_is_named_as_the_one_to_send(tmp_path, during_the_run, name):
    during_the_run(lambda _: Path("run", name).write_text("My notes"))
    finished = run(tmp_path, simulated("bad-sm", f"--workloads cores --triage-minutes 0 {BRIEFLY}"))
    assert ("Text to send" in finished.expect(HARDWARE).stdout) == (name == "notes.md")


def test_watch_deletes_only_its_own_records(tmp_path):
    (folder := tmp_path / "record").mkdir()
    for name in ("12-3456.calls", "sm_90.cubin", "results.csv"):
        (folder / name).touch()
    RecordFollower(tmp_path, ()).delete()
    assert [path.name for path in folder.iterdir()] == ["results.csv"]
