"""`fleet` with no Slurm, and with one whose answers are scripted: those that a real one rarely gives."""

import json
import re
import shlex
import subprocess
from pathlib import Path
from typing import get_args

import pytest

from stressgpu.commands import fleet as fleets
from stressgpu.fleet.schedulers import slurm
from stressgpu.fleet.schedulers.slurm import SlurmError
from stressgpu.fleet.summary.gpu_metrics import MEASURES
from stressgpu.model.fleet_jobs import Job, JobState
from stressgpu.model.fleet_summary import Node, NodeGpu, NodeWarning, RunState, Scope, SharedFailure, Summary
from tests.support.cli_runner import HARDWARE, INCOMPLETE, PASS, WRONG_CALL
from tests.support.fleet_builders import bad_memory, burn, put, summed  # noqa: F401
from tests.support.paths import ROOT
from tests.support.run_folders import command, program  # noqa: F401

# ruff: noqa: F811 (a fixture is named as a parameter)

DOWN = SlurmError("Unable to contact slurm controller", passing=True)
RUNNING, COMPLETED = "RUNNING 0 main None", "COMPLETED 0 main None"


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("", "needs Slurm"),
        ("--minutes 3", "must follow `--`"),
        ("gpu2", "not an option"),
        ("--nodelist=gpu2", "cannot be passed on"),
        ("--job=mine", "cannot be passed on"),
        ("-N2", "cannot be passed on"),
        ("-vw gpu2", "cannot be passed on"),
        ("-V", "cannot be passed on"),
        ('--launcher "\'a"', "no closing quotation"),
        ("--launcher A=1", "env NAME=VALUE"),
        ("--out 'a\nb'", "cannot be printed"),
        ("--out old", "never overwritten"),
        ("--wait-minutes nan", "--wait-minutes"),
        ("-- --minutes 0", "--minutes"),
        ("-- --minuets 3", "--minuets"),
        ("-- --workloads cnov", "cnov"),
        ("-- --simulate helthy", "helthy"),
        ("-- --out x", "set by fleet"),
    ],
)
def test_a_wrong_call_gets_one_line_and_leaves_nothing(summed, command, words, cause):
    Path("old/gpu1").mkdir(parents=True)
    code, out, err = command("fleet", "--nodes", "gpu1", *shlex.split(words))
    assert (code, out, err.count("\n")) == (WRONG_CALL, "", 1) and cause in err
    assert sorted(map(str, Path().rglob("*"))) == ["old", "old/gpu1"]


def test_a_dry_run_needs_no_slurm_and_its_commands_carry_every_word_unchanged(summed, command, monkeypatch):
    odd = "a b'c\"$(touch x)`touch x`;%j*"
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    call = ["fleet", "--dry-run", "--nodes", "n[09-10]", "--out", odd, "--account", odd, "-p", "big"]
    call += ["--launcher", shlex.join(["words", odd]), "--program", "stressgpu", "--strict"]
    call += ["--", "--minutes", "100", "--cudnn", odd]
    code, script, _ = command(*call)
    assert (code, list(Path().iterdir())) == (0, [])
    program(tools := Path("bin").absolute(), "words", "printf '%s\\n' \"$@\" >> words.txt")
    run_it = f'PATH={tools}:$PATH; for word; do case $word in --wrap=*) sh -c "${{word#*=}}"; esac; done'
    program(tools, "sbatch", f'printf \'%s\\n\' "$CUDA_VISIBLE_DEVICES" "$@" > sbatch.txt; {run_it}')
    subprocess.run(["/bin/sh", "-ec", f"PATH={tools}:/usr/bin:/bin\n{script}"], check=True)
    runs = [Path(odd, node).absolute() for node in ("n09", "n10")]
    burns = [
        [odd, "stressgpu", "burn", "--minutes", "100", "--cudnn", odd, "--strict", "--out", str(run)]
        for run in runs
    ]
    assert Path("words.txt").read_text().splitlines() == burns[0] + burns[1]
    visible, *given = Path("sbatch.txt").read_text().splitlines()
    wanted = {"--nodelist=n10", "--nodes=1", "--exclusive", "--no-requeue", "--mem=0", "--time=123"}
    assert wanted | {f"--output={runs[1]}/slurm.log".replace("%", "%%")} <= set(given)
    assert (visible, given[-3:]) == ("", [f"--account={odd}", "-p", "big"])
    assert all(run.is_dir() for run in runs) and not Path("x").exists()


def test_the_users_own_time_and_memory_replace_ours(summed):
    got = summed("fleet", "--dry-run", "--nodes=a", "-t9", "--mem-per-cpu=1G", "--", "--simulate=healthy")
    assert (got.summary["verdict"], got.summary["simulated"]) == ("incomplete", True)
    assert not {"--time", "--mem"} & {word.split("=")[0] for word in got.summary["commands"][1].split()}


class Scripted:
    """One node, `a`. Each look at the queue takes the next answer, the last for ever, and ten minutes."""

    def __init__(self):
        self.queue, self.sbatch, self.sinfo, self.sacct = [COMPLETED], ["7;cluster\n"], ["idle|(null)"], DOWN
        self.journal, self.asked, self.now = burn("a"), [], 0.0

    def __call__(self, command):
        if "--test-only" in command:
            return ""
        self.asked.append(command)
        answers = {"squeue": self.queue, "sbatch": self.sbatch, "sinfo": self.sinfo, "sacct": [self.sacct]}
        script = answers.get(command[0], [""])
        answer = script.pop(0) if script[1:] else script[0]
        if command[0] == "squeue":
            self.now += 600
            if self.journal:
                put(**{"out/a": self.journal})
        if isinstance(answer, Exception):
            raise answer
        forms = {"squeue": "7  a  {}  \n", "sinfo": "a|{}|main|a | b\n"}
        return forms.get(command[0], "{}").format(answer) if answer else ""

    def count(self, name):
        return sum(command[0] == name for command in self.asked)


@pytest.fixture
def scripted(summed, monkeypatch):
    script, real = Scripted(), fleets.Watch
    for name in slurm.PROGRAMS:
        program(Path("bin"), name, "exit 1")
    monkeypatch.setattr(slurm, "_ask", script)
    monkeypatch.setattr(fleets, "Watch", lambda *given: real(*given, clock=lambda: script.now))
    monkeypatch.setattr(fleets, "_pause", lambda *_: None)
    monkeypatch.setattr(fleets, "_ARRIVAL_SECONDS", 0)
    script.fleet = lambda: summed("fleet", "--nodes", "a", "--out", "out")
    return script


@pytest.mark.parametrize(
    ("queue", "state", "cancelled"),
    [
        ([RUNNING, "TIMEOUT 0 main TimeLimit"], "timed-out", 0),
        ([RUNNING, "NODE_FAIL 0:0 main None"], "node-failed", 0),
        ([RUNNING, "PREEMPTED 0 main None"], "preempted", 0),
        (["CANCELLED 0 main None"], "cancelled", 0),
        (["OUT_OF_MEMORY 0:125 main OutOfMemory"], "killed", 0),
        (["FAILED 9 main JobLaunchFailure"], "killed", 0),
        (["FAILED 256 main NonZeroExitCode"], "finished", 0),
        ([RUNNING, "COMPLETING 0 main None"], "stuck", 0),
        ([RUNNING, "PENDING 0 main BeginTime"], "requeued", 1),
        ([RUNNING, "SUSPENDED 0 main None"], "preempted", 1),
        ([RUNNING, "A_NEW_STATE 0 main None"], "stuck", 1),
        (["PENDING 0 main ReqNodeNotAvail, Reserved for maintenance"], "never-started", 1),
    ],
)
def test_a_job_that_ends_badly_is_no_pass_whatever_its_journal(scripted, summed, queue, state, cancelled):
    scripted.queue = list(queue)
    got = scripted.fleet()
    assert (got.code, got.rows) == (INCOMPLETE, [("a", "incomplete", state)])
    assert [command for command in scripted.asked if command[0] == "scancel"] == [
        ["scancel", "--quiet", "7"]
    ] * cancelled
    for paths in (["out"], list(Path("out").iterdir()), ["out/a", "--strict"]):
        assert summed("report", *paths).rows == got.rows


def test_a_fault_stands_though_the_node_then_died(scripted):
    scripted.queue, scripted.journal = ["NODE_FAIL 0 main None"], burn("a", bad_memory("a"), end=None)
    got = scripted.fleet()
    assert (got.code, got.rows) == (HARDWARE, [("a", "hardware", "node-failed")])


@pytest.mark.parametrize(
    "queue",
    [
        [RUNNING, DOWN, DOWN, "what?", RUNNING, "COMPLETING 0 main None", COMPLETED],
        ["PENDING 0 main Resources", "CONFIGURING 0 main None", *[RUNNING] * 20, COMPLETED],
        ["PENDING 0 brief,main PartitionTimeLimit", COMPLETED],
        [RUNNING, ""],
    ],
)
def test_a_sound_burn_passes_through_slurms_bad_moments(scripted, queue):
    scripted.queue = list(queue)
    got = scripted.fleet()
    assert (got.code, scripted.count("scancel"), scripted.count("squeue")) == (PASS, 0, len(queue))


def test_a_job_that_squeue_forgot_is_looked_up_in_the_accounts(scripted):
    scripted.queue, scripted.sacct = [""], "7|CANCELLED by 1000|0:0\n"
    assert scripted.fleet().rows == [("a", "incomplete", "cancelled")]


def test_when_squeue_stays_silent_the_jobs_are_left_alone_and_the_user_is_told(scripted):
    scripted.queue, scripted.journal = [DOWN], burn("a", end=None)
    got = scripted.fleet()
    assert (got.code, scripted.count("scancel"), got.text.count("squeue fails")) == (INCOMPLETE, 0, 1)
    assert "may be left in the queue" in got.text


@pytest.mark.parametrize(
    ("listed", "submissions"), [(RUNNING, 1), ("", 2), ("FAILED 1 main QOSMaxSubmit", 2)]
)
def test_a_submission_that_failed_for_the_moment_is_repeated_only_if_it_left_no_job(
    scripted, listed, submissions
):
    scripted.sbatch, scripted.queue = [DOWN, "7\n"], [listed, COMPLETED]
    assert (scripted.fleet().code, scripted.count("sbatch")) == (PASS, submissions)


def test_a_node_that_is_drained_while_its_job_waits_is_given_up_at_once(scripted):
    scripted.sinfo, scripted.journal = ["allocated|gpu:a:4(S:0,1),gpu:b:2,shard:9", "draining|x"], None
    scripted.queue = ["PENDING 0 main Resources"]
    got = scripted.fleet()
    assert (got.rows, scripted.count("squeue")) == ([("a", "incomplete", "drained")], 1)
    assert "draining (a | b)" in got.why("a")
    sbatch = next(command for command in scripted.asked if command[0] == "sbatch")
    assert "--gres=gpu:6" in sbatch and "--expect-gpus 6 " in sbatch[-1]


@pytest.mark.parametrize("arrives", [True, False])
def test_exit_code_0_is_no_pass_until_a_slow_disk_shows_the_run(scripted, monkeypatch, command, arrives):
    def pause(*_):
        if arrives and scripted.count("squeue"):
            put(**{"out/a": burn("a")})[0].joinpath("report.json").touch()

    scripted.journal = None
    monkeypatch.setattr(fleets, "_pause", pause)
    monkeypatch.setattr(fleets, "_ARRIVAL_SECONDS", 60 if arrives else 0.01)
    got = scripted.fleet()
    assert "shared disk" in got.text
    assert got.rows == [("a", "pass", "finished") if arrives else ("a", "incomplete", "missing")]


def test_a_later_burn_stands_in_for_a_drained_node_and_an_earlier_one_does_not(scripted, summed):
    scripted.sinfo = ["down*|(null)"]
    assert (scripted.fleet().code, scripted.count("sbatch")) == (INCOMPLETE, 0)
    put(earlier=burn("a"), later=burn("a", at=10**10))
    assert [summed("report", "out", run).code for run in ("earlier", "later")] == [INCOMPLETE, PASS]


@pytest.mark.parametrize("name", ["fleet.json", "a/slurm-job.json"])
def test_a_damaged_record_forbids_a_pass_and_one_saved_by_windows_does_not(scripted, summed, name):
    assert scripted.fleet().code == PASS
    text = (file := Path("out", name)).read_text()
    file.write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert summed("report", "out").code == PASS
    file.write_text(text[:30])
    assert summed("report", "out").code == INCOMPLETE


def test_a_node_whose_folder_is_lost_is_missed(scripted, summed):
    scripted.fleet()
    record = json.loads(Path("out/fleet.json").read_bytes())
    Path("out/fleet.json").write_text(json.dumps(record | {"nodes": ["a", "b"]}))
    assert summed("report", "out").rows[0] == ("b", "incomplete", "missing")


def test_simulating_through_the_launcher_is_said_and_is_no_mixture(scripted, summed):
    scripted.journal = burn("a", bad_memory("a"), simulated=True)
    got = summed("fleet", "--nodes", "a,unknown", "--out", "out")
    assert (got.code, got.summary["simulated"], got.summary["mixed"]) == (HARDWARE, True, False)


def test_the_manual_names_every_key_and_state():
    manual = (ROOT / "docs" / "fleets.md").read_text()
    kinds = (Summary, Node, NodeGpu, NodeWarning, SharedFailure, Job)
    names = [*(key for kind in kinds for key in kind.__struct_fields__), *MEASURES]
    names += [*get_args(JobState), *get_args(RunState), *get_args(Scope)]
    assert [name for name in names if not re.search(rf"`{name}(\[\])?`", manual)] == []
