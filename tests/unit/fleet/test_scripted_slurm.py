"""Tests `fleet` without Slurm, and with a fake Slurm that gives responses which a real one rarely gives."""

import json
import re
import shlex
import subprocess
from functools import partial
from pathlib import Path
from typing import get_args

import pytest

from stressgpu.fleet.jobs import run_jobs
from stressgpu.fleet.schedulers.slurm import client, scheduler
from stressgpu.fleet.schedulers.slurm.client import SlurmError
from stressgpu.fleet.summary.gpu_metrics import METRICS
from stressgpu.model.fleet_jobs import Job, JobState
from stressgpu.model.fleet_summary import Node, NodeGpu, NodeWarning, RunState, Scope, SharedFailure, Summary
from tests.support.cli_runner import HARDWARE, INCOMPLETE, PASS, WRONG_CALL
from tests.support.fleet_builders import burn, memory_fault, run_json, write_runs  # noqa: F401
from tests.support.paths import ROOT
from tests.support.run_folders import command, program  # noqa: F401

pytestmark = pytest.mark.slow

# ruff: noqa: F811 (imported fixtures are used as parameters)

DOWN = SlurmError("Unable to contact slurm controller", temporary=True)
RUNNING, COMPLETED = "RUNNING 0 main None", "COMPLETED 0 main None"


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("", "needs Slurm"),
        ("--minutes 3", "Put it after `--`"),
        ("gpu2", "not an option"),
        ("--nodelist=gpu2", "cannot be passed to sbatch"),
        ("--job=mine", "cannot be passed to sbatch"),
        ("-N2", "cannot be passed to sbatch"),
        ("-vw gpu2", "cannot be passed to sbatch"),
        ("-V", "cannot be passed to sbatch"),
        ('--launcher "\'a"', "no closing quotation"),
        ("--launcher A=1", "env NAME=VALUE"),
        ("--out 'a\nb'", "unprintable character"),
        ("--out old", "never overwritten"),
        ("--wait-minutes nan", "--wait-minutes"),
        ("-- --minutes 0", "--minutes"),
        ("-- --minuets 3", "--minuets"),
        ("-- --workloads cnov", "cnov"),
        ("-- --simulate helthy", "helthy"),
        ("-- --out x", "set by fleet"),
    ],
)
def test_invalid_arguments_give_one_line_and_write_nothing(run_json, command, words, cause):
    Path("old/gpu1").mkdir(parents=True)
    code, out, err = command("fleet", "--nodes", "gpu1", *shlex.split(words))
    assert (code, out, err.count("\n")) == (WRONG_CALL, "", 1) and cause in err
    assert sorted(map(str, Path().rglob("*"))) == ["old", "old/gpu1"]


def test_a_dry_run_needs_no_slurm_and_passes_every_argument_unchanged(run_json, command, monkeypatch):
    special = "a b'c\"$(touch x)`touch x`;%j*"
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    call = ["fleet", "--dry-run", "--nodes", "n[09-10]", "--out", special, "--account", special, "-p", "big"]
    call += ["--launcher", shlex.join(["words", special]), "--program", "stressgpu", "--strict"]
    call += ["--", "--minutes", "100", "--cudnn", special]
    code, script, _ = command(*call)
    assert (code, list(Path().iterdir())) == (0, [])
    program(tools := Path("bin").absolute(), "words", "printf '%s\\n' \"$@\" >> words.txt")
    run_it = f'PATH={tools}:$PATH; for word; do case $word in --wrap=*) sh -c "${{word#*=}}"; esac; done'
    program(tools, "sbatch", f'printf \'%s\\n\' "$CUDA_VISIBLE_DEVICES" "$@" > sbatch.txt; {run_it}')
    subprocess.run(["/bin/sh", "-ec", f"PATH={tools}:/usr/bin:/bin\n{script}"], check=True)
    runs = [Path(special, node).absolute() for node in ("n09", "n10")]
    burns = [
        [special, "stressgpu", "burn", "--minutes", "100", "--cudnn", special, "--strict", "--out", str(run)]
        for run in runs
    ]
    assert Path("words.txt").read_text().splitlines() == burns[0] + burns[1]
    visible, *given = Path("sbatch.txt").read_text().splitlines()
    wanted = {"--nodelist=n10", "--nodes=1", "--exclusive", "--no-requeue", "--mem=0", "--time=123"}
    assert wanted | {f"--output={runs[1]}/slurm.log".replace("%", "%%")} <= set(given)
    assert (visible, given[-3:]) == ("", [f"--account={special}", "-p", "big"])
    assert all(run.is_dir() for run in runs) and not Path("x").exists()


def test_the_users_time_and_memory_options_replace_the_defaults(run_json):
    result = run_json(
        "fleet", "--dry-run", "--nodes=a", "-t9", "--mem-per-cpu=1G", "--", "--simulate=healthy"
    )
    assert (result.summary["verdict"], result.summary["simulated"]) == ("incomplete", True)
    assert not {"--time", "--mem"} & {word.split("=")[0] for word in result.summary["commands"][1].split()}


class ScriptedSlurm:
    """A fake Slurm with one node, `a`.

    Each command returns its next response, and then repeats its last one. Each squeue call takes ten minutes.
    """

    def __init__(self):
        self.queue, self.sbatch, self.sinfo, self.sacct = [COMPLETED], ["7;cluster\n"], ["idle|(null)"], DOWN
        self.journal, self.commands, self.now = burn("a"), [], 0.0

    def __call__(self, command):
        if "--test-only" in command:
            return ""
        self.commands.append(command)
        answers = {"squeue": self.queue, "sbatch": self.sbatch, "sinfo": self.sinfo, "sacct": [self.sacct]}
        script = answers.get(command[0], [""])
        answer = script.pop(0) if script[1:] else script[0]
        if command[0] == "squeue":
            self.now += 600
            if self.journal:
                write_runs(**{"out/a": self.journal})
        if isinstance(answer, Exception):
            raise answer
        forms = {"squeue": "7  a  {}  \n", "sinfo": "a|{}|main|a | b\n"}
        return forms.get(command[0], "{}").format(answer) if answer else ""

    def count(self, name):
        return sum(command[0] == name for command in self.commands)


@pytest.fixture
def scripted(run_json, monkeypatch):
    script = ScriptedSlurm()
    for name in client.PROGRAMS:
        program(Path("bin"), name, "exit 1")
    monkeypatch.setattr(client, "_run", script)
    monitor = partial(scheduler.SlurmJobMonitor, clock=lambda: script.now)
    monkeypatch.setattr(scheduler, "SlurmJobMonitor", monitor)
    monkeypatch.setattr(run_jobs, "_sleep", lambda *_: None)
    monkeypatch.setattr(run_jobs, "_FILE_WAIT_SECONDS", 0)
    script.fleet = lambda: run_json("fleet", "--nodes", "a", "--out", "out")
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
def test_a_failed_job_does_not_pass_even_if_its_journal_passes(scripted, run_json, queue, state, cancelled):
    scripted.queue = list(queue)
    result = scripted.fleet()
    assert (result.code, result.rows) == (INCOMPLETE, [("a", "incomplete", state)])
    assert [command for command in scripted.commands if command[0] == "scancel"] == [
        ["scancel", "--quiet", "7"]
    ] * cancelled
    for paths in (["out"], list(Path("out").iterdir()), ["out/a", "--strict"]):
        assert run_json("report", *paths).rows == result.rows


@pytest.mark.parametrize(
    "reason", ["PartitionConfig", "PartitionTimeLimit", "InvalidAccount", "QOSMaxWallDurationPerJobLimit"]
)
def test_a_job_that_can_never_start_is_cancelled_at_once_with_slurms_reason(scripted, reason):
    scripted.queue, scripted.journal = [f"PENDING 0 brief {reason}"], None
    result = scripted.fleet()
    assert result.rows == [("a", "incomplete", "never-started")]
    assert (scripted.count("squeue"), scripted.count("scancel")) == (1, 1)
    assert result.reasons("a") == f"The job never started: Slurm's reason was {reason}."


def test_a_fault_is_reported_even_if_the_node_then_fails(scripted):
    scripted.queue, scripted.journal = ["NODE_FAIL 0 main None"], burn("a", memory_fault("a"), end=None)
    result = scripted.fleet()
    assert (result.code, result.rows) == (HARDWARE, [("a", "hardware", "node-failed")])


@pytest.mark.parametrize(
    "queue",
    [
        [RUNNING, DOWN, DOWN, "what?", RUNNING, "COMPLETING 0 main None", COMPLETED],
        ["PENDING 0 main Resources", "CONFIGURING 0 main None", *[RUNNING] * 20, COMPLETED],
        ["PENDING 0 brief,main PartitionTimeLimit", COMPLETED],
        [RUNNING, ""],
    ],
)
def test_a_healthy_burn_passes_despite_temporary_slurm_problems(scripted, queue):
    scripted.queue = list(queue)
    result = scripted.fleet()
    assert (result.code, scripted.count("scancel"), scripted.count("squeue")) == (PASS, 0, len(queue))


def test_a_job_that_squeue_no_longer_lists_is_looked_up_with_sacct(scripted):
    scripted.queue, scripted.sacct = [""], "7|CANCELLED by 1000|0:0\n"
    assert scripted.fleet().rows == [("a", "incomplete", "cancelled")]


def test_when_squeue_keeps_failing_the_jobs_are_not_cancelled_and_the_user_is_told(scripted):
    scripted.queue, scripted.journal = [DOWN], burn("a", end=None)
    result = scripted.fleet()
    assert (result.code, scripted.count("scancel"), result.text.count("squeue failed")) == (INCOMPLETE, 0, 1)
    assert "may still be in the queue" in result.text


@pytest.mark.parametrize(
    ("listed", "submissions"), [(RUNNING, 1), ("", 2), ("FAILED 1 main QOSMaxSubmit", 2)]
)
def test_a_temporary_sbatch_error_is_retried_only_if_no_job_was_created(scripted, listed, submissions):
    scripted.sbatch, scripted.queue = [DOWN, "7\n"], [listed, COMPLETED]
    assert (scripted.fleet().code, scripted.count("sbatch")) == (PASS, submissions)


@pytest.mark.parametrize(
    ("resources", "requested", "expected"),
    [
        ("gpu:a100:3,gpu:a100_1g.10gb:7", 10, 4),
        ("gpu:1g.5gb:4(S:0),gpu:3g.20gb:2(S:1)", 6, 1),
        ("gpu:8", 8, 8),
    ],
)
def test_mig_instances_are_requested_but_are_not_expected_as_gpus(scripted, resources, requested, expected):
    scripted.sinfo = [f"idle|{resources}"]
    scripted.fleet()
    sbatch = next(command for command in scripted.commands if command[0] == "sbatch")
    assert f"--gres=gpu:{requested}" in sbatch and f"--expect-gpus {expected} " in sbatch[-1]


def test_a_queued_job_is_cancelled_as_soon_as_its_node_is_drained(scripted):
    scripted.sinfo, scripted.journal = ["allocated|gpu:a:4(S:0,1),gpu:b:2,shard:9", "draining|x"], None
    scripted.queue = ["PENDING 0 main Resources"]
    result = scripted.fleet()
    assert (result.rows, scripted.count("squeue")) == ([("a", "incomplete", "drained")], 1)
    assert "draining (a | b)" in result.reasons("a")
    sbatch = next(command for command in scripted.commands if command[0] == "sbatch")
    assert "--gres=gpu:6" in sbatch and "--expect-gpus 6 " in sbatch[-1]


@pytest.mark.parametrize("arrives", [True, False])
def test_exit_code_0_does_not_pass_until_the_run_appears_on_a_slow_disk(
    scripted, monkeypatch, command, arrives
):
    def sleep(*_):
        if arrives and scripted.count("squeue"):
            write_runs(**{"out/a": burn("a")})[0].joinpath("report.json").touch()

    scripted.journal = None
    monkeypatch.setattr(run_jobs, "_sleep", sleep)
    monkeypatch.setattr(run_jobs, "_FILE_WAIT_SECONDS", 60 if arrives else 0.01)
    result = scripted.fleet()
    assert "shared disk" in result.text
    assert result.rows == [("a", "pass", "finished") if arrives else ("a", "incomplete", "missing")]


def test_a_later_burn_replaces_a_drained_nodes_job_but_an_earlier_one_does_not(scripted, run_json):
    scripted.sinfo = ["down*|(null)"]
    assert (scripted.fleet().code, scripted.count("sbatch")) == (INCOMPLETE, 0)
    write_runs(earlier=burn("a"), later=burn("a", at=10**10))
    assert [run_json("report", "out", run).code for run in ("earlier", "later")] == [INCOMPLETE, PASS]


@pytest.mark.parametrize("name", ["fleet.json", "a/slurm-job.json"])
def test_a_damaged_record_prevents_a_pass_but_one_saved_by_windows_does_not(scripted, run_json, name):
    assert scripted.fleet().code == PASS
    text = (file := Path("out", name)).read_text()
    file.write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert run_json("report", "out").code == PASS
    file.write_text(text[:30])
    assert run_json("report", "out").code == INCOMPLETE


def test_a_node_with_no_folder_is_reported_as_missing(scripted, run_json):
    scripted.fleet()
    record = json.loads(Path("out/fleet.json").read_bytes())
    Path("out/fleet.json").write_text(json.dumps(record | {"nodes": ["a", "b"]}))
    assert run_json("report", "out").rows[0] == ("b", "incomplete", "missing")


def test_a_run_that_the_launcher_simulates_is_marked_as_simulated_and_not_as_mixed(scripted, run_json):
    scripted.journal = burn("a", memory_fault("a"), simulated=True)
    result = run_json("fleet", "--nodes", "a,unknown", "--out", "out")
    assert (result.code, result.summary["simulated"], result.summary["mixed"]) == (HARDWARE, True, False)


def test_the_manual_names_every_key_and_state():
    manual = "".join((ROOT / "docs" / name).read_text() for name in ("fleets.md", "kubernetes.md"))
    kinds = (Summary, Node, NodeGpu, NodeWarning, SharedFailure, Job)
    names = [*(key for kind in kinds for key in kind.__struct_fields__), *METRICS]
    names += [*get_args(JobState), *get_args(RunState), *get_args(Scope)]
    assert [name for name in names if not re.search(rf"`{name}(\[\])?`", manual)] == []
