"""What `bench` has to say: rows for the page, and the same in 80 columns for the terminal and Markdown."""

import textwrap
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from stressgpu.model.bench import (
    LEAST_PASSES,
    LEAST_SAMPLES_FOR_P99,
    Measurement,
    Outcome,
    Section,
    TimingChange,
)
from stressgpu.model.report import GpuReport, Report
from stressgpu.model.trials import BENCH
from stressgpu.report import wording

WIDTH = 80
_NAME_WIDTH = 31
_TITLES: dict[Section, str] = {
    "set-up": "Set-up (host time)",
    "conv": "Convolutions (device time)",
    "rnn": "LSTM and GRU (device time)",
    "rate": "Call rate (time a call)",
}
_NOT_COMPARED: dict[Outcome, str] = {
    "only-now": "Only in this run",
    "only-earlier": "Only in the earlier run",
    "other-size": "Not compared, since they were shrunk to different sizes",
    "too-few-passes": f"Not judged, since a run had fewer than {LEAST_PASSES} passes",
}
_TOO_FEW = "few"
_MOST_LISTED = 12


def span(microseconds: float) -> str:
    unit, size = next(
        (each for each in (("s", 1e6), ("ms", 1e3)) if microseconds >= 0.9995 * each[1]), ("us", 1)
    )
    value = microseconds / size
    return f"{value:.{0 if value >= 99.95 else 1 if value >= 9.995 else 2}f} {unit}"


def _change(ratio: float) -> str:
    return f"{ratio - 1:+z.0%}" if ratio < 10 else f"x{min(ratio, 9999):.0f}"


@dataclass(frozen=True)
class Row:
    """Each cell as it is shown."""

    measured: Measurement
    contrast: TimingChange | None

    @property
    def times(self) -> list[str]:
        """The median, the 99th percentile and the spread."""
        each = self.measured
        spread = "-" if each.spread is None else f"{each.spread:.{int(each.spread < 0.0995)}%}"
        return [span(each.median_us), _TOO_FEW if each.p99_us is None else span(each.p99_us), spread]

    @property
    def rate(self) -> str:
        if self.measured.calls_per_second:
            return f"{wording.rate(self.measured.calls_per_second)} calls/s"
        return f"{wording.rate(self.measured.tflops)} TFLOP/s" if self.measured.tflops else ""

    @property
    def against(self) -> list[str]:
        """The earlier median, and the change."""
        other = self.contrast
        return (
            [span(other.earlier_us), _change(other.ratio)]
            if other and other.earlier_us and other.ratio
            else ["-", "-"]
        )

    @property
    def noise(self) -> str:
        return _change(self.contrast.noise).lstrip("+") if self.contrast and self.contrast.noise else "-"

    @property
    def flag(self) -> str:
        outcome = self.contrast.outcome if self.contrast else ""
        return outcome.upper() if outcome in ("slower", "faster") else ""

    @property
    def work(self) -> str:
        now, then = self.measured.engine, self.contrast.earlier_engine if self.contrast else None
        was = f" (earlier, {then})" if then not in (None, now) else ""
        return self.measured.work + ("" if now is None else f", engine {now}{was}")


def sections(report: Report, gpu: GpuReport) -> dict[str, list[Row]]:
    contrasts = {each.name: each for each in _contrasts(report) if each.gpu == gpu.uuid}
    rows = defaultdict(list)
    for each in report.timings:
        if each.gpu == gpu.uuid:
            rows[_TITLES[each.section]].append(Row(each, contrasts.get(each.name)))
    return rows


def _contrasts(report: Report) -> list[TimingChange]:
    return report.comparison.contrasts if report.comparison else []


def heading(report: Report, gpu: GpuReport) -> str:
    passes = max((len(each.pass_medians_us) for each in report.timings if each.gpu == gpu.uuid), default=0)
    done = f"{passes} pass{'es' * (passes != 1)}, {gpu.coverage.checked_calls:,} checked calls"
    return f"GPU {gpu.index}, {gpu.name}: {gpu.verdict}, {done}"


def _listed(names: list[str]) -> str:
    more = len(names) - _MOST_LISTED
    return "; ".join(names[:_MOST_LISTED]) + (f"; and {more} more in report.json" if more > 0 else "")


def omissions(report: Report, gpu: GpuReport) -> Iterator[str]:
    """What has no row on this GPU, or no judgement."""
    skipped = defaultdict(list)
    for skip in (skip for workload in gpu.workloads for skip in workload.skipped):
        skipped[skip.reason].append(skip.case or "some work")
    yield from (f"Skipped ({reason}): {_listed(names)}." for reason, names in skipped.items())
    if any((fault.gpu, fault.workload) == (gpu.uuid, BENCH) for fault in report.faults):
        yield "The times of a case that met a fault are left out, for the pass in which it did."
    for outcome, words in _NOT_COMPARED.items():
        if names := [
            each.name for each in _contrasts(report) if (each.gpu, each.outcome) == (gpu.uuid, outcome)
        ]:
            yield f"{words}: {_listed(names)}."


def key(report: Report) -> Iterator[str]:
    if report.simulated:
        yield "These times are SIMULATED, and say nothing of any GPU or cuDNN."
    yield "Spread is the interquartile range, as a share of the median."
    if any(each.p99_us is None for each in report.timings):
        yield f'"{_TOO_FEW}": too few samples for a 99th percentile, which takes {LEAST_SAMPLES_FOR_P99}.'


def comparison(report: Report) -> Iterator[str]:
    if report.comparison is None:
        return
    counts = Counter(each.outcome for each in report.comparison.contrasts)
    judged = counts["slower"] + counts["faster"] + counts["within-noise"]
    if counts["slower"] or counts["faster"]:
        found = (
            f"of {judged} timings, {counts['slower']} slower and {counts['faster']} faster beyond the noise"
        )
    else:
        found = (
            f"none of {judged} timings differs beyond the noise" if judged else "no timing could be judged"
        )
    yield f"Against {report.comparison.file}: {found}."
    yield from report.comparison.differences or ["The cuDNN version, the driver and the GPUs are the same."]


def _wrapped(sentence: str) -> list[str]:
    return textwrap.wrap(wording.printable(sentence), WIDTH, subsequent_indent="  ", break_on_hyphens=False)


def _line(name: str, cells: list[str], widths: tuple[int, ...]) -> str:
    shown = "".join(f" {cell:>{width}}" for cell, width in zip(cells, widths, strict=True))
    return f"{wording.printable(name):{_NAME_WIDTH}.{_NAME_WIDTH}}{shown}".rstrip()


def lines(report: Report) -> Iterator[tuple[str, str]]:
    """Each with its style on a terminal."""
    compares = report.comparison is not None
    titles = ["median", "p99", "spread", *(["earlier", "change", ""] if compares else [""])]
    widths = (7, 7, 6, 7, 6, 6) if compares else (8, 8, 7, 18)
    for gpu in report.gpus:
        yield from ((line, "bold") for line in _wrapped(heading(report, gpu)))
        for title, rows in sections(report, gpu).items():
            yield _line(title, titles, widths), "bold"
            for row in rows:
                cells = [*row.times, *([*row.against, row.flag] if compares else [row.rate])]
                yield _line(f" {row.measured.name}", cells, widths), "yellow" if row.flag else ""
        yield from ((line, "") for sentence in omissions(report, gpu) for line in _wrapped(sentence))
    if report.timings:
        yield from (
            (line, "") for sentence in (*key(report), *comparison(report)) for line in _wrapped(sentence)
        )
