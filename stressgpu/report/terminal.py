"""What a command prints as it ends. The last few lines are the verdict, the reason and the next step."""

from collections.abc import Iterator
from pathlib import Path

from rich.text import Text

from stressgpu.model.report import Finding, GpuReport, Report, Verdict, WorkloadReport
from stressgpu.report import bench_section, bug_report, repro_section, wording

COLOURS: dict[Verdict, str] = {
    "pass": "green",
    "incomplete": "yellow",
    "inconclusive": "red",
    "software": "red",
    "hardware": "red",
}
_MOST_SENTENCES, _MOST_SENTENCES_AT_THE_END, _MOST_FINDINGS_AT_THE_END = 12, 3, 3


def line(text: str, style: str = "") -> Text:
    return Text(wording.printable(text), style)


def _workloads(workloads: list[WorkloadReport]) -> Iterator[str]:
    for status in ("ok", "failed"):
        if names := [workload.name for workload in workloads if workload.status == status]:
            yield f"{status}: {' '.join(names)}"
    by_reason: dict[str | None, list[str]] = {}
    for workload in workloads:
        if workload.status == "skipped":
            by_reason.setdefault(workload.reason, []).append(workload.name)
    yield from (f"skipped: {' '.join(names)} ({reason})" for reason, names in by_reason.items())
    counts = [
        f"{len(each.skipped)} of {each.name}"
        for each in workloads
        if each.skipped and each.status != "skipped"
    ]
    if counts:
        yield f"cases skipped, with reasons in the report: {', '.join(counts)}"


def _gpu_details(gpu: GpuReport) -> Iterator[str]:
    coverage, telemetry = gpu.coverage, gpu.telemetry
    yield from _workloads(gpu.workloads)
    if coverage.checked_calls:
        kinds = "; ".join(filter(None, (" ".join(coverage.operations), " ".join(coverage.dtypes))))
        yield f"{coverage.checked_calls:,} checked calls: {kinds}"
    parts = wording.reached(coverage)
    if telemetry.peak_watts is not None:
        limit = f" (limit {gpu.power_limit_watts:.0f} W)" if gpu.power_limit_watts else ""
        parts.append(f"peak {telemetry.peak_watts:.0f} W{limit}")
    if telemetry.peak_celsius is not None:
        parts.append(f"peak {telemetry.peak_celsius} C")
    if parts:
        yield ", ".join(parts)
    if gpu.mig_instance:
        yield "This verdict covers the MIG instance only, and not the rest of its card."


def _parts(report: Report) -> Iterator[Text]:
    for gpu in report.gpus:
        yield line(f"GPU {gpu.index}, {gpu.name}: {gpu.verdict}", "bold")
        yield from (line(f"  {detail}") for detail in _gpu_details(gpu))
    host = report.host
    if host.coverage.checked_calls:
        yield line(f"Host: {host.verdict}", "bold")
        checked = f"{host.coverage.checked_calls:,} checked calls"
        yield line("  " + ", ".join([checked, *wording.reached(host.coverage)]))
    elif report.gpus:
        yield from (line(f"Host: not tested ({workload.reason})") for workload in host.workloads)


def _checks(report: Report) -> Iterator[Text]:
    """Those that are warnings follow as such."""
    for check in report.checks:
        if check.status in ("ok", "unknown"):
            yield line(f"{check.status:7} {check.name}: {check.message}")
    for gpu in report.gpus:
        if gpu.verdict == "pass":
            yield line(
                f"{'ok':7} GPU {gpu.index}, {gpu.name}: a convolution and an LSTM with dropout came out right"
            )


def _names(report: Report) -> Iterator[Text]:
    """With no verdicts, which would read as those of a burn."""
    yield from (line(f"GPU {gpu.index}, {gpu.name}", "bold") for gpu in report.gpus)


def _timings(report: Report) -> Iterator[Text]:
    yield from (line(*styled) for styled in bench_section.lines(report))


def _cudnn(report: Report) -> Iterator[Text]:
    if report.cudnn.version:
        folders = sorted({str(Path(file).parent) for file in report.cudnn.files})
        yield line(f"cuDNN {report.cudnn.version}" + (f" from {', '.join(folders)}" if folders else ""))
        yield from (
            line(f"  another was found, and not tested: {other.command}") for other in report.cudnn.others
        )


def _finding(title: str, finding: Finding, sentences: int, indent: str = "") -> Iterator[Text]:
    yield line(f"{indent}{title}", "bold")
    yield from (line(f"{indent}  {sentence}") for sentence in finding.evidence[:sentences])
    if sentences >= _MOST_SENTENCES and (more := len(finding.evidence) - sentences) > 0:
        yield line(f"{indent}  The report has {wording.counted(more, 'more line')} of evidence.")


def _headline(report: Report) -> Text:
    colour = "" if wording.is_dry_run(report) else COLOURS[report.verdict]
    return line(wording.headline(report), f"bold {colour}")


def _warnings(report: Report) -> Iterator[Text]:
    for each in wording.warnings(report):
        yield line(f"Warning: {each.message} {each.next_step}", "yellow")


def _shortfalls(report: Report) -> Iterator[Text]:
    yield from (line(f"  {each.message} {each.next_step}") for each in wording.shortfalls(report))


def _explanation(report: Report) -> Iterator[Text]:
    if report.facts:
        yield line("In the text:", "bold")
        width = max(len(fact.name) for fact in report.facts)
        yield from (line(f"  {fact.name:{width}}  {fact.value}") for fact in report.facts)
    yield from _warnings(report)
    yield _headline(report)
    for rank, finding in enumerate(report.findings, 1):
        yield from _finding(f"{rank}. {wording.cause(finding, ranked=True)}", finding, _MOST_SENTENCES, "  ")
        yield line(f"    Next: {finding.next_step}")
    yield from _shortfalls(report)


def _details(report: Report, folder: Path | None) -> Iterator[Text]:
    yield from {"doctor": _checks, "repro": _names, "bench": _timings}.get(report.command, _parts)(report)
    yield from _cudnn(report)
    for plant in report.plants:
        what = wording.about(report, plant.gpu, f"{plant.plant}: {plant.detail}")
        yield line(f"{'caught' if plant.caught else 'MISSED'} {what}")
    yield from _warnings(report)
    yield from map(line, repro_section.sentences(report))
    for rank, finding in enumerate(report.findings):
        left_out = rank >= _MOST_FINDINGS_AT_THE_END
        if left_out or len(finding.evidence) > _MOST_SENTENCES_AT_THE_END:
            title = wording.about(report, finding.gpu, f"the evidence for {finding.cause}")
            yield from _finding(wording.capital(title), finding, _MOST_SENTENCES)
        if left_out:
            yield line(f"  Next: {finding.next_step}")
    for reproducer in report.reproducers:
        yield line(f"C++ reproducer: {(folder or Path()) / reproducer.file}", "bold")
        *contents, outcome = wording.reproducer_sentences(reproducer)
        yield from (line(f"  {' '.join(contents)}"), line(f"  {outcome}"))


def _ending(report: Report) -> Iterator[Text]:
    yield _headline(report)
    for finding in report.findings[:_MOST_FINDINGS_AT_THE_END]:
        sentences = len(finding.evidence) if len(finding.evidence) <= _MOST_SENTENCES_AT_THE_END else 1
        yield from _finding(
            wording.about(report, finding.gpu, wording.cause(finding)), finding, sentences, "  "
        )
        yield line(f"    Next: {finding.next_step}")
    if rest := report.findings[_MOST_FINDINGS_AT_THE_END:]:
        yield line(
            f"  And, above: {', '.join(wording.about(report, each.gpu, each.cause) for each in rest)}."
        )
    yield from _shortfalls(report)
    yield from (line(f"  {sentence}") for sentence in wording.rate_ruled_out(report))


def _places(report: Report, folder: Path) -> Iterator[Text]:
    seed = f" (seed {report.seed})" if wording.ran_work(report) else ""
    yield line(f"Report: {folder / 'report.html'} and {folder / 'report.json'}{seed}")
    if recipients := bug_report.recipients(report):
        yield line(f"Ready to paste, for {' and '.join(recipients)}: {folder / 'report.md'}")
    if (folder / "bundle.zip").is_file():
        yield line(f"To attach or post, with names masked: {folder / 'bundle.zip'}")


def summary(report: Report, folder: Path | None) -> Iterator[Text]:
    if not report.traits.runs_work:
        yield from _explanation(report)
    else:
        yield from _details(report, folder)
        yield from _ending(report)
    if folder:
        yield from _places(report, folder)
