"""How a fleet's jobs stand: one line that changes on a terminal, and a plain one now and then elsewhere."""

import contextlib
from collections import Counter
from collections.abc import Collection

from rich.console import Console
from rich.live import Live

from stressgpu.fleet.node_lists import fold
from stressgpu.model.fleet_jobs import OPEN, Job
from stressgpu.model.report import EXIT_CODES
from stressgpu.report import wording
from stressgpu.report.terminal import line

_LINE_SECONDS = 300.0
_VERDICTS: dict[int | None, str] = {code: verdict for verdict, code in EXIT_CODES.items()}


def _status(jobs: Collection[Job]) -> str:
    states = Counter(job.state if job.state in OPEN else "ended" for job in jobs)
    said = ", ".join(f"{states[state]:,} {state}" for state in (*OPEN, "ended") if states[state])
    reasons = Counter(job.detail for job in jobs if job.state in OPEN and job.detail)
    return said + "".join(f"; {count:,} waiting for: {reason}" for reason, count in reasons.most_common(1))


def _ending(job: Job) -> str | None:
    """Exit code 0 is not called a pass: only the journal can show that."""
    if job.state == "exited":
        meaning = f" ({_VERDICTS[job.exit_code]})" if job.exit_code in _VERDICTS else ""
        return f"exit code {job.exit_code}{meaning}" if job.exit_code else None
    return None if job.state in OPEN else ": ".join(filter(None, (job.state, job.detail)))


class FleetProgress:
    def __init__(self, console: Console, mark: str) -> None:
        self._console, self._mark = console, mark
        self._live = Live(console=console, transient=True, auto_refresh=False)
        self._told: set[str] = set()
        self._status, self._said_at = "", 0.0

    def show(self, jobs: Collection[Job], seconds: float) -> None:
        news: dict[str, list[str]] = {}
        for job in jobs:
            if job.node not in self._told and (ending := _ending(job)):
                self._told.add(job.node)
                news.setdefault(ending, []).append(job.node)
        status = _status(jobs)
        text = line(f"{self._mark}fleet: {wording.clock(seconds)}, {status}")
        with contextlib.suppress(OSError):  # the terminal may have hung up
            for ending, nodes in news.items():
                self._console.print(line(f"{self._mark}{fold(nodes)}: {ending}"))
            if self._console.is_interactive:
                self._live.start()
                self._live.update(text, refresh=True)
            elif status != self._status or seconds - self._said_at >= _LINE_SECONDS:
                self._status, self._said_at = status, seconds
                self._console.print(text)

    def close(self) -> None:
        with contextlib.suppress(OSError):
            self._live.stop()
