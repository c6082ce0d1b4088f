"""What the terminal, the page and the Markdown all say, as plain text. Backticks set commands apart."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime

from stressgpu.diagnose.installation_checks.helpers import cuda_name
from stressgpu.diagnose.timeline import Timeline, in_brief
from stressgpu.model.machine import GIB, MIB
from stressgpu.model.report import Coverage, Experiment, Finding, GpuReport, Notice, Report, Share, Verdict
from stressgpu.model.repro import Reproducer

SIMULATED = "SIMULATED: no real GPU was tested, and nothing here is evidence about any machine."
CAUSES = {
    "gpu-memory-exhausted": "too little GPU memory was free",
    "library-mismatch": "CUDA libraries that do not belong together",
    "library-missing": "a library is missing",
    "arch-unsupported": "the libraries have no code for this GPU",
    "driver-mismatch": "the driver does not match the libraries",
    "driver-state": "the driver is in a bad state",
    "jit-cache": "the driver's cache of compiled kernels is at fault",
    "fork-after-init": "a process was forked after it had started CUDA",
    "cudnn-bug": "a bug in cuDNN",
    "tensor-too-large": "a tensor is too large for the library",
    "application-bug": "a mistake in the program or its settings",
    "watchdog-timeout": "the display's watchdog ended a kernel",
    "thermal": "the GPU overheats",
    "power": "the GPU's supply of power fails it",
    "host-fault": "the CPU or RAM is faulty",
    "gpu-memory-fault": "the GPU's memory is faulty",
    "pcie": "a link to the GPU (PCIe or NVLink) is faulty",
    "gpu-compute-fault": "the GPU's processors are faulty",
    "gpu-lost": "the GPU stopped answering",
    "no-gpu": "no GPU can be used",
    "unexplained": "the cause is not known",
}
_MEANINGS: dict[Verdict, str] = {
    "pass": "no fault seen",
    "incomplete": "no fault seen, but the planned work did not all run",
    "inconclusive": "the evidence does not settle whether software or hardware is to blame",
    "software": "the software or its set-up is to blame",
    "hardware": "the hardware is to blame",
}
_PASSES = {
    "doctor": "no fault seen in the installation. The hardware was not stressed",
    "bench": "no fault seen. Only a burn tests the hardware",
    "selftest": "every planted fault was caught",
    "repro": "no fault seen in these tries. Only a burn tests the hardware",
}
_OF_A_TEXT = {
    "hardware": "the text points to the hardware",
    "software": "the text points to the software or its set-up",
    "inconclusive": "the text does not settle whether software or hardware is to blame",
}
_COMMAND = re.compile(r"(?<![^\s(])`(\S.*?)`(?=[\s.,;:)]|$)")


def printable(text: str) -> str:
    """Names and errors come from outside, so they may not carry terminal codes, or reorder what is around."""
    return text if text.isprintable() else "".join(letter if letter.isprintable() else " " for letter in text)


def prose_and_commands(sentence: str) -> Iterator[tuple[str, bool]]:
    """Each part, and whether it stood between backticks."""
    return ((part, index % 2 == 1) for index, part in enumerate(_COMMAND.split(printable(sentence))))


def capital(text: str) -> str:
    return text[:1].upper() + text[1:]


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def size(count: int) -> str:
    return f"{count / GIB:.1f} GiB" if count >= GIB else f"{count / MIB:.0f} MiB"


def duration(seconds: float) -> str:
    if seconds >= 2 * 3600:
        return f"{seconds / 3600:.1f} h"
    return f"{seconds / 60:.1f} min" if seconds >= 120 else f"{seconds:.{int(0 < seconds < 1)}f} s"


def clock(seconds: float) -> str:
    minutes, second = divmod(round(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02d}:{second:02d}" if minutes >= 60 else f"{minutes}:{second:02d}"


def rate(value: float) -> str:
    """Three figures, with no exponent, and never 0 for work that was done."""
    if value < 0.001:
        return "<0.001"
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}" if value >= 1 else f"{value:.3f}"


def started(report: Report) -> str:
    return f"{datetime.fromtimestamp(report.started, UTC):%Y-%m-%d %H:%M} UTC"


def is_dry_run(report: Report) -> bool:
    """Not a real `repro` that found no GPU, or was cut short before it had looked for one."""
    happened = report.gpus or report.replays or report.faults or report.findings
    asked = "--dry-run" in report.arguments or not report.arguments
    return report.traits.replays_target and report.target is not None and not happened and asked


def ran_work(report: Report) -> bool:
    return report.traits.runs_work and not is_dry_run(report)


def verdict_word(report: Report) -> str:
    mark = "SIMULATED " if report.simulated else ""
    return mark + ("DRY RUN" if is_dry_run(report) else report.verdict.upper())


def meaning(report: Report) -> str:
    if is_dry_run(report):
        return "the cases were listed, and nothing was run"
    if not report.traits.runs_work:
        return _OF_A_TEXT.get(report.verdict, "the text shows no fault that can be put on either side")
    if report.verdict == "pass" and any(replay.provoked and replay.failures for replay in report.replays):
        return "no fault seen but those provoked on purpose. Only a burn tests the hardware"
    return (_PASSES.get(report.command) if report.verdict == "pass" else None) or _MEANINGS[report.verdict]


def headline(report: Report) -> str:
    after = f" after {duration(report.seconds)}" if ran_work(report) else ""
    return f"{verdict_word(report)}{after}: {meaning(report)}"


def gpu_name(report: Report, uuid: str | None) -> str:
    """Empty for the host, and for what belongs to several GPUs."""
    return next((f"GPU {gpu.index}" for gpu in report.gpus if gpu.uuid == uuid), "")


def about(report: Report, uuid: str | None, text: str) -> str:
    name = gpu_name(report, uuid)
    return text if not name or text.startswith(name) else f"{name}: {text}"


def cause(finding: Finding, ranked: bool = False) -> str:
    """`ranked` is for one of several guesses, each of which needs its confidence."""
    sureness = f" ({finding.confidence})" if ranked or finding.side != "unknown" else ""
    return f"{finding.cause}{sureness}: {CAUSES[finding.cause]}"


def _notices(report: Report, notices: Iterable[Notice]) -> list[Notice]:
    """Each names its GPUs, and is said once however many it holds for."""
    indices, alike = {gpu.uuid: gpu.index for gpu in report.gpus}, defaultdict(list)
    for each in dict.fromkeys(notices):
        alike[each.message, each.next_step, each.gpu in indices].append(each.gpu)
    said = []
    for (message, step, of_gpus), uuids in alike.items():
        several = f"GPUs {', '.join(str(indices.get(uuid or '')) for uuid in uuids)}: {message}"
        said.append(
            Notice(None, several if of_gpus and uuids[1:] else about(report, uuids[0], message), step)
        )
    return said


def shortfalls(report: Report) -> list[Notice]:
    """Those that no finding repeats."""
    said = {sentence for finding in report.findings for sentence in finding.evidence}
    return _notices(report, (each for each in report.shortfalls if each.message not in said))


def warnings(report: Report) -> list[Notice]:
    return _notices(report, report.warnings)


def _percent(share: Share) -> str:
    return f"{100 * share.reached // max(1, share.of)}%"


def reached(coverage: Coverage) -> list[str]:
    shares, parts = coverage.shares, []
    if (free := shares.get("free-memory")) and (total := shares.get("total-memory")):
        parts.append(f"{size(free.reached)} ({_percent(free)} of free, {_percent(total)} of all)")
    for name, noun in (("multiprocessors", "SMs"), ("cores", "cores")):
        if share := shares.get(name):
            parts.append(f"{share.reached} of {share.of} {noun}")
    if ram := shares.get("ram"):
        parts.append(f"{size(ram.reached)} of RAM")
    return parts


def rate_ruled_out(report: Report) -> Iterator[str]:
    coverages = [gpu.coverage for gpu in report.gpus] or [report.host.coverage]
    calls = min(coverage.rules_out_one_in_calls or 0 for coverage in coverages)
    if calls and report.traits.validates_hardware and report.verdict == "pass":
        seconds = min(coverage.rules_out_one_in_seconds or 0 for coverage in coverages)
        yield (
            f"A fault that strikes this work once in {calls:,} calls, or once in {duration(seconds)}, "
            "had 19 chances in 20 of being seen. A rarer one may remain."
        )


def reproducer_sentences(reproducer: Reproducer) -> Iterator[str]:
    shrunk = f", shrunk from {reproducer.shrunk_from.label}" if reproducer.shrunk_from else ""
    fault = reproducer.fault
    what = " from ".join(filter(None, (fault.status, fault.call))) or in_brief(fault)
    yield f"It is for {what}{', provoked on purpose' * fault.provoked}."
    yield f"It holds {reproducer.case.label}{shrunk}."
    outcome = {
        "not-run": "This file itself was not run to a result",
        "other-fault": "This file itself was run, and showed a different fault",
        "fault-shown": "This file itself was run, and showed the fault",
        "no-fault": "This file itself was run, and did not show the fault",
    }[reproducer.outcome]
    yield f"{outcome}: {reproducer.detail.rstrip('.')}." if reproducer.detail else f"{outcome}."


def tries(experiment: Experiment) -> str:
    if not experiment.tries:
        return f"not run, since {experiment.problem or 'there was no time'}"
    return f"{experiment.failures:,} of {experiment.tries:,} tries failed"


def investigations(report: Report, timeline: Timeline) -> Iterator[tuple[str, list[Experiment]]]:
    """Each fault that triage took up, with its experiments. The baseline comes first."""
    for number in dict.fromkeys(each.inquiry for each in report.experiments):
        uuid, what = timeline.investigations.get(number, (None, f"fault {number}"))
        own = [each for each in report.experiments if each.inquiry == number]
        own.sort(key=lambda each: (each.change != "again", each.change != "nothing"))
        yield about(report, uuid, what), own


def versions(report: Report) -> Iterator[tuple[str, str]]:
    cuda = report.cudnn.cuda_version
    known = [("cuDNN", report.cudnn.version), ("cuDNN built for", cuda_name(cuda) if cuda else None)]
    known += [("Driver", report.driver)]
    known += [(label, report.system.get(key)) for key, label in (("os", "OS"), ("python", "Python"))]
    yield from ((name, value) for name, value in known if value)
    yield "stressgpu", report.version


def title(report: Report) -> str:
    """Fit for a bug report's subject."""
    start = f"stressgpu {report.command}: {verdict_word(report)}"
    if not report.findings or report.findings[0].confidence == "possible":
        return start
    return f"{start}, {CAUSES[report.findings[0].cause]}"


def identity(gpu: GpuReport) -> list[tuple[str, str | None]]:
    return [
        ("Name", gpu.name),
        ("UUID", gpu.uuid),
        ("Serial number", gpu.serial),
        ("VBIOS", gpu.vbios),
        ("PCI address", gpu.pci_address),
        ("Memory", size(gpu.total_bytes) if gpu.total_bytes else None),
    ]


def history(gpu: GpuReport) -> Iterator[str]:
    """What its sensors and counters said. What it does not report is left out."""
    seen = gpu.telemetry
    if seen.peak_watts is not None:
        limit = f", against a limit of {gpu.power_limit_watts:.0f} W" if gpu.power_limit_watts else ""
        yield f"Peak power: {seen.peak_watts:.0f} W{limit}"
    if seen.peak_celsius is not None:
        yield f"Peak temperature: {seen.peak_celsius} C"
    counts = {
        "corrected ECC errors": seen.ecc_corrected,
        "uncorrectable ECC errors": seen.ecc_uncorrected,
        "remapped rows": seen.rows_remapped,
        "PCIe replays": seen.pcie_replays,
    }
    if known := [f"{name} {count:,}" for name, count in counts.items() if count is not None]:
        yield f"New during the run: {', '.join(known)}"
    if seen.xids is not None:
        yield f"Xids: {', '.join(map(str, seen.xids)) or 'none'}"
    if seen.link_width and seen.link_generation:
        yield f"PCIe link: x{seen.link_width}, generation {seen.link_generation}"
    if gpu.mig_instance:
        yield "The verdict covers this MIG instance only, and not the rest of its card"
