"""`explain` whole: on real reports and logs, however they are saved, and from the command line."""

import functools
import gzip
import io
import json
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stressgpu.cli import main
from stressgpu.model.causes import SIDES
from stressgpu.model.errors import UsageError
from stressgpu.model.report import GENERAL_EVIDENCE
from stressgpu.report.files import as_json
from tests.support.explain_runner import REPORTS, answer, causes, explained, facts_in, shown
from tests.support.paths import SAMPLES

pytestmark = pytest.mark.slow

LOGS = SAMPLES / "logs"
SMALL_LOGS = ("create-failed.log", "conv-failed.log", "nvidia-smi.txt", "torch-create-failed.txt")
TEXTS = {
    path.name: path.read_text()
    for path in (*(SAMPLES / "reports").glob("*.txt"), *(LOGS / name for name in SMALL_LOGS))
}
HARMLESS = "71-torch-harmless-warning.txt"
KNOWN_MISSES = {
    "104-torch-attention-head-size.txt": "A bad installation of cuDNN also leaves a graph with no plan.",
    "113-tf-nix-package.txt": "The text has only a warning, which working programs print too.",
    "132-batchnorm-eval.txt": "NOT_SUPPORTED has other causes too, whatever the batch size is.",
    "133-lc0-release-candidate.txt": "Faulty hardware also causes illegal accesses.",
    "144-vllm-llama2-h20.txt": "The text does not show which library crashed.",
}
FAILURES = [sample for sample in REPORTS if sample["file"] != HARMLESS]


@functools.cache
def clean(name):
    return explained(TEXTS[name])


def fair(sample):
    return {sample["cause"], *sample["also_fair"]}


def of_evidence(evidence):
    return [sample for sample in FAILURES if sample["evidence"] == evidence]


@pytest.mark.parametrize("sample", of_evidence("decisive"), ids=lambda sample: sample["file"])
def test_a_decisive_report_is_right_first(sample):
    assert causes(clean(sample["file"]))[0] == sample["cause"]


@pytest.mark.parametrize("sample", of_evidence("decisive"), ids=lambda sample: sample["file"])
def test_a_decisive_report_gets_the_right_verdict(sample, request):
    if reason := KNOWN_MISSES.get(sample["file"]):
        request.applymarker(pytest.mark.xfail(reason=reason, strict=True))
    assert clean(sample["file"]).verdict == SIDES[sample["cause"]]


def test_nine_suggestive_reports_in_ten_are_right_within_three():
    right = [fair(each) & set(causes(clean(each["file"]))[:3]) for each in of_evidence("suggestive")]
    assert sum(map(bool, right)) >= 0.9 * len(right) > 0


@pytest.mark.parametrize("sample", FAILURES, ids=lambda sample: sample["file"])
def test_nothing_wrong_is_likely_or_certain_and_no_wrong_side_is_named(sample):
    report = clean(sample["file"])
    allowed = set() if sample["evidence"] == "none" else fair(sample)
    assert {finding.cause for finding in report.findings if finding.confidence != "possible"} <= allowed
    sides = {finding.side for finding in report.findings if finding.cause in allowed}
    assert report.verdict in {"inconclusive", *sides}


@pytest.mark.parametrize("sample", of_evidence("none"), ids=lambda sample: sample["file"])
def test_a_text_that_cannot_tell_says_so_and_gives_the_command_that_would(sample):
    last = clean(sample["file"]).findings[-1]
    assert (last.cause, "does not show the cause" in last.evidence[0]) == ("unexplained", True)
    assert "`stressgpu doctor`" in last.next_step


# For each report that says what advice was needed, the words that give it.
NEEDED = {
    "46": ["cuDNN 9.5 or newer", "NVTE_FUSED_ATTN=0"],
    "47": ["`torch.backends.cuda.enable_cudnn_sdp(False)`"],
    "52": ["NVRTC 12.8 or newer"],
    "54": ["restart it", "systemd", "cgroup's device rules"],
    "55": ["update Docker Desktop", "Container Toolkit"],
    "58": ["have the card replaced", "drain the node"],
    "60": ["Install a newer driver"],
    "63": ["Check NVLink, starting at the GPU at 0000:dc:00, which had Xid 149"],
    "65": ["whether cuDNN's algorithm is wrong", "`stressgpu repro error.txt`"],
    "68": ["compute type", "to fp32"],
    "69": ["--gpus 0,1`, which tests GPU 1 beside GPU 0"],
    "70": ["`stressgpu burn --workloads pcie`"],
    "72": ["`stressgpu watch --check --`"],
    "73": ["build of PyTorch for CUDA 11.1 or later"],
    "100": ["cuDNN that your ONNX Runtime was built for", "its folder to PATH"],
    "101": ["--shm-size"],
    "102": ["--ipc=host"],
    "103": ["check the GPU's slot"],
    "104": ["Upgrade cuDNN, or the framework", "enable_cudnn_sdp(False)"],
    "105": ["build of TensorFlow for CUDA 12.8 or later"],
    "106": ["select its own GPU"],
    "107": ["Upgrade the driver", "older CUDA"],
    "108": ["drain the node", "Have the card replaced"],
    "109": ["Build gpu-burn again", "COMPUTE"],
    "110": ["Split the batch", "newer framework"],
    "111": ["lower the power limit"],
    "112": ["default clocks"],
    "113": ["XLA_FLAGS=--xla_gpu_cuda_data_dir"],
    "114": ["needs all of them", "its folder to PATH"],
    "115": ["XLA_PYTHON_CLIENT_PREALLOCATE=false"],
    "116": ["an older driver"],
    "117": ["Above 4G Decoding and Resizable BAR"],
    "118": ["smaller batch", "arena_extend_strategy"],
    "119": ["enable_cudnn_sdp(False)"],
    "120": ["tests GPU 5 and all other GPUs"],
    "130": ["the version that the framework asks for"],
    "131": ["update the BIOS", "--workloads host"],
    "132": ["Split the batch"],
    "136": ["its folder to LD_LIBRARY_PATH"],
    "137": ["ECC", "Have the card replaced"],
    "139": ["Keep only the version", "LD_LIBRARY_PATH"],
    "140": ["fp16 in place of int8"],
    "142": ["Reboot"],
    "143": ["Watch `nvidia-smi`"],
    "144": ["Upgrade cuBLAS", "12.4.5.8"],
    "145": ["nvidia-fabricmanager", "reboot"],
    "146": ["its folder to PATH"],
    "147": ["cooling"],
    "148": ["padded only at the end"],
    "149": ["older build of PyTorch"],
    "156": ["enable_cudnn_sdp(False)"],
    "159": ["enable_cudnn_sdp(False)"],
}
# The first step of these reports does not give the advice that was needed.
WITHOUT_ADVICE = {"133", "134", "135", "138", "141", "150", "151", "152", "153", "154", "155", "157", "158"}
WITH_ADVICE = [
    sample["file"]
    for sample in FAILURES
    if "needed" in sample and sample["file"].partition("-")[0] not in WITHOUT_ADVICE
]


@pytest.mark.parametrize("name", WITH_ADVICE)
def test_the_first_next_step_gives_what_was_needed(name):
    step = clean(name).findings[0].next_step
    assert [words for words in NEEDED[name.partition("-")[0]] if words not in step] == []


def test_a_harmless_warning_is_called_harmless_and_is_no_pass():
    report = clean(HARMLESS)
    assert (answer(report), report.warnings) == (("incomplete", []), [])
    assert '"Plan failed with a cudnnException" is harmless' in report.shortfalls[0].message


def test_a_log_gives_the_failing_call_and_the_cuda_error_beneath():
    report = clean("conv-failed.log")
    assert (report.verdict, causes(report)[0], report.cudnn.version) == (
        "software",
        "arch-unsupported",
        "9.19.0",
    )
    assert [(fault.call, fault.status, fault.cuda_error) for fault in report.faults] == [
        ("cudnnConvolutionForward", "CUDNN_STATUS_EXECUTION_FAILED", "cudaErrorNoKernelImageForDevice")
    ]
    assert shown(report)["GPU"] == "NVIDIA H200 (compute capability 9.0)"


@pytest.mark.parametrize(
    ("name", "target"), [("create-failed.log", "error.txt"), ("torch-create-failed.txt", "relaunch")]
)
def test_a_failure_for_want_of_memory_that_never_says_so(name, target):
    report = clean(name)
    assert (report.verdict, causes(report)[0]) == ("inconclusive", "gpu-memory-exhausted")
    assert f"`stressgpu repro {target} --under memory-held`" in report.findings[0].next_step


@pytest.mark.parametrize("name", ["conv3d-large.log", "torch-conv.log.gz", "torch-lstm.log.gz"])
def test_a_log_with_no_failure_is_no_pass_and_its_refusals_are_no_faults(name):
    report = explained((LOGS / name).read_bytes())
    assert (report.verdict, report.host.verdict, report.findings, report.faults) == (
        "incomplete", "incomplete", [], [],
    )  # fmt: skip
    assert "stressgpu repro error.txt" in report.shortfalls[0].next_step
    assert ["32-bit" in warning.message for warning in report.warnings] == [True] * ("large" in name)


def test_nvidia_smi_alone_gives_facts_and_no_finding():
    report = clean("nvidia-smi.txt")
    assert (report.verdict, report.findings, report.warnings) == ("incomplete", [], [])
    assert shown(report) == {
        "GPU": "H200 (compute capability 9.0)",
        "free memory": "140.4 GiB of 140.4 GiB",
        "temperature": "40 C",
        "driver": "580.178.04",
        "driver's CUDA": "13.0",
    }


def each_line(form):
    return lambda text: "".join(form.format(line) + "\n" for line in text.splitlines())


def in_a_notebook(indent):
    def dress(text):
        traceback = [f"\x1b[0;31m{line}\x1b[0m" for line in text.splitlines()]
        outputs = [{"output_type": "error", "traceback": traceback}]
        return json.dumps(
            {"cells": [{"cell_type": "code", "outputs": outputs}], "nbformat": 4}, indent=indent
        )

    return dress


def interleaved(text):
    lines = text.splitlines()
    pairs = zip([*lines, "", ""], ["", "", *lines], strict=True)
    return "".join(f"[rank0]: {first}\n[rank1]: {second}\n" for first, second in pairs)


DRESSES = {
    "colours": each_line("\x1b[31m{}\x1b[0m"),
    "times": each_line("2026-01-02T03:04:05.678Z {}"),
    "ranks": each_line("[rank3]: {}"),
    "unknown-prefix": each_line("<job 7> {}"),
    "boxed": each_line("\u2502 {} \u2502"),
    "quoted": lambda text: "Hello, I get this:\n\n" + each_line("> {}")(f"```\n{text}\n```") + "\nThanks!\n",
    "squeezed": lambda text: " ".join(text.split()),
    "escaped": lambda text: json.dumps({"stderr": text}),
    "notebook": in_a_notebook(1),
    "compact-notebook": in_a_notebook(None),
    "interleaved": interleaved,
    "twice": lambda text: f"{text}\n{text}",
}
SAVINGS = (
    str.encode,
    lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    lambda text: gzip.compress(text.encode()),
)


@pytest.mark.parametrize("dress", DRESSES)
@settings(max_examples=12)
@given(name=st.sampled_from(sorted(TEXTS)), save=st.sampled_from(SAVINGS))
def test_any_saved_form_of_a_text_gives_the_same_answer(dress, name, save):
    report = explained(save(DRESSES[dress](TEXTS[name])))
    assert answer(report) == answer(clean(name))
    assert [(each.call, each.status) for each in report.faults] == [
        (each.call, each.status) for each in clean(name).faults
    ]


@given(st.data())
def test_a_log_cut_anywhere_after_its_error_gives_the_same_answer(data):
    text = TEXTS["conv-failed.log"]
    start = data.draw(st.integers(0, text.index("E! CuDNN")))
    end = data.draw(st.integers(text.index(" at: true"), len(text)))
    assert answer(explained(text[start:end]))[1][0] == ("arch-unsupported", "likely")


WORDS = sorted({word for text in TEXTS.values() for word in text.split()})
SCRAPS = st.lists(st.sampled_from(WORDS) | st.text(max_size=4), max_size=40).map(" ".join).map(str.encode)
SPLICED = st.builds(
    lambda text, at, junk: text.encode()[:at] + junk + text.encode()[at:],
    st.sampled_from(sorted(TEXTS.values())),
    st.integers(0, 1000),
    st.binary(max_size=8),
)


@settings(max_examples=150)
@given(st.binary() | SCRAPS | SPLICED)
def test_any_bytes_give_a_report_that_is_no_pass_or_one_clear_refusal(data):
    try:
        report = explained(data)
    except UsageError as refusal:
        assert str(refusal).startswith("standard input ")
    else:
        assert json.loads(as_json(report))["verdict"] != "pass"


def test_escapes_in_a_notebook_are_read_and_half_a_letter_does_no_harm():
    report = explained(json.dumps(["NVRM: Xid (PCI:0000:02:00): 79, \ud83d", "It reaches 94 \xb0C."]))
    assert (causes(report)[:2], b"94 C" in as_json(report)) == (["gpu-lost", "thermal"], True)


def test_a_failure_in_the_middle_of_a_long_log_is_found_and_the_facts_stay_small():
    steps = "".join(
        f"step {step} cuda memory {step % 977} MiB\nepoch {step} on GPU 0\n" for step in range(6000)
    )
    facts = facts_in(f"{steps}RuntimeError: CUDA error: misaligned address\n{steps}")
    assert [failure.cuda_error for failure in facts.failures] == ["cudaErrorMisalignedAddress"]
    assert (len(repr(facts)) < 1000, facts.abridged) == (True, False)


def test_it_says_when_messages_were_skipped(monkeypatch):
    for limit in ("_START", "_FIRST_OF_INTEREST", "_LAST_OF_INTEREST"):
        monkeypatch.setattr(f"stressgpu.explainer.reading.relevant_text.{limit}", 200)
    noise = "".join(f"error in {'x' * length}\n" for length in range(150))
    report = explained(noise + TEXTS["23-torch-web-service.txt"])
    assert (causes(report), "were skipped" in report.warnings[0].message) == (["fork-after-init"], True)


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    def run(*arguments, stdin=b""):
        monkeypatch.setattr(sys, "argv", ["stressgpu", *map(str, arguments)])
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin)))
        with pytest.raises(SystemExit) as ended:
            main()
        return ended.value.code, *capsys.readouterr()

    monkeypatch.chdir(tmp_path)
    return run


def test_standard_input_is_explained_with_exit_code_0_and_no_folder(command, tmp_path):
    code, out, _ = command("explain", "-", stdin=TEXTS["12-dmesg-new-card.txt"].encode())
    assert (code, list(tmp_path.iterdir())) == (0, [])
    assert all(
        words in out
        for words in ("TITAN V", "DIAGNOSIS (hardware)", "1. A GPU that stopped", "(`thermal`, hardware")
    )


def test_the_journal_rebuilds_the_report_and_the_file_is_named_for_the_shell(command, tmp_path):
    (tmp_path / "my log").write_text(TEXTS["create-failed.log"])
    code, out, _ = command("explain", "my log", "--json", "--out", "run")
    report = json.loads(out)
    assert (code, "`stressgpu repro './my log' --under" in report["findings"][0]["next_step"]) == (0, True)
    (tmp_path / "run/report.json").unlink()
    rebuilt = json.loads(command("report", "run", "--json")[1])
    assert [rebuilt[key] for key in ("verdict", "findings", "facts")] == [
        report[key] for key in ("verdict", "findings", "facts")
    ]


@pytest.mark.parametrize(
    ("content", "cause"), [(None, "does not exist"), (b"\n", "empty"), (bytes(range(256)), "not text")]
)
def test_a_file_that_cannot_be_read_gets_one_line(command, tmp_path, content, cause):
    if content is not None:
        (tmp_path / "log").write_bytes(content)
    code, out, error = command("explain", "log", "--out", "run")
    assert (code, out, error.count("\n"), cause in error) == (2, "", 1, True)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("argument", "words"), [("CUDA error\n" * 40, "`stressgpu explain -`"), ("9" * 400, "name too long")]
)
def test_an_argument_that_cannot_name_a_file_gets_one_line(command, argument, words):
    code, _, error = command("explain", argument)
    assert (code, error.count("\n"), words in error) == (2, 1, True)


def test_every_finding_has_evidence_in_the_json_and_the_general_sentence_is_not_printed(command):
    report = clean("conv-failed.log")
    assert all(finding.evidence for finding in report.findings)
    assert [GENERAL_EVIDENCE] in [finding.evidence for finding in report.findings]
    printed = " ".join(str(command("explain", LOGS / "conv-failed.log")).split())
    assert "arch-unsupported" in printed and GENERAL_EVIDENCE not in printed
