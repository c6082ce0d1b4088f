"""Tests `fleet` on a real Slurm of three nodes, with simulated GPUs."""

import json
import os
import re
import signal
import subprocess
from pathlib import Path

import pytest

from stressgpu.fleet.jobs import run_jobs
from tests.support.cli_runner import HARDWARE, INCOMPLETE, PASS, SEED, WRONG_CALL, Running, wait_until
from tests.support.fleet_builders import burn, run_json, write_runs  # noqa: F401
from tests.support.paths import ROOT
from tests.support.run_folders import command, program  # noqa: F401
from tests.support.slurm_cluster import three_nodes, why_no_slurm

# ruff: noqa: F811 (imported fixtures are used as parameters)

# Replaces the burn in tests of Slurm's behaviour: it copies the node's prepared journal, and runs $THEN.
FAKE_BURN = 'for out; do :; done; cp "ready/$SLURMD_NODENAME/journal.jsonl" "$out"; eval "$THEN"'


@pytest.fixture(scope="module")
def cluster():
    if reason := why_no_slurm():
        (pytest.fail if os.environ.get("STRESSGPU_NEEDS_SLURM") else pytest.skip)(reason)
    with three_nodes() as started:
        yield started


@pytest.fixture
def slurm(cluster, run_json, monkeypatch):
    monkeypatch.setenv("PATH", f"{cluster.bin}:{Path('bin').absolute()}:/usr/bin:/bin")
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    monkeypatch.setattr(run_jobs, "_FILE_WAIT_SECONDS", 0)
    program(Path("bin"), "fake-burn", FAKE_BURN)
    yield cluster
    cluster("scancel", "--user=root")
    cluster("scontrol", "update", "nodename=gpu[1-3]", "state=resume", check=False)
    cluster.wait_until_idle()


def prepare_journals(**options):
    write_runs(**{f"ready/{node}": burn(node, **options) for node in ("gpu1", "gpu2", "gpu3")})


def drain(slurm, node):
    slurm("scontrol", "update", f"nodename={node}", "state=drain", "reason=a fan")


def test_one_healthy_node_one_faulty_and_one_drained(slurm, run_json):
    drain(slurm, "gpu3")
    program(
        Path("bin"), "break-gpu2", '[ $SLURMD_NODENAME = gpu2 ] && set -- "$@" --simulate "$FAULT"; exec "$@"'
    )
    out, launcher = Path('it\'s 100%j "mine"'), "env FAULT=gpu-memory-fault break-gpu2"
    options = (
        f"--simulate healthy --seed {SEED} --gpus 0 --workloads memory --minutes 0.001 --triage-minutes 0"
    )
    result = run_json(
        "fleet", "--nodes", "gpu[1-3]", "--out", out, "--launcher", launcher, "--", *options.split()
    )
    assert result.rows == [
        ("gpu2", "hardware", "finished"),
        ("gpu3", "incomplete", "drained"),
        ("gpu1", "pass", "finished"),
    ]
    assert (result.code, result.summary["pull"], result.summary["simulated"]) == (HARDWARE, ["gpu2"], True)
    assert [finding["cause"] for finding in result.summary["findings"]] == ["gpu-memory-fault"]
    assert [failure["scope"] for failure in result.summary["failures"]] == ["alone"]
    assert "a fan" in result.reasons("gpu3") and slurm.queue() == {}
    assert "SIMULATED PASS" in (out / "gpu1" / "slurm.log").read_text()
    assert (out / "gpu2" / "bundle.zip").is_file()
    for text in (result.text, (out / "report.html").read_text(), (out / "junit.xml").read_text()):
        assert "SIMULATED" in text
    job = slurm("scontrol", "show", "job", result.summary["nodes"][0]["job"]["id"])
    assert {"NodeList=gpu2", "OverSubscribe=NO", "Requeue=0", "TimeLimit=00:16:00"} <= set(job.split())
    assert "gpu:2" in job
    assert run_json("report", out.absolute()).summary == result.summary | {"command": "report"}


def test_nodes_that_die_fail_to_start_a_burn_or_do_not_exist(slurm, run_json, monkeypatch):
    prepare_journals(end=None)
    take_down = "scontrol update nodename=gpu1 state=down reason=dead; sleep 60"
    failing = 'rm "$out/journal.jsonl"; echo no such image; exit 125'
    monkeypatch.setenv(
        "THEN", f"case $SLURMD_NODENAME in gpu1) {take_down};; gpu2) kill -9 $$;; *) {failing}; esac"
    )
    monkeypatch.setenv("SQUEUE_PARTITION", "first")  # if passed to squeue, this would hide the jobs
    result = run_json("fleet", "--nodes", "gpu[1-4]", "--out", "a\\%j", "--launcher", "fake-burn")
    assert [state for _, _, state in result.rows] == ["node-failed", "killed", "missing", "refused"]
    assert (result.code, result.summary["counts"]["incomplete"]) == (INCOMPLETE, 4)
    assert "The last work to finish: `conv`" in result.reasons("gpu1")
    assert "code 125" in result.reasons("gpu3") and "no such image" in result.reasons("gpu3")


@pytest.mark.parametrize(
    ("options", "states", "reason"),
    [
        # Slurm says PartitionConfig at first, and PartitionTimeLimit after its next scheduling pass.
        ("--partition brief", ["never-started"] * 2, "Partition(Config|TimeLimit)"),
        (
            "--partition first -b now+1hour --wait-minutes 0.01",
            ["never-started", "refused"],
            "BeginTime",
        ),
    ],
)
def test_jobs_that_would_never_start_are_cancelled(slurm, run_json, options, states, reason):
    result = run_json("fleet", "--nodes", "gpu[1-2]", *options.split())
    assert (result.code, [state for _, _, state in result.rows]) == (INCOMPLETE, states)
    assert re.search(reason, result.reasons("gpu1")) and slurm.queue() == {}


def test_options_that_slurm_refuses_for_every_node_are_invalid_arguments(slurm, command):
    for words in ("gpu1 --partition none", "gpu1 --qso=high", "gpu1 --time=soon", "cpu[1-2]"):
        code, out, err = command("fleet", "--out", "out", "--nodes", *words.split())
        assert (code, out, err.count("\n"), Path("out").exists()) == (WRONG_CALL, "", 1, False), err


def test_the_commands_from_a_dry_run_work(slurm, run_json, command):
    prepare_journals()
    code, script, _ = command(
        "fleet", "--nodes", "gpu[1-3]", "--out", "a %j", "--launcher=fake-burn", "--dry-run"
    )
    assert (code, slurm.queue()) == (0, {})
    subprocess.run(["sh", "-ec", script], check=True, capture_output=True)
    wait_until(lambda: not slurm.queue(), "the jobs")
    assert run_json("report", "a %j", "--expect-nodes", "gpu[1-3]").code == PASS


def test_ctrl_c_cancels_our_jobs_and_no_others(slurm, tmp_path):
    prepare_journals(end=None)
    other = slurm("sbatch", "--parsable", "--exclusive", "-wgpu3", "-Jstressgpu", "--wrap=sleep 300").strip()
    call = "fleet --nodes gpu[1-3] --launcher fake-burn --out run --json"
    with Running(tmp_path, call, {"THEN": "sleep 300"}) as running:
        wait_until(lambda: len(list(tmp_path.glob("run/*/journal.jsonl"))) == 2, "two burns")
        running.signal_group(signal.SIGINT)
        summary = json.loads(running.finish().expect(INCOMPLETE).stdout)
    assert [node["state"] for node in summary["nodes"]] == ["cancelled"] * 3
    assert slurm.queue() == {other: "RUNNING"}


def test_when_fleet_is_killed_the_jobs_continue_and_report_summarises_them(slurm, run_json, tmp_path):
    prepare_journals()
    drain(slurm, "gpu3")
    program(Path("bin"), "later", 'until [ -e go ]; do sleep 0.2; done; exec "$@"')
    with Running(tmp_path, "fleet --nodes gpu[1-3] --launcher later --program bin/fake-burn --out run"):
        wait_until(lambda: "drained" in "".join(map(Path.read_text, Path().glob("run/gpu3/s*.json"))), "gpu3")
    assert run_json("report", "run").summary["counts"]["incomplete"] == 3
    Path("go").touch()
    wait_until(lambda: not slurm.queue(), "the jobs")
    assert run_json("report", "run").rows == [
        ("gpu3", "incomplete", "drained"),
        ("gpu1", "pass", "finished"),
        ("gpu2", "pass", "finished"),
    ]
