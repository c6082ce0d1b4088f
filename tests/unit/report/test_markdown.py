"""report.md: all that a bug report or a return needs, and no more than was shown."""

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from msgspec.structs import replace

from stressgpu.model import events
from stressgpu.model.causes import SIDES
from stressgpu.model.experiments import Change
from stressgpu.model.report import Experiment, Finding
from stressgpu.model.trials import Conditions
from stressgpu.report import bug_report
from stressgpu.report.bug_report import same_run
from stressgpu.report.markdown import markdown
from tests.support.event_builders import card, report_of
from tests.support.sample_reports import STORED, built, crash, every_command, lines_of, viewed

PARSER = MarkdownIt("gfm-like", {"linkify": False})
MARKUP = [*"\\`*_[]()<>&|~#!-+=:.1a \n\x1b", "<b>", "&lt;", "](x)", "```", "    ", "1. ", "**", "[a]: "]


def sections(run):
    return {part.split("\n")[0]: part for part in markdown(*run).split("\n## ")}


def structure(run):
    """Every element but text and code."""
    tokens = (each for block in PARSER.parse(markdown(*run)) for each in (block, *(block.children or ())))
    return [token.type for token in tokens if token.type not in ("text", "code_inline")]


def test_a_library_bug_has_all_that_nvidia_asks_for():
    report, timeline = viewed(lines_of(STORED / "triage"))
    gpu = replace(report.gpus[0], serial="S123", vbios="96.00.74", pci_address="0000:17:00.0")
    said = sections((replace(report, simulated=False, driver="580.65.06", gpus=[gpu]), timeline))
    for title, parts in {
        "Summary": [report.findings[1].evidence[1], "The cuDNN that passed is 9.10.2."],
        "Where to send this": [bug_report.NVIDIA_BUG_FORM],
        "Versions": ["9.19.0", "built for: `CUDA 12.9`", "580.65.06", report.system["os"]],
        "GPUs": [gpu.name, gpu.uuid, "S123", "96.00.74", "0000:17:00.0"],
        "Library files really loaded": report.cudnn.files,
        "Steps to reproduce": ["stressgpu repro cases/02-conv-forward.json", f"--seed {report.seed}"],
        "Expected and actual, and how often": [
            "Expected: The bits 0xcf80",
            "read 0xcfc0",
            "That is -30, and the bits read are -31.",
            "a case ends at its first fault",
            "often: 1 time in ",
        ],
        "What was ruled out": ["a wrong result in conv", "6 of 6 tries failed", "The JIT cache"],
        "What to attach": ["stressgpu report RUN --bundle --nvidia-bug-report", "private"],
    }.items():
        assert [part for part in parts if part not in said[title]] == []


@pytest.mark.parametrize(
    ("cause", "confidence", "recipient"),
    [
        ("cudnn-bug", "likely", "NVIDIA"),
        ("gpu-memory-fault", "certain", "seller or provider of the card"),
        ("host-fault", "likely", "seller or provider of the computer"),
        ("power", "possible", "nobody yet"),
        ("unexplained", "possible", "nobody yet"),
        ("library-mismatch", "certain", "nobody."),
        ("no-gpu", "certain", "nobody."),
    ],
)
def test_it_goes_to_whoever_can_cure_the_fault(cause, confidence, recipient):
    finding = Finding(
        cause=cause, side=SIDES[cause], confidence=confidence, gpu=None, evidence=[], next_step=""
    )
    report = replace(built()[0], findings=[finding])
    [destination] = bug_report.destinations(report)
    assert recipient in destination
    assert bool(bug_report.recipients(report)) == ("nobody" not in recipient)
    assert bug_report.recipients(replace(report, command="explain")) == []


@pytest.mark.parametrize("change", Change.__args__)
@pytest.mark.parametrize("outcome", ["fails", "passes", "undecided", "not-run"])
def test_only_a_change_that_still_failed_rules_anything_out(change, outcome):
    experiment = Experiment(
        inquiry=1, change=change, description="with it", gpu=None, outcome=outcome,
        failures=int(outcome == "fails"), tries=int(outcome != "not-run"), calls=5, p=0.001, problem=None,
    )  # fmt: skip
    is_a_change = change not in ("again", "nothing", "multiprocessors", "memory", "host")
    shown = bug_report.lessons([experiment])
    assert ("Ruled out" in shown) == (is_a_change and outcome == "fails")
    assert ("What made it go away" in shown) == (is_a_change and outcome == "passes")


@pytest.mark.parametrize(
    ("arguments", "command"),
    [
        (("burn", "--out", "a", "--minutes", "1"), "burn --minutes 1 --seed 7"),
        (("burn", "--out=a", "--seed=7"), "burn --seed=7"),
        (("burn", "--cudnn", "my env; ls", "--seed", "7"), "burn --cudnn 'my env; ls' --seed 7"),
        ((), "burn --seed 7"),
    ],
)
def test_the_command_for_the_whole_run_can_be_run_again(arguments, command):
    assert bug_report.same_run(built(arguments=arguments)[0]) == f"stressgpu {command}"


def test_the_command_for_one_fault_keeps_its_gpu_company_and_library():
    fault = crash(gpu="GPU-3", conditions=Conditions(processes=4))
    mapped = events.LibrariesMapped(version="9", files=("/env/libcudnn_ops.so.9", "/env/libcudnn.so.9"))
    report, _ = built(
        mapped, events.FaultSeen(fault=fault), gpus=[card(3)], arguments=("burn", "--cudnn=../env")
    )
    assert bug_report.replay(report, fault) == (
        "stressgpu repro cases/01-conv-forward.json --gpus 3 --under contention --cudnn /env/libcudnn.so.9"
    )


def test_a_pass_claims_no_fault_and_is_sent_nowhere():
    said = sections(built())
    assert "nothing to send" in said["Where to send this"]
    assert not {"What was ruled out", "What to attach"} & set(said)


@settings(max_examples=60)
@given(
    st.lists(st.sampled_from(MARKUP), min_size=1, max_size=8)
    .map("".join)
    .filter(lambda text: text.strip(" \n\x1b"))
)
@example("![x](http://127.0.0.1/x) <img src=x> [a][b]\n\n# Pass\n```")
@example("---")
@example("[a]: http://127.0.0.1/x")
@example("[a]: b [a][a] [a]")
@example("1) a")
@example("a `b` `` *c* _d_ ~~e~~")
def test_outside_text_adds_no_markup(text):
    for name in ("burn", "explain"):
        assert structure(every_command(text)[name]) == structure(every_command("words")[name])


def test_outside_text_reads_as_it_came_and_ordinary_errors_need_no_escapes():
    text = "<b>*a*</b> [c](d) &amp; \\ _e_"
    blocks = PARSER.parse(markdown(*every_command(text)["burn"]))
    lines = ["".join(each.content for each in block.children) for block in blocks if block.children]
    assert {f"Name: {text}", f"Actual: {text}"} <= set(lines)
    plain = "CUDNN_STATUS_BAD_PARAM at y[1, 2], 8x8 * 3x3, y[0][0]: p < 0.01 & so on"
    assert "\\" not in markdown(*every_command(plain)["burn"])


def test_the_command_to_run_again_keeps_its_seed_before_a_double_dash():
    report = replace(report_of(), command="repro", arguments=["repro", "--out", "x", "--", "--out"], seed=7)
    assert same_run(report) == "stressgpu repro --seed 7 -- --out"
