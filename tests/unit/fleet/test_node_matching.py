"""Tests that no node is left out of a summary, and that no node's run is counted for another node."""

import json
import shutil
from pathlib import Path

import pytest

from stressgpu.fleet.jobs import job_records
from stressgpu.model.fleet_jobs import FleetRecord, Job
from stressgpu.model.run_origin import Origin
from tests.support.cli_runner import HARDWARE, INCOMPLETE, INCONCLUSIVE, PASS
from tests.support.fleet_builders import burn, memory_fault, run_json, write_runs  # noqa: F401
from tests.support.run_folders import START, command  # noqa: F401

# ruff: noqa: F811 (imported fixtures are used as parameters)


def write_fleet(folder, strict=False, **runs):
    """Writes a fleet's folder. A node whose run is None is recorded as drained."""
    record = FleetRecord(
        format=1, simulated=False, started=START, job_name="j", nodes=list(runs), strict=strict
    )
    job_records.create_fleet_folder(Path(folder), record)
    for node, lines in runs.items():
        state = "exited" if lines else "drained"
        job_records.save_job(Path(folder), Job(node=node, simulated=False, planned=START, state=state))
        if lines:
            write_runs(**{f"{folder}/{node}": lines})


@pytest.mark.parametrize("expected", [[], ["--expect-nodes", "n[1-3]"]])
@pytest.mark.parametrize("first", [("n1",), ("n1", "login")])
def test_the_hostname_variable_that_srun_copies_is_ignored(run_json, expected, first):
    runs = write_runs(
        one=burn("n1", origin=Origin(hosts=first)),
        two=burn("n2", memory_fault("n2"), origin=Origin(hosts=("n2", first[-1]))),
        three=burn("n3", origin=Origin(hosts=("c3.example", first[-1], "n3"))),
    )
    result = run_json("report", *runs, *expected)
    assert [row[:2] for row in result.rows] == [("n2", "hardware"), ("n1", "pass"), ("n3", "pass")]


@pytest.mark.parametrize("others", [["n2"], ["n2", "n3"]])
def test_the_first_node_of_an_srun_is_missing_even_if_the_others_have_its_hostname_variable(run_json, others):
    runs = write_runs(**{name: burn(name, origin=Origin(hosts=(name, "n1"))) for name in others})
    assert run_json("report", *runs, "--expect-nodes", "n1").summary["run_again"] == ["n1"]


def test_slurms_name_for_a_host_is_used(run_json):
    origins = {at: Origin(hosts=(f"h{at}", f"n{at}"), slurm_node=f"n{at}") for at in (1, 2)}
    runs = write_runs(**{f"run{at}": burn(f"n{at}", origin=origin) for at, origin in origins.items()})
    assert run_json("report", *runs, "--expect-nodes", "n[1-2]").code == PASS


def test_a_repeated_node_option_adds_to_the_list(run_json):
    result = run_json("report", *write_runs(b=burn("b")), "--expect-nodes", "a", "--expect-nodes", "b")
    assert result.summary["run_again"] == ["a"]
    commands = run_json("fleet", "--dry-run", "--nodes", "a", "--nodes", "b").summary["commands"]
    assert ["--nodelist=a" in commands[1], "--nodelist=b" in commands[3]] == [True, True]


@pytest.mark.parametrize("name", ["b.tar.gz", "b.zip", "b.jsonl.gz", "lost"])
def test_an_archive_or_a_broken_link_in_a_folder_of_runs_is_listed(run_json, name):
    write_runs(**{"runs/a": burn("a")})
    for beside in ("a.log", "a.tar.gz"):
        Path("runs", beside).write_bytes(b"\x1f\x8b")
    assert run_json("report", "runs").code == PASS
    file = Path("runs", name)
    file.symlink_to("gone") if name == "lost" else file.write_bytes(b"\x1f\x8b")
    assert run_json("report", "runs").rows[0] == (name, "incomplete", "unreadable")


@pytest.mark.parametrize("place", ["rack/b", "rack/row/b", "rack/b.jsonl"])
def test_a_summary_does_not_hide_the_runs_beside_it(run_json, place):
    write_runs(**{"all/a": burn("a"), "all/rack/row/b": burn("b", memory_fault("b"))})
    Path("all/rack/row/b", "journal.jsonl" * place.endswith("l")).rename(f"all/{place}")
    Path("all/rack/loop").symlink_to("..")
    assert run_json("report", f"all/{place}", "--strict", "--out", "all/rack").code == HARDWARE
    for paths in (["all"], ["all/a", "all/rack/report.json"]):
        assert run_json("report", *paths).summary["pull"] == ["b"]


def test_a_fleet_within_a_fleets_folder_counts(run_json):
    write_fleet("out", a=burn("a"))
    Path("out/results.zip").touch()
    assert run_json("report", "out").code == PASS
    write_fleet("out/again", b=burn("b", memory_fault("b")))
    assert [run_json("report", folder).code for folder in ("out/again", "out")] == [HARDWARE, HARDWARE]


@pytest.mark.parametrize("copy", [shutil.copytree, lambda old, new: Path(new).symlink_to(Path(old).name)])
def test_a_copy_of_another_nodes_folder_does_not_remove_a_node_from_the_summary(run_json, copy):
    write_fleet("out", a=burn("a", memory_fault("a")), b=None)
    shutil.rmtree("out/b")
    copy("out/a", "out/b")
    assert [row[:2] for row in run_json("report", "out").rows] == [("a", "hardware"), ("b", "incomplete")]


@pytest.mark.parametrize("faults", [[], [memory_fault("b")]])
def test_a_burn_that_ran_on_another_node_of_the_fleet_counts_for_that_node(run_json, faults):
    write_fleet("out", a=burn("b", *faults, host="b.example", at=5), b=burn("b"), c=burn("c", host="pod"))
    result = run_json("report", "out")
    assert (result.summary["run_again"], result.summary["pull"]) == (["a"], ["b"] * len(faults))
    assert "ran on b" in result.reasons("a")
    assert "c: The run's host name was pod." in result.text


@pytest.mark.parametrize(
    ("host", "at", "code"), [("b", 9, PASS), ("login", 9, INCOMPLETE), ("b", -9, INCOMPLETE)]
)
def test_a_later_burn_can_be_written_to_a_drained_nodes_folder(run_json, host, at, code):
    write_fleet("out", a=burn("a"), b=None)
    write_runs(**{"out/b": burn("b", host=host, at=at)})
    assert run_json("report", "out").code == code


def test_a_strict_fleet_stays_strict_when_it_is_summarised_again(run_json):
    write_fleet("out", strict=True, a=burn("a"), b=burn("b"), c=burn("c", driver="2"))
    result = run_json("report", "out")
    assert (result.code, result.summary["strict"], result.summary["investigate"]) == (
        INCONCLUSIVE,
        True,
        ["c"],
    )
    record = json.loads(Path("out/fleet.json").read_bytes())
    del record["strict"]
    Path("out/fleet.json").write_text(json.dumps(record))
    assert run_json("report", "out").code == PASS
