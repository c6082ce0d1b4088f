"""`fleet` on a real Slurm of three nodes, with simulated GPUs."""

import json
import os
import signal
import subprocess
from pathlib import Path

import pytest

from stressgpu.commands import fleet as fleets
from tests.support.cli_runner import HARDWARE, INCOMPLETE, PASS, SEED, WRONG_CALL, Running, wait_until
from tests.support.fleet_builders import burn, put, summed  # noqa: F401
from tests.support.paths import ROOT
from tests.support.run_folders import command, program  # noqa: F401
from tests.support.slurm_cluster import three_nodes, why_no_slurm

# ruff: noqa: F811 (a fixture is named as a parameter)

# In place of a burn, for the tests that are about Slurm: the node's ready journal, and then $THEN.
STAND_IN = 'for out; do :; done; cp "ready/$SLURMD_NODENAME/journal.jsonl" "$out"; eval "$THEN"'


@pytest.fixture(scope="module")
def cluster():
    if reason := why_no_slurm():
        (pytest.fail if os.environ.get("STRESSGPU_NEEDS_SLURM") else pytest.skip)(reason)
    with three_nodes() as started:
        yield started


@pytest.fixture
def slurm(cluster, summed, monkeypatch):
    monkeypatch.setenv("PATH", f"{cluster.bin}:{Path('bin').absolute()}:/usr/bin:/bin")
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    monkeypatch.setattr(fleets, "_ARRIVAL_SECONDS", 0)
    program(Path("bin"), "stand-in", STAND_IN)
    yield cluster
    cluster("scancel", "--user=root")
    cluster("scontrol", "update", "nodename=gpu[1-3]", "state=resume", check=False)
    cluster.wait_until_idle()


def ready(**options):
    put(**{f"ready/{node}": burn(node, **options) for node in ("gpu1", "gpu2", "gpu3")})


def drain(slurm, node):
    slurm("scontrol", "update", f"nodename={node}", "state=drain", "reason=a fan")


def test_one_healthy_node_one_faulty_and_one_drained(slurm, summed):
    drain(slurm, "gpu3")
    program(
        Path("bin"), "break-gpu2", '[ $SLURMD_NODENAME = gpu2 ] && set -- "$@" --simulate "$FAULT"; exec "$@"'
    )
    out, launcher = Path('it\'s 100%j "mine"'), "env FAULT=gpu-memory-fault break-gpu2"
    options = (
        f"--simulate healthy --seed {SEED} --gpus 0 --workloads memory --minutes 0.001 --triage-minutes 0"
    )
    got = summed("fleet", "--nodes", "gpu[1-3]", "--out", out, "--launcher", launcher, "--", *options.split())
    assert got.rows == [
        ("gpu2", "hardware", "finished"),
        ("gpu3", "incomplete", "drained"),
        ("gpu1", "pass", "finished"),
    ]
    assert (got.code, got.summary["pull"], got.summary["simulated"]) == (HARDWARE, ["gpu2"], True)
    assert [finding["cause"] for finding in got.summary["findings"]] == ["gpu-memory-fault"]
    assert [failure["scope"] for failure in got.summary["failures"]] == ["alone"]
    assert "a fan" in got.why("gpu3") and slurm.queue() == {}
    assert "SIMULATED PASS" in (out / "gpu1" / "slurm.log").read_text()
    assert (out / "gpu2" / "bundle.zip").is_file()
    for text in (got.text, (out / "report.html").read_text(), (out / "junit.xml").read_text()):
        assert "SIMULATED" in text
    job = slurm("scontrol", "show", "job", got.summary["nodes"][0]["job"]["id"])
    assert {"NodeList=gpu2", "OverSubscribe=NO", "Requeue=0", "TimeLimit=00:16:00"} <= set(job.split())
    assert "gpu:2" in job
    assert summed("report", out.absolute()).summary == got.summary | {"command": "report"}


def test_nodes_that_die_fail_to_start_a_burn_or_do_not_exist(slurm, summed, monkeypatch):
    ready(end=None)
    take_down = "scontrol update nodename=gpu1 state=down reason=dead; sleep 60"
    failing = 'rm "$out/journal.jsonl"; echo no such image; exit 125'
    monkeypatch.setenv(
        "THEN", f"case $SLURMD_NODENAME in gpu1) {take_down};; gpu2) kill -9 $$;; *) {failing}; esac"
    )
    monkeypatch.setenv("SQUEUE_PARTITION", "first")  # which would hide our jobs
    got = summed("fleet", "--nodes", "gpu[1-4]", "--out", "a\\%j", "--launcher", "stand-in")
    assert [state for _, _, state in got.rows] == ["node-failed", "killed", "missing", "refused"]
    assert (got.code, got.summary["counts"]["incomplete"]) == (INCOMPLETE, 4)
    assert "Last to have run: `conv`" in got.why("gpu1")
    assert "code 125" in got.why("gpu3") and "no such image" in got.why("gpu3")


@pytest.mark.parametrize(
    ("options", "states", "reason"),
    [
        ("--partition brief", ["never-started"] * 2, "PartitionTimeLimit"),
        (
            "--partition first -b now+1hour --wait-minutes 0.01",
            ["never-started", "refused"],
            "BeginTime",
        ),
    ],
)
def test_jobs_that_would_wait_for_ever_are_taken_out_of_the_queue(slurm, summed, options, states, reason):
    got = summed("fleet", "--nodes", "gpu[1-2]", *options.split())
    assert (got.code, [state for _, _, state in got.rows]) == (INCOMPLETE, states)
    assert reason in got.why("gpu1") and slurm.queue() == {}


def test_what_slurm_refuses_for_every_node_is_a_wrong_call(slurm, command):
    for words in ("gpu1 --partition none", "gpu1 --qso=high", "gpu1 --time=soon", "cpu[1-2]"):
        code, out, err = command("fleet", "--out", "out", "--nodes", *words.split())
        assert (code, out, err.count("\n"), Path("out").exists()) == (WRONG_CALL, "", 1, False), err


def test_a_dry_runs_commands_run(slurm, summed, command):
    ready()
    code, script, _ = command(
        "fleet", "--nodes", "gpu[1-3]", "--out", "a %j", "--launcher=stand-in", "--dry-run"
    )
    assert (code, slurm.queue()) == (0, {})
    subprocess.run(["sh", "-ec", script], check=True, capture_output=True)
    wait_until(lambda: not slurm.queue(), "the jobs")
    assert summed("report", "a %j", "--expect-nodes", "gpu[1-3]").code == PASS


def test_ctrl_c_cancels_our_jobs_and_no_others(slurm, tmp_path):
    ready(end=None)
    other = slurm("sbatch", "--parsable", "--exclusive", "-wgpu3", "-Jstressgpu", "--wrap=sleep 300").strip()
    call = "fleet --nodes gpu[1-3] --launcher stand-in --out run --json"
    with Running(tmp_path, call, {"THEN": "sleep 300"}) as running:
        wait_until(lambda: len(list(tmp_path.glob("run/*/journal.jsonl"))) == 2, "two burns")
        running.signal_group(signal.SIGINT)
        summary = json.loads(running.finish().expect(INCOMPLETE).stdout)
    assert [node["state"] for node in summary["nodes"]] == ["cancelled"] * 3
    assert slurm.queue() == {other: "RUNNING"}


def test_when_fleet_is_killed_the_jobs_go_on_and_report_gathers_them(slurm, summed, tmp_path):
    ready()
    drain(slurm, "gpu3")
    program(Path("bin"), "later", 'until [ -e go ]; do sleep 0.2; done; exec "$@"')
    with Running(tmp_path, "fleet --nodes gpu[1-3] --launcher later --program bin/stand-in --out run"):
        wait_until(lambda: "drained" in "".join(map(Path.read_text, Path().glob("run/gpu3/s*.json"))), "gpu3")
    assert summed("report", "run").summary["counts"]["incomplete"] == 3
    Path("go").touch()
    wait_until(lambda: not slurm.queue(), "the jobs")
    assert summed("report", "run").rows == [
        ("gpu3", "incomplete", "drained"),
        ("gpu1", "pass", "finished"),
        ("gpu2", "pass", "finished"),
    ]
