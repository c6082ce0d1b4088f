"""What a bug report or a return request must say: to whom, the steps, and what the experiments showed."""

import shlex
import struct
from collections.abc import Iterator, Sequence
from pathlib import PurePath

from msgspec.structs import replace

from stressgpu.diagnose.suggested_commands import option, without_out
from stressgpu.diagnose.timeline import in_brief
from stressgpu.model.cases import ListedCase
from stressgpu.model.experiments import PART_TESTS, Change
from stressgpu.model.faults import Fault
from stressgpu.model.report import Experiment, Finding, Report
from stressgpu.report import wording

NVIDIA_BUG_FORM = "https://developer.nvidia.com/nvidia_bug/add"
ATTACHMENTS = (
    "Attach `bundle.zip`, which `stressgpu report RUN --bundle` writes, RUN being this run's folder. "
    "Its copy of this text has names and serial numbers masked, so use that one in public.",
    "NVIDIA and sellers ask for the output of `nvidia-bug-report.sh`, taken soon after the fault. "
    "`stressgpu report RUN --bundle --nvidia-bug-report` puts it beside the bundle. "
    "It is private: it holds host names and system logs, so never post it in public.",
)
_SELLER, _NVIDIA = "the seller", "NVIDIA"
# What the fault cannot need, if it still came after the change.
_NOT_NEEDED: dict[Change, str] = {
    "loader": "The loader path",
    "variable": "That variable",
    "cache": "The JIT cache",
    "copy": "A fault of this copy of the library alone",
    "engine": "A fault of one algorithm alone",
    "api": "A fault of one API alone",
    "gpu": "A fault of this card alone",
    "core": "A fault of one core alone",
    "no-cudnn": "A fault of cuDNN alone",
    "one-process": "Sharing the GPU between processes",
    "steady": "Steps in the load",
    "light": "A heavy load",
    "alone": "The other GPUs' load",
    "more-memory": "Too little free memory",
}
# How to unpack each type. A bf16 is the upper half of an fp32.
_FLOATS = {"fp64": (">d", 0), "fp32": (">f", 0), "tf32": (">f", 0), "fp16": (">e", 0), "bf16": (">f", 2)}
_EXPECTED = {
    "crash": "The process runs to its end.",
    "hang": "The work finishes.",
    "telemetry": "The GPU reports no error under load.",
}


def _recipient(finding: Finding) -> str | None:
    """A mere possibility is no ground for a return or a bug report."""
    if finding.confidence == "possible":
        return None
    return _SELLER if finding.side == "hardware" else _NVIDIA if finding.cause == "cudnn-bug" else None


def recipients(report: Report) -> list[str]:
    found = map(_recipient, report.findings if wording.ran_work(report) else ())
    return list(dict.fromkeys(filter(None, found)))


def has_attachments(report: Report) -> bool:
    """Whether anyone is, or may yet be, asked to look at this run."""
    unsettled = any(each.side != "software" and each.cause != "no-gpu" for each in report.findings)
    return wording.ran_work(report) and (unsettled or bool(recipients(report)))


def _address(finding: Finding) -> str:
    if _recipient(finding) == _NVIDIA:
        return f"send this to NVIDIA, at {NVIDIA_BUG_FORM} (it needs a free developer account)."
    if _recipient(finding) == _SELLER:
        part = "computer" if finding.cause in ("host-fault", "power") else "card"
        return f"if the next step does not cure it, send this to the seller or provider of the {part}."
    if finding.side == "software" or finding.cause == "no-gpu":
        return "send this to nobody. The next step is yours to take."
    return "send this to nobody yet. Take the next step first, since whose fault it is remains open."


def destinations(report: Report) -> Iterator[str]:
    if report.bug:
        yield "stressgpu itself went wrong: send this and `journal.jsonl` to whoever you had it from."
    if not wording.ran_work(report):
        yield "Nothing was run, so there is nothing to send yet."
        return
    if report.simulated:
        yield "Send a simulated report to nobody." + " A real one would say:" * bool(report.findings)
    causes: dict[str, dict[str, None]] = {}
    for finding in report.findings:
        causes.setdefault(_address(finding), {})[finding.cause] = None
    yield from (f"For {' and '.join(names)}, {address}" for address, names in causes.items())
    if not (report.findings or report.bug or report.simulated):
        yield "No fault was found, so there is nothing to send."


def case_file(number: int, case: ListedCase) -> str:
    return f"cases/{number:02d}-{case.op}.json"


def same_run(report: Report) -> str:
    """With its seed, and without `--out`, since a run is never overwritten. Old journals lack the options."""
    words = report.arguments if report.arguments[:1] == [report.command] else [report.command]
    seed = [] if option(report.arguments, "--seed") else ["--seed", str(report.seed)]
    end = words.index("--") if "--" in words else len(words)
    return shlex.join(["stressgpu", *without_out(words[:end]), *seed, *words[end:]])


def replay(report: Report, fault: Fault) -> str | None:
    """The command, from within the run folder."""
    if fault.case is None or fault.case not in report.cases:
        return None
    words = ["stressgpu", "repro", case_file(report.cases.index(fault.case) + 1, fault.case)]
    words += [word for gpu in report.gpus if gpu.uuid == fault.gpu for word in ("--gpus", str(gpu.index))]
    if fault.conditions.processes > 1:
        words += ["--under", "contention"]
    if named := option(report.arguments, "--cudnn"):  # which may be relative to another folder
        loaded = (file for file in report.cudnn.files if PurePath(file).name.startswith("libcudnn.so"))
        words += ["--cudnn", next(loaded, named)]
    if report.simulated:
        words += ["--simulate", "SCENARIO", "--seed", str(report.seed)]
    return shlex.join(words)


def kinds_of_fault(report: Report) -> list[list[Fault]]:
    """Each with its like on other GPUs. Those that the findings open with come first."""
    kinds: dict[str, list[Fault]] = {}
    openings = [finding.evidence[0] for finding in report.findings if finding.evidence]

    def rank(fault: Fault) -> int:
        return next((rank for rank, said in enumerate(openings) if fault.detail in said), len(openings))

    for fault in sorted(report.faults, key=rank):
        if not fault.provoked:
            kinds.setdefault(replace(fault, gpu=None).error_and_place_key, []).append(fault)
    return list(kinds.values())


def heading(fault: Fault) -> str:
    """Enough to tell it from the run's other faults."""
    check = f"the {fault.mismatch.check} check" if fault.mismatch else None
    which = fault.status or fault.signal or fault.topic or check
    return wording.capital(in_brief(fault)) + (f" ({which})" if which else "")


def _value(fault: Fault, bits: str | None) -> str | None:
    """As a number, if they are of a floating-point tensor."""
    dtype = getattr(fault.case, "dtype", None)
    if not (bits and fault.mismatch and fault.mismatch.tensor and dtype in _FLOATS):
        return None
    code, missing_bytes = _FLOATS[dtype]
    try:
        (value,) = struct.unpack(code, bytes.fromhex(bits.removeprefix("0x")) + bytes(missing_bytes))
    except (ValueError, struct.error):  # a journal can be edited
        return None
    return f"{value:.{17 if dtype == 'fp64' else 9}g}"


def expected(fault: Fault) -> str:
    if wrong := fault.mismatch:
        if wrong.expected is None:
            return "The result passes its check."
        slack = f", give or take {wrong.tolerance:g} in value" if wrong.tolerance else ""
        wanted, read = _value(fault, wrong.expected), _value(fault, wrong.actual)
        meant = f" That is {wanted}, and the bits read are {read}." if wanted and read else ""
        return f"The bits {wrong.expected}{slack}.{meant}"
    return _EXPECTED.get(fault.kind) or f"{fault.call or 'The call'} succeeds."


def actual(fault: Fault) -> str:
    beneath = (("CUDA error", fault.cuda_error), ("The library's last error", fault.last_error))
    more = (f"{name}: {value}" for name, value in beneath if value and value not in fault.detail)
    return " ".join([fault.detail, *more])


def circumstances(fault: Fault) -> Iterator[str]:
    how = fault.conditions
    if how.processes > 1:
        yield f"up to {how.processes} processes on the GPU"
    if how.threads > 1:
        yield f"{how.threads} threads"
    if how.period:
        yield f"the load switched on and off every {how.period:g} s"
    if how.relaunch:
        yield "one fresh process after another"
    if fault.free_bytes is not None:
        yield f"{wording.size(fault.free_bytes)} of GPU memory free"


def how_often(report: Report, fault: Fault) -> str:
    part = next((gpu for gpu in report.gpus if gpu.uuid == fault.gpu), report.host)
    work = next((each for each in part.workloads if each.name == fault.workload and each.calls), None)
    among = f" in {wording.counted(work.calls, 'call')} over {wording.duration(work.seconds)}" if work else ""
    name = wording.gpu_name(report, fault.gpu)
    # Or a fault that comes every time would read as one that came once in many calls.
    ends = " (a case ends at its first fault)" if work else ""
    return f"{wording.counted(fault.count, 'time')}{among}" + (f" on {name}" if name else "") + ends


def outcome(experiment: Experiment) -> str:
    """In words that claim no more than the experiment showed."""
    if experiment.change in PART_TESTS and experiment.tries:
        return "found a fault" if experiment.failures else "found no fault"
    if experiment.change in ("again", "nothing") and experiment.tries:
        return "came back" if experiment.failures else "did not come back"
    words = {"fails": "still fails", "passes": "went away", "undecided": "could be luck"}
    return words[experiment.outcome] if experiment.tries and experiment.outcome in words else "not settled"


def lessons(experiments: Sequence[Experiment]) -> dict[str, list[str]]:
    """One fault's experiments, under what they showed. Only a failure rules anything out."""
    shown: dict[str, list[str]] = {
        title: []
        for title in ("How often", "Ruled out", "What made it go away", "Tests of parts", "Left open")
    }
    for each in experiments:
        start = wording.capital(each.description)
        if each.change in ("again", "nothing"):
            shown["How often"] += [f"{start}: {wording.tries(each)}."] * bool(each.tries)
        elif each.change in PART_TESTS and each.tries:
            shown["Tests of parts"].append(
                f"{start} {outcome(each)}, in {wording.counted(each.calls, 'call')}."
            )
        elif each.outcome == "fails":
            shown["Ruled out"].append(
                f"{_NOT_NEEDED[each.change]}: {each.description}, {wording.tries(each)}."
            )
        elif each.outcome == "passes":
            shown["What made it go away"].append(f"{start}: {wording.tries(each)} (p = {each.p:.2g}).")
        else:
            shown["Left open"].append(
                f"{start}: {wording.tries(each)}{', which could be luck' * bool(each.tries)}."
            )
    return {title: sentences for title, sentences in shown.items() if sentences}
