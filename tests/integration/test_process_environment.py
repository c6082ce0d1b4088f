"""Closed or full streams, missing folders and low limits give one message, and are never blamed on a GPU."""

import faulthandler
import os
import resource
import shlex
import subprocess
import sys
import tempfile

import pytest

from stressgpu.machine.simulator.machine import SimulatedMachine
from stressgpu.run.case_executor import Executor
from tests.support.cli_runner import BRIEFLY, INCOMPLETE, INCONCLUSIVE, PASS, WRONG_CALL, simulated
from tests.support.forked_cli import run
from tests.support.paths import ROOT
from tests.support.run_folders import written

BURN = simulated("healthy", f"--workloads host --triage-minutes 0 {BRIEFLY}")
DOCTOR = "doctor --simulate healthy --out run"
MIB = 2**20


def limited(kind, value):
    return lambda: resource.setrlimit(kind, (value, value))


GENEROUS_LIMIT = limited(resource.RLIMIT_AS, 2**20 * MIB)


def full(descriptor):
    return lambda: os.dup2(os.open("/dev/full", os.O_WRONLY), descriptor)


def only_message(finished):
    [line] = finished.expect(WRONG_CALL).stdout.splitlines()
    assert not finished.folder.exists()
    return line


def test_closed_standard_streams_do_not_change_the_run(tmp_path):
    line = f"{shlex.quote(sys.executable)} -m stressgpu {BURN} <&- >&- 2>&-"
    done = subprocess.run(line, shell=True, cwd=tmp_path, env=os.environ | {"PYTHONPATH": str(ROOT)})
    assert (done.returncode, written(tmp_path / "run")["verdict"]) == (PASS, "pass")


@pytest.mark.parametrize("command", ["--help", "--version", "repro --list", "explain error.txt"])
def test_output_that_is_lost_is_an_error_unless_its_reader_has_left(tmp_path, command):
    def without_reader():
        reader, writer = os.pipe()
        os.close(reader)
        os.dup2(writer, 1)

    (tmp_path / "error.txt").write_text("CUDA out of memory")
    assert only_message(run(tmp_path, command, full(1))).endswith("standard output: No space left on device")
    assert run(tmp_path, command, without_reader).expect(PASS).stdout == ""


def test_a_summary_that_cannot_be_printed_keeps_the_verdict(tmp_path):
    finished = run(tmp_path, BURN, full(1)).expect(PASS)
    assert "cannot print the summary: No space left on device. The verdict was pass" in finished.stdout


def test_an_error_that_cannot_be_printed_keeps_its_exit_code(tmp_path):
    assert run(tmp_path, "burn --minutes 0", full(2)).code == WRONG_CALL


@pytest.mark.parametrize("command", [BURN, "watch --simulate healthy --out run -- true"])
def test_no_writable_temporary_folder(tmp_path, command):
    def offer_only_a_read_only_folder():
        tempfile.tempdir, tempfile._candidate_tempdir_list = None, lambda: ["/proc"]

    assert "Set TMPDIR" in only_message(run(tmp_path, command, offer_only_a_read_only_folder))


def test_a_deleted_working_folder(tmp_path):
    (gone := tmp_path / "gone").mkdir()
    finished = run(gone, f"doctor --simulate healthy --out {tmp_path / 'run'}", gone.rmdir)
    assert "The working folder has been deleted" in only_message(finished)
    assert list(tmp_path.iterdir()) == []


def test_a_limit_on_file_size_is_named(tmp_path):
    stressgpu = [sys.executable, "-m", "stressgpu", "doctor", "--simulate", "healthy", "--out", tmp_path]
    command = ["sh", "-c", 'ulimit -f 1000 && exec "$@"', "sh", *stressgpu]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)
    assert (done.returncode, "`ulimit -f`" in done.stderr) == (2, True)


@pytest.mark.parametrize(
    ("command", "kind", "value", "message"),
    [
        (BURN, resource.RLIMIT_NOFILE, 127, "`ulimit -n` allows only 127 open files"),
        ("explain -", resource.RLIMIT_DATA, 255 * MIB, "`ulimit -d` limits each process to 255 MiB"),
        ("doctor --out run", resource.RLIMIT_AS, 4095 * MIB, "`ulimit -v` limits each process to 4,095 MiB"),
    ],
)
def test_a_limit_that_is_too_low_is_named_before_the_run(
    tmp_path, monkeypatch, command, kind, value, message
):
    # The limit is only reported, because this process may already be larger.
    real = resource.getrlimit
    monkeypatch.setattr(resource, "getrlimit", lambda asked: (value, value) if asked == kind else real(asked))
    assert message in only_message(run(tmp_path, command))


def exit_after(text):
    def end(*_):
        os.write(2, text.encode())
        os._exit(1)

    return end


def raising(error):
    def fail(*_):
        raise error

    return fail


@pytest.mark.parametrize("failure", [exit_after(""), raising(MemoryError())])
def test_a_start_that_fails_under_a_memory_limit_is_not_blamed_on_the_driver(tmp_path, monkeypatch, failure):
    monkeypatch.setattr(SimulatedMachine, "libraries", failure)
    assert "`ulimit -v` limits each process" in only_message(run(tmp_path, DOCTOR, GENEROUS_LIMIT))


@pytest.mark.parametrize(
    ("failure", "named"),
    [
        (exit_after("OpenBLAS error: Memory allocation still failed after 10 retries"), "`ulimit -v`"),
        (raising(OSError(24, "Too many open files")), "Too many open files"),
    ],
)
def test_a_limit_that_is_reached_during_the_work_makes_the_run_incomplete(
    tmp_path, monkeypatch, failure, named
):
    monkeypatch.setattr(Executor, "run", failure)
    report = run(tmp_path, BURN, GENEROUS_LIMIT).expect(INCOMPLETE).report
    assert (report["faults"], report["findings"], report["bug"]) == ([], [], None)
    assert any(named in each["message"] for each in report["shortfalls"])


def test_a_crash_during_the_work_stays_a_fault_under_a_memory_limit(tmp_path):
    command = simulated("one-off", "--gpus 0 --workloads gemm --minutes 2 --fail-fast --triage-minutes 0")
    report = (
        run(tmp_path, command, lambda: (faulthandler.disable(), GENEROUS_LIMIT())).expect(INCONCLUSIVE).report
    )
    assert [fault["kind"] for fault in report["faults"]] == ["crash"]
    assert any("`ulimit -v`" in each["message"] for each in report["warnings"])


def test_running_out_of_memory_without_a_limit_is_still_a_bug(tmp_path, monkeypatch):
    monkeypatch.setattr(Executor, "run", raising(MemoryError()))
    finished = run(tmp_path, BURN)
    assert finished.code == 1 and "MemoryError" in finished.report["bug"]
