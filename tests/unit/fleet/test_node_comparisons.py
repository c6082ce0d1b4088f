"""What a summary learns by comparing nodes, and how its files show that."""

import re
from html import unescape
from pathlib import Path
from urllib.parse import unquote
from xml.etree import ElementTree

import pytest

from stressgpu.model import events
from stressgpu.model.machine import GIB
from tests.support.cli_runner import INCONCLUSIVE, PASS
from tests.support.fleet_builders import bad_memory, burn, crashed, put, summed  # noqa: F401
from tests.support.run_folders import command  # noqa: F401

# ruff: noqa: F811 (a fixture is named as a parameter)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"count": 1}, "GPU count: 1, where 2 of 3 nodes with Test GPU have 2."),
        ({"driver": "2"}, "Driver: 2, where 2 of 3 nodes have 1."),
        ({"seconds": 6}, "Planned time: 0.1 min, where 2 of 3 nodes have 1 min."),
        ({"planned": ("gemm",)}, "Workloads: gemm,host, where 2 of 3 nodes have conv,host."),
        ({"cards": {"vbios": "B"}}, "VBIOS: B, where 4 of 6 GPUs of its model have A."),
        (
            {"cards": {"power_limit_watts": 250}},
            "Power limit: 250 W, where 4 of 6 GPUs of its model have 300 W.",
        ),
        (
            {"cards": {"total_bytes": GIB}},
            "Memory: 1,024 MiB, where 4 of 6 GPUs of its model have 102,400 MiB.",
        ),
        ({"cards": {"name": "Other"}}, "GPU model: 2 of Other, which no other node has."),
    ],
)
def test_a_node_unlike_the_majority_is_flagged_and_with_strict_does_not_pass(summed, change, message):
    usual = {"cards": {"vbios": "A"}}
    runs = put(a=burn("a", **usual), b=burn("b", **usual), c=burn("c", **change))
    got = summed("report", *runs)
    assert (got.code, got.rows[0][0], set(got.warnings("differs"))) == (PASS, "c", {("c", message)})
    assert message in got.text and "Passed with warnings: c\n" in got.text
    strict = summed("report", *runs, "--strict")
    assert (strict.code, strict.summary["investigate"]) == (INCONCLUSIVE, ["c"])


def test_with_no_majority_each_side_is_flagged_and_a_rerun_gives_no_second_vote(summed):
    got = summed("report", *put(a=burn("a"), again=burn("a", at=5), b=burn("b", driver="2")))
    assert got.warnings("differs") == [
        ("a", "Driver: 1, and the 2 nodes have no majority."),
        ("b", "Driver: 2, and the 2 nodes have no majority."),
    ]


def test_each_gpu_is_held_against_its_own_model(summed):
    small = {"count": 1, "cards": {"name": "Small", "power_limit_watts": 70, "total_bytes": GIB}}
    runs = put(a=burn("a", tflops=(100, 91)), b=burn("b", tflops=(100, 101)), c=burn("c", tflops=(80, 102)))
    runs += put(d=burn("d", tflops=(10,), **small), e=burn("e", tflops=(20,), **small))
    got = summed("report", *runs, "--out", "out")
    assert got.warnings("differs") == []
    assert got.warnings("outlier") == [("c", "Convolution: 80 TFLOP/s, 20% below its model's median of 100.")]
    assert [gpu["readings"]["conv_tflops"]["median"] for gpu in got.summary["gpus"]] == [100] * 6 + [15] * 2
    page = Path("out/report.html").read_text()
    ((x, y, title),) = re.findall(r'<circle cx="([\d.]+)%" cy="([\d.]+)%".*?<title>(.*?)</title>', page)
    assert (x, title) == ("75.0", "c, GPU 0: 80 TFLOP/s")
    assert re.search(rf'y="{y}%"[^>]*>-20%<', page)


def test_only_a_gpu_that_is_much_hotter_is_an_outlier(summed):
    def heated(node, *degrees):
        return burn(
            node,
            *(
                events.TelemetrySample(gpu=f"GPU-{node}-{at}", celsius=each)
                for at, each in enumerate(degrees)
            ),
        )

    got = summed("report", *put(a=heated("a", 70, 70), b=heated("b", 40, 86), c=heated("c", 70, 84)))
    assert got.warnings("outlier") == [
        ("b", "Peak temperature: 86 °C, 16 °C above its model's median of 70.")
    ]


def scopes(got):
    return [
        (each["scope"], each["nodes"], each["peers"], each["spared_with_other_software"])
        for each in got.summary["failures"]
    ]


def test_a_failure_that_all_share_is_said_to_be_shared_and_no_verdict_changes(summed):
    runs = put(a=burn("a", bad_memory("a")), b=burn("b", bad_memory("b")), c=burn("c", driver="2"))
    got = summed("report", *runs, *put(died=burn("d", end=None)))
    assert (scopes(got), got.summary["pull"]) == ([("all", ["a", "b"], 2, 1)], ["a", "b"])
    assert "shared by all 2 nodes" in got.text


def test_a_failure_is_one_nodes_alone_only_if_others_did_the_same_work(summed):
    runs = put(
        a=burn("a", crashed("a")), b=burn("b", planned=("gemm",)), c=burn("c", driver="2"), d=burn("d")
    )
    assert scopes(summed("report", *runs[:3])) == [("no-peers", ["a"], 1, 1)]
    got = summed("report", *runs)
    assert (scopes(got), got.code, got.summary["pull"]) == ([("alone", ["a"], 2, 1)], INCONCLUSIVE, [])
    assert scopes(summed("report", *runs, *put(e=burn("e", crashed("e"))))) == [("some", ["a", "e"], 3, 1)]


def test_junit_fails_every_node_that_did_not_pass_and_skips_none(summed):
    runs = put(a=burn("a"), b=burn("b", bad_memory("b")), c=burn("c", crashed("c")), again=burn("c", at=5))
    summed("report", *runs, "--expect-nodes", "a,d", "--out", "out")
    (suite,) = ElementTree.parse("out/junit.xml").getroot()
    assert [suite.get(key) for key in ("tests", "failures", "errors", "skipped")] == ["5", "2", "1", "0"]
    results = {case.get("name"): (case[0].tag, case[0].get("type")) for case in suite}
    assert results == {
        "b": ("failure", "hardware"),
        "c": ("failure", "inconclusive"),
        "d": ("error", "incomplete"),
        "a": ("system-out", None),
        "c (again)": ("system-out", None),
    }


def test_outside_text_stays_text_and_links_lead_to_the_runs(summed):
    hostile = "<i x=\"'>&amp;]]>{{7*7}}[red]%s\x1b[2J\x00"
    folder = "javascript:a b#%41?\"<'é"
    odd = {"driver": hostile, "cards": {"name": hostile, "vbios": hostile}, "tflops": (1, 9)}
    runs = put(**{folder: burn("a", crashed("a"), host=hostile, **odd)}, b=burn("b", **odd), c=burn("c"))
    for run in runs:
        summed("report", run)
    got = summed("report", *runs, "absent\udcff\x1b", "--out", "out")
    page, shown = Path("out/report.html").read_text(), re.sub("[\x1b\x00]", " ", hostile)
    assert "<i x" not in page and shown in unescape(page) and shown in got.text
    assert not re.search("[\x1b\x00]", page + got.text)
    assert ElementTree.parse("out/junit.xml").find("*/testcase").get("name") == shown
    links = [unquote(link, errors="surrogateescape") for link in re.findall(r'<a href="(\..*?)"', page)]
    assert len(links) == 3 and all(Path("out", link).is_file() for link in links)
