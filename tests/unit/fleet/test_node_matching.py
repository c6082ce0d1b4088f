"""Ways in which a node could drop out of a summary, or answer for another."""

import json
import shutil
from pathlib import Path

import pytest

from stressgpu.fleet import job_records
from stressgpu.model.fleet_jobs import FleetRecord, Job
from stressgpu.model.run_origin import Origin
from tests.support.cli_runner import HARDWARE, INCOMPLETE, INCONCLUSIVE, PASS
from tests.support.fleet_builders import bad_memory, burn, put, summed  # noqa: F401
from tests.support.run_folders import START, command  # noqa: F401

# ruff: noqa: F811 (a fixture is named as a parameter)


def fleet(folder, strict=False, **runs):
    """A node with no run was drained."""
    record = FleetRecord(
        format=1, simulated=False, started=START, job_name="j", nodes=list(runs), strict=strict
    )
    job_records.create(Path(folder), record)
    for node, lines in runs.items():
        state = "exited" if lines else "drained"
        job_records.keep(Path(folder), Job(node=node, simulated=False, planned=START, state=state))
        if lines:
            put(**{f"{folder}/{node}": lines})


@pytest.mark.parametrize("expected", [[], ["--expect-nodes", "n[1-3]"]])
@pytest.mark.parametrize("first", [("n1",), ("n1", "login")])
def test_the_hostname_that_srun_hands_on_names_no_node(summed, expected, first):
    runs = put(
        one=burn("n1", origin=Origin(hosts=first)),
        two=burn("n2", bad_memory("n2"), origin=Origin(hosts=("n2", first[-1]))),
        three=burn("n3", origin=Origin(hosts=("c3.example", first[-1], "n3"))),
    )
    got = summed("report", *runs, *expected)
    assert [row[:2] for row in got.rows] == [("n2", "hardware"), ("n1", "pass"), ("n3", "pass")]


@pytest.mark.parametrize("others", [["n2"], ["n2", "n3"]])
def test_the_first_node_of_an_srun_is_missed_though_the_others_carry_its_name(summed, others):
    runs = put(**{name: burn(name, origin=Origin(hosts=(name, "n1"))) for name in others})
    assert summed("report", *runs, "--expect-nodes", "n1").summary["run_again"] == ["n1"]


def test_slurms_name_for_a_host_is_still_believed(summed):
    origins = {at: Origin(hosts=(f"h{at}", f"n{at}"), slurm_node=f"n{at}") for at in (1, 2)}
    runs = put(**{f"run{at}": burn(f"n{at}", origin=origin) for at, origin in origins.items()})
    assert summed("report", *runs, "--expect-nodes", "n[1-2]").code == PASS


def test_a_repeated_list_of_nodes_adds_to_the_first(summed):
    got = summed("report", *put(b=burn("b")), "--expect-nodes", "a", "--expect-nodes", "b")
    assert got.summary["run_again"] == ["a"]
    commands = summed("fleet", "--dry-run", "--nodes", "a", "--nodes", "b").summary["commands"]
    assert ["--nodelist=a" in commands[1], "--nodelist=b" in commands[3]] == [True, True]


@pytest.mark.parametrize("name", ["b.tar.gz", "b.zip", "b.jsonl.gz", "lost"])
def test_a_packed_run_or_a_dead_link_in_a_folder_of_runs_is_listed(summed, name):
    put(**{"runs/a": burn("a")})
    for beside in ("a.log", "a.tar.gz"):
        Path("runs", beside).write_bytes(b"\x1f\x8b")
    assert summed("report", "runs").code == PASS
    file = Path("runs", name)
    file.symlink_to("gone") if name == "lost" else file.write_bytes(b"\x1f\x8b")
    assert summed("report", "runs").rows[0] == (name, "incomplete", "unreadable")


@pytest.mark.parametrize("place", ["rack/b", "rack/row/b", "rack/b.jsonl"])
def test_a_summary_does_not_hide_the_runs_beside_it(summed, place):
    put(**{"all/a": burn("a"), "all/rack/row/b": burn("b", bad_memory("b"))})
    Path("all/rack/row/b", "journal.jsonl" * place.endswith("l")).rename(f"all/{place}")
    Path("all/rack/loop").symlink_to("..")
    assert summed("report", f"all/{place}", "--strict", "--out", "all/rack").code == HARDWARE
    for paths in (["all"], ["all/a", "all/rack/report.json"]):
        assert summed("report", *paths).summary["pull"] == ["b"]


def test_a_fleet_within_a_fleets_folder_counts(summed):
    fleet("out", a=burn("a"))
    Path("out/results.zip").touch()
    assert summed("report", "out").code == PASS
    fleet("out/again", b=burn("b", bad_memory("b")))
    assert [summed("report", folder).code for folder in ("out/again", "out")] == [HARDWARE, HARDWARE]


@pytest.mark.parametrize("copy", [shutil.copytree, lambda old, new: Path(new).symlink_to(Path(old).name)])
def test_another_nodes_folder_does_not_take_a_node_off_a_fleets_list(summed, copy):
    fleet("out", a=burn("a", bad_memory("a")), b=None)
    shutil.rmtree("out/b")
    copy("out/a", "out/b")
    assert [row[:2] for row in summed("report", "out").rows] == [("a", "hardware"), ("b", "incomplete")]


@pytest.mark.parametrize("faults", [[], [bad_memory("b")]])
def test_a_burn_that_ran_on_another_of_the_fleets_nodes_answers_for_that_one(summed, faults):
    fleet("out", a=burn("b", *faults, host="b.example", at=5), b=burn("b"), c=burn("c", host="pod"))
    got = summed("report", "out")
    assert (got.summary["run_again"], got.summary["pull"]) == (["a"], ["b"] * len(faults))
    assert "ran on b" in got.why("a")
    assert "c: It ran on a host called pod." in got.text


@pytest.mark.parametrize(
    ("host", "at", "code"), [("b", 9, PASS), ("login", 9, INCOMPLETE), ("b", -9, INCOMPLETE)]
)
def test_a_drained_node_can_be_burnt_later_into_its_own_folder(summed, host, at, code):
    fleet("out", a=burn("a"), b=None)
    put(**{"out/b": burn("b", host=host, at=at)})
    assert summed("report", "out").code == code


def test_a_strict_fleet_stays_strict_when_it_is_gathered_again(summed):
    fleet("out", strict=True, a=burn("a"), b=burn("b"), c=burn("c", driver="2"))
    got = summed("report", "out")
    assert (got.code, got.summary["strict"], got.summary["investigate"]) == (INCONCLUSIVE, True, ["c"])
    record = json.loads(Path("out/fleet.json").read_bytes())
    del record["strict"]
    Path("out/fleet.json").write_text(json.dumps(record))
    assert summed("report", "out").code == PASS
