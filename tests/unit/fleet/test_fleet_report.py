"""`report RUN...`: which runs count, for which nodes, and all the ways to a false pass."""

import json
import os
import shutil
from pathlib import Path

import pytest

from stressgpu.fleet import find_runs, fleet_report
from stressgpu.fleet.node_lists import expand, fold
from stressgpu.model import events
from stressgpu.model.errors import UsageError
from tests.support.cli_runner import HARDWARE, INCOMPLETE, INCONCLUSIVE, PASS, WRONG_CALL
from tests.support.fleet_builders import bad_memory, burn, crashed, put, summed  # noqa: F401
from tests.support.run_folders import command, encoded, stored  # noqa: F401

# ruff: noqa: F811 (a fixture is named as a parameter)

DAY = 86400


def test_the_worst_come_first_and_give_the_exit_code(summed):
    put(n10=burn("n10"), n9=burn("n9"), n3=burn("n3", crashed("n3")), n4=burn("n4", bad_memory("n4")))
    put(n5=burn("n5", end=None), n7=burn("n7", end=events.RunEnded(how="interrupted")))
    before = {file: file.read_bytes() for file in Path().glob("n*/*")}
    got = summed("report", *Path().glob("n*"), "--expect-nodes", "n[3-6,9-10]", "--out", "out")
    assert (got.code, got.summary["verdict"], got.summary["simulated"]) == (HARDWARE, "hardware", False)
    assert got.rows == [
        ("n4", "hardware", "finished"),
        ("n3", "inconclusive", "finished"),
        ("n5", "incomplete", "unfinished"),
        ("n6", "incomplete", "missing"),
        ("n7", "incomplete", "interrupted"),
        ("n9", "pass", "finished"),
        ("n10", "pass", "finished"),
    ]
    lists = [got.summary[key] for key in ("pull", "investigate", "run_again")]
    assert lists == [["n4"], ["n3"], ["n5", "n6", "n7"]]
    assert [(each["node"], each["cause"]) for each in got.summary["findings"]] == [
        ("n3", "unexplained"),
        ("n4", "gpu-memory-fault"),
    ]
    assert "Nodes to pull: n4\n" in got.text and "Nodes to run again: n[5-7]\n" in got.text
    assert json.loads(Path("out/report.json").read_bytes()) == got.summary
    assert {file: file.read_bytes() for file in Path().glob("n*/*")} == before


def test_a_folder_of_runs_stands_for_all_that_it_holds_but_earlier_summaries(summed):
    put(**{"stressgpu-runs/a": burn("a"), "stressgpu-runs/b": burn("b")})
    assert summed("report", "stressgpu-runs").code == PASS
    again = summed("report", *Path("stressgpu-runs").iterdir())
    assert (again.code, len(again.rows), len(again.summary["set_aside"])) == (PASS, 2, 1)
    Path("stressgpu-runs/c").mkdir()
    assert summed("report", "stressgpu-runs").rows[0] == ("c", "incomplete", "unreadable")


def test_no_run_at_all_is_no_pass(summed):
    put(a=burn("a"))
    summed("report", "a", "--strict", "--out", "old")
    got = summed("report", "old", "old/report.html", "--out", "new")
    assert (got.code, got.rows) == (INCOMPLETE, [])
    assert 'errors="1"' in Path("new/junit.xml").read_text()
    unmatched = summed("report", "runs/*", "--expect-nodes", "a")
    assert (unmatched.code, len(unmatched.rows)) == (INCOMPLETE, 2)


@pytest.mark.parametrize("journal", [b"", b"\0" * 99, b"notes\n", b'{"event":"run-started","format":2}\n'])
def test_an_unreadable_run_is_listed_even_beside_a_report_that_passes(summed, journal):
    put(a=burn("a"), b=burn("b"))
    assert summed("report", "b").code == PASS
    put(b=journal)
    os.mkfifo("pipe")
    got = summed("report", "a", "b", "absent", "pipe")
    assert got.code == INCOMPLETE
    assert [row[:2] for row in got.rows] == [
        *((name, "incomplete") for name in ("absent", "b", "pipe")),
        ("a", "pass"),
    ]


def test_a_current_report_spares_the_journal_and_gives_the_same_summary(summed, monkeypatch):
    runs = put(a=burn("a", tflops=(5, 6)), b=burn("b", bad_memory("b")))
    from_journals = summed("report", *runs).summary
    for run in runs:
        summed("report", run)
    monkeypatch.setattr(fleet_report, "LoadedJournal", None)
    from_reports = summed("report", *runs).summary
    assert [node.pop("page") for node in from_reports["nodes"]] == ["b/report.html", "a/report.html"]
    assert [node.pop("page") for node in from_journals["nodes"]] == [None, None]
    assert from_reports == from_journals


LATER = events.RunEnded(time=9, how="finished")
STALE = {
    "another run's": (burn("a", bad_memory("a"), seed=1), "hardware"),
    "the journal went on": (burn("a", bad_memory("a"), end=LATER), "hardware"),
    "the journal has no end": (burn("a", end=None), "incomplete"),
    "it was interrupted": (burn("a", end=events.RunEnded(how="interrupted")), "incomplete"),
    "a second run follows": (burn("a") + burn("a", at=5), "incomplete"),
}


@pytest.mark.parametrize("name", STALE)
def test_a_stale_report_is_not_believed_whatever_the_files_times(summed, monkeypatch, name):
    put(a=burn("a"))
    assert summed("report", "a").code == PASS
    put(a=STALE[name][0])
    monkeypatch.setattr(find_runs, "_QUICK_JOURNAL_BYTES", 0)
    got = summed("report", "a", "--expect-nodes", "a")
    assert (got.summary["verdict"], got.summary["nodes"][0]["page"]) == (STALE[name][1], None)


def test_a_short_journal_that_is_newer_than_its_report_is_read(summed):
    put(a=burn("a"))
    summed("report", "a")
    put(a=encoded(burn("a")).replace(b'"worked"', b'"w#rked"', 1))
    os.utime("a/report.json", (0, 0))
    assert "damaged" in summed("report", "a", "--expect-nodes", "a").why("a")


@pytest.mark.parametrize(
    "spoil",
    [
        lambda text: text[: len(text) // 2],
        lambda text: b"",
        lambda text: text.replace(b'"gpu-memory-fault"', b'"a-later-cause"'),
        lambda text: b"[" * 10**5,
        lambda text: text.decode().encode("utf-16"),
        lambda text: text.replace(b'"verdict": "hardware"', b'"verdict": "pass"', 1),
        lambda text: text.replace(b'"verdict": "hardware"', b'"verdict": "pass"'),
    ],
)
def test_a_spoilt_report_gives_way_to_the_journal(summed, spoil):
    put(a=burn("a", bad_memory("a")))
    summed("report", "a")
    (file := Path("a/report.json")).write_bytes(spoil(file.read_bytes()))
    assert summed("report", "a", "--expect-nodes", "a").code == HARDWARE


def test_the_same_run_counts_once_and_its_copy_answers_for_no_other_node(summed):
    put(b=burn("b", simulated=True))
    shutil.copytree("b", "a")
    Path("link").symlink_to("b")
    got = summed("report", "a", "b", "./b", "b/journal.jsonl", "link", "--expect-nodes", "a,b")
    assert got.rows == [("a", "incomplete", "missing"), ("b", "pass", "finished")]
    assert got.summary["set_aside"] == [{"run": "a", "reason": "It is the same run as b."}]


@pytest.mark.parametrize("fault_first", [True, False])
def test_no_other_run_of_a_node_hides_its_fault(summed, fault_first):
    runs = put(bad=burn("a", bad_memory("a"), at=0 if fault_first else 99), good=burn("a", at=50))
    got = summed("report", *runs)
    assert (got.code, got.summary["pull"], sum(got.summary["counts"].values())) == (HARDWARE, ["a"], 1)
    assert ("The latest passed" in got.text) == fault_first


def test_a_run_much_older_than_the_rest_is_flagged(summed):
    runs = put(a=burn("a"), b=burn("b", at=30 * DAY), c=burn("c", at=30.5 * DAY))
    assert summed("report", *runs).warnings("old") == [
        ("a", "Its burn began 30 days before most of the others.")
    ]
    assert summed("report", *runs, "--strict").code == INCONCLUSIVE


@pytest.mark.parametrize("name", ["doctor", "repro", "selftest", "bench"])
def test_only_a_burn_passes_a_node(summed, name):
    runs = put(a=burn("a"), other=burn("b", command=name), b=burn("b", at=5))
    assert summed("report", *runs[:2]).rows[0] == ("b", "incomplete", "not-a-burn")
    with_its_burn = summed("report", *runs)
    assert (with_its_burn.code, len(with_its_burn.summary["set_aside"])) == (PASS, 1)
    put(other=burn("b", bad_memory("b"), command=name))
    assert summed("report", *runs).summary["pull"] == ["b"]


def test_a_text_that_was_explained_convicts_no_node(summed):
    got = summed("report", *put(a=burn("a", simulated=True), text=stored("explain")))
    assert (got.rows[0], got.summary["mixed"]) == (("text", "incomplete", "not-a-burn"), False)


def test_a_burn_of_the_host_alone_does_not_pass_among_burns_of_gpus(summed):
    runs = put(a=burn("a"), b=burn("b", count=0, planned=()), c=burn("c", count=0, planned=()))
    assert summed("report", *runs).summary["run_again"] == ["b", "c"]
    hosts = summed("report", *runs[1:])
    assert hosts.code == PASS and "no GPU was tested" in hosts.text


def test_a_simulated_run_among_real_ones_neither_passes_nor_convicts_nor_is_compared(summed):
    runs = put(
        a=burn("a"), b=burn("b", simulated=True, driver="2"), c=burn("c", bad_memory("c"), simulated=True)
    )
    got = summed("report", *runs, "--out", "out")
    assert (got.code, got.summary["run_again"], got.summary["pull"]) == (INCOMPLETE, ["b", "c"], [])
    assert got.summary["simulated"] and got.summary["mixed"] and not got.summary["warnings"]
    assert {gpu["node"] for gpu in got.summary["gpus"]} == {"a"}
    for text in (got.text, Path("out/report.html").read_text(), Path("out/junit.xml").read_text()):
        assert "SIMULATED run among real ones" in text


def test_a_node_is_known_by_its_host_with_or_without_a_domain_or_else_by_its_folder(summed):
    runs = put(one=burn("a", host="a.example"), two=burn("b"), c=burn("c", host="pod-x7"), d=burn("e"))
    got = summed("report", *runs, "--expect-nodes", "a b.example\r\nc,d,e")
    assert got.summary["run_again"] == ["d"]
    assert [row[0] for row in got.rows] == ["d", "a", "b.example", "c", "e"]
    assert "c: It is named after its folder, and ran on a host called pod-x7." in got.text


@pytest.mark.parametrize("simulated", [False, True])
def test_machines_with_one_host_name_are_told_apart_by_their_folders(summed, simulated):
    runs = put(
        **{name: burn(name, host="localhost", simulated=simulated) for name in ("a", "x/run", "y/run")}
    )
    assert [row[0] for row in summed("report", *runs).rows] == ["a", "x/run", "y/run"]


def test_one_machine_cannot_pass_for_two_nodes(summed):
    runs = put(a=burn("a", host="pod1"), b=burn("a", host="pod2", at=5))
    assert summed("report", *runs).summary["counts"]["pass"] == 1
    got = summed("report", *runs, "--expect-nodes", "a,b")
    assert got.summary["run_again"] == ["a", "b"] and "same GPUs as a" in got.why("b")


@pytest.mark.parametrize("name", ["journal.jsonl", "report.json", "report.html", "junit.xml"])
def test_a_summary_replaces_a_summary_and_nothing_else(summed, command, name):
    runs = put(a=burn("a"), b=burn("b"))
    assert [summed("report", *runs, "--out", "out").code for _ in range(2)] == [PASS, PASS]
    Path("out", name).write_text("mine")
    code, out, err = command("report", *runs, "--out", "out")
    assert (code, out, err.count("\n"), Path("out", name).read_text()) == (WRONG_CALL, "", 1, "mine")


def test_node_lists_keep_their_zeros_and_fold_back():
    names = expand("--nodes", "gpu[098-100,7], r[1-2]n[01-02]\nspare,spare")
    assert names == ["gpu7", "gpu098", "gpu099", "gpu100", "r1n01", "r1n02", "r2n01", "r2n02", "spare"]
    assert sorted(expand("--nodes", fold(names))) == sorted(names)
    assert fold(["a2", "my run 1", "my run 2", "a", "a1"]) == "a[1-2],my run 1,my run 2,a"
    assert fold(["ip-1-2", "ip-2-2", "ip-2-3", "a" + "9" * 150]) == "ip-1-2,ip-2-[2-3],a" + "9" * 150


@pytest.mark.parametrize(
    "text",
    ["", " ,", "a[1-", "a]", "a[]", "a[3-1]", "a[1-99999999999]", "a[1-999]b[1-999]", "../a", "..", "-a",
     "a;b", "a!b", "9[-1]", "@all", "a*", "$(a)", "a%j", "é", "a[1-" + "9" * 5000 + "]"],
    ids=lambda text: text[:20],
)  # fmt: skip
def test_what_is_no_list_of_nodes_is_refused(text):
    with pytest.raises(UsageError, match="--nodes"):
        expand("--nodes", text)
