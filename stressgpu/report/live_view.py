"""The live view on a terminal, and a plain line now and then anywhere else."""

import contextlib
from collections import Counter
from collections.abc import Iterator

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from stressgpu.diagnose.evidence import Evidence
from stressgpu.diagnose.experiment_results import describe_experiment
from stressgpu.model.machine import Gpu
from stressgpu.model.trials import DOCTOR, TRIAGE
from stressgpu.report import bug_report, wording

_LINE_SECONDS, _MOST_LINES = 30.0, 300
_WIDTH = 80
_COLUMNS = {
    "GPU": 4, "Workload": 10, "Checked": 13, "TFLOP/s": 7, "Power/limit": 11, "Temp": 5, "Clock": 8,
    "Faults": 8,
}  # fmt: skip
_UNKNOWN = "-"
_OUTCOME_STYLES = {"fails": "red", "passes": "green"}


def _line(text: str, style: str = "") -> Text:
    return Text(wording.printable(text), style, no_wrap=True, overflow="ellipsis")


def _reading(value: float | None, unit: str) -> str:
    return _UNKNOWN if value is None else f"{value:.0f} {unit}"


def _row(cells: list[str], style: str = "") -> Text:
    sized = enumerate(zip(cells, _COLUMNS.values(), strict=True))
    return _line("  ".join(f"{cell:{'<' if at < 2 else '>'}{width}}" for at, (cell, width) in sized), style)


class ProgressView:
    def __init__(self, console: Console, evidence: Evidence) -> None:
        self._console, self._evidence = console, evidence
        self._live = Live(console=console, transient=True, auto_refresh=False, vertical_overflow="crop")
        self._seconds = self._spent = self._said_at = 0.0

    def show(self, seconds: float) -> None:
        # The doctor's checks and triage come on top of the time that was asked for.
        if self._evidence.timeline.latest_workload not in (None, DOCTOR, TRIAGE):
            self._spent += seconds - self._seconds
        self._seconds = seconds
        # A terminal that has hung up, or a full log, is no reason to stop the run.
        with contextlib.suppress(OSError):
            if self._console.is_interactive:
                self._live.start()
                self._live.update(self.picture(), refresh=True)
            elif seconds - self._said_at >= max(_LINE_SECONDS, self._evidence.started.seconds / _MOST_LINES):
                self._said_at = seconds
                self._console.print(Text(wording.printable(self._plain_line())))

    def close(self) -> None:
        with contextlib.suppress(OSError):
            self._live.stop()

    def picture(self) -> RenderableType:
        evidence, faults = self._evidence, self._faults()
        rows = [self._part(gpu, faults[gpu.uuid]) for gpu in evidence.survey.gpus]
        if evidence.started.host_workloads or faults[None]:
            rows.append(self._part(None, faults[None]))
        if lines := list(self._experiments() if self._in_triage else self._replays()):
            # What does not fit the screen could not be wiped, so the oldest lines give way.
            room = max(1, self._console.height - len(rows) - 5)
            rows += [Text(), lines[0], *lines[1:][-room:]]
        whole = Table.grid()
        whole.add_column(width=min(_WIDTH, self._console.width), no_wrap=True)
        whole.add_row(Group(self._bar(), _row(list(_COLUMNS), "dim"), *rows))
        return whole

    @property
    def _in_triage(self) -> bool:
        return self._evidence.timeline.latest_workload == TRIAGE and bool(self._evidence.investigations)

    def _faults(self) -> Counter[str | None]:
        counts: Counter[str | None] = Counter()
        for fault in self._evidence.faults:
            counts[self._evidence.owner(fault.gpu)] += 0 if fault.provoked else fault.count
        return counts

    def _name(self) -> str:
        return "SIMULATED " * self._evidence.started.simulated + self._evidence.started.command

    def _status(self) -> str:
        total = self._evidence.started.seconds
        if self._in_triage or not total:
            when = "triage, " * self._in_triage + f"{wording.clock(self._seconds)} in"
        else:
            # The first round runs to its end however long it takes.
            when = f"{wording.clock(total - self._spent)} left" if self._spent < total else "finishing"
        calls = sum(tally.checked_calls for tally in self._evidence.workload_counters.values())
        return f"{when}, {calls:,} checked, {wording.counted(self._faults().total(), 'fault')}"

    def _bar(self) -> Table:
        total, line = self._evidence.started.seconds, Table.grid(padding=(0, 1), expand=True)
        line.add_column(no_wrap=True)
        line.add_column(ratio=1)
        line.add_column(no_wrap=True)
        bar = ProgressBar(
            total=total or None, completed=min(self._spent, 0.99 * total), complete_style="cyan"
        )
        line.add_row(_line(self._name(), "bold"), bar, _line(self._status()))
        return line

    def _part(self, gpu: Gpu | None, faults: int) -> Text:
        evidence, uuid = self._evidence, gpu.uuid if gpu else None
        now = evidence.timeline.now(uuid, evidence.last_time)
        calls = sum(
            tally.checked_calls for (owner, _), tally in evidence.workload_counters.items() if owner == uuid
        )
        readings = [""] * 4
        if gpu:
            watts = _UNKNOWN if now.watts is None else round(now.watts)
            power = f"{watts}/{_reading(gpu.power_limit_watts, 'W')}"
            speed = _UNKNOWN if now.flops is None else wording.rate(now.flops / 1e12)
            readings = [speed, power, _reading(now.celsius, "C"), _reading(now.sm_mhz, "MHz")]
        cells = [
            str(gpu.index) if gpu else "host",
            now.workload or "idle",
            f"{calls:,}",
            *readings,
            f"{faults:,}",
        ]
        row = _row(cells)
        row.stylize("bold red" if faults else "", -len(cells[-1]))
        return row

    def _experiments(self) -> Iterator[Text]:
        evidence = self._evidence
        investigation = list(evidence.investigations.values())[-1]
        gpu, (_, what) = (
            evidence.gpu(investigation.fault.gpu),
            evidence.timeline.investigations[investigation.number],
        )
        yield _line(f"Triage of {what}" + (f", on GPU {gpu.index}" if gpu else ""), "bold")
        for each in investigation.experiments():
            if each.tries:
                score, outcome = f"{each.failures} of {each.tries}", bug_report.outcome(each)
                line = _line(f"{outcome:17} {score:>8} failed, {each.description}")
                line.stylize(_OUTCOME_STYLES.get(each.outcome, ""), 0, len(outcome))
                yield line

    def _replays(self) -> Iterator[Text]:
        if table := self._evidence.replays.table():
            yield _line("Tries", "bold")
        for each in table:
            gpu = self._evidence.gpu(each.gpu)
            score = (
                f"{each.failures:,} of {each.tries:,} failed" if each.tries else f"not run: {each.problem}"
            )
            aside = " (provoked on purpose)" if each.provoked and each.failures else ""
            style = "red" if each.failures and not each.provoked else ""
            yield _line(f"{gpu.index if gpu else 'host':<4}  {each.condition:15}  {score}{aside}", style)

    def _plain_line(self) -> str:
        evidence = self._evidence
        running = dict.fromkeys(
            name for (_, name), tally in evidence.workload_counters.items() if tally.running_since
        )
        doing = " ".join(running)
        if self._in_triage and evidence.trying:
            doing = describe_experiment(evidence.trying)
        elif table := evidence.replays.table():
            failures, tries = sum(each.failures for each in table), sum(each.tries for each in table)
            doing = f"{failures:,} of {tries:,} tries failed"
        return f"{self._name()}: {self._status()}" + (f": {doing}" if doing else "")
