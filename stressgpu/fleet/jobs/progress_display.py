"""Shows the states of a fleet's jobs: one live line on a terminal, or an occasional plain line in a log."""

import contextlib
from collections import Counter
from collections.abc import Collection

from rich.console import Console
from rich.live import Live

from stressgpu.fleet.node_lists import fold
from stressgpu.model.fleet_jobs import ACTIVE_STATES, Job
from stressgpu.model.report import EXIT_CODES
from stressgpu.report import wording
from stressgpu.report.terminal import line

_REPEAT_SECONDS = 300.0  # in a log, an unchanged status is printed this often
_VERDICT_BY_EXIT_CODE: dict[int | None, str] = {code: verdict for verdict, code in EXIT_CODES.items()}


def _status(jobs: Collection[Job]) -> str:
    """Returns the number of jobs in each state, and the most common reason for waiting."""
    states = Counter(job.state if job.state in ACTIVE_STATES else "ended" for job in jobs)
    counts = ", ".join(f"{states[state]:,} {state}" for state in (*ACTIVE_STATES, "ended") if states[state])
    reasons = Counter(job.detail for job in jobs if job.state in ACTIVE_STATES and job.detail)
    return counts + "".join(f"; {count:,} waiting (reason: {why})" for why, count in reasons.most_common(1))


def _bad_outcome(job: Job) -> str | None:
    """Describes how a job ended. None if it is active or exited with 0: only its journal can show a pass."""
    if job.state == "exited":
        verdict = _VERDICT_BY_EXIT_CODE.get(job.exit_code)
        return f"exit code {job.exit_code}" + (f" ({verdict})" if verdict else "") if job.exit_code else None
    return None if job.state in ACTIVE_STATES else ": ".join(filter(None, (job.state, job.detail)))


class ProgressDisplay:
    def __init__(self, console: Console, prefix: str) -> None:
        self._console, self._prefix = console, prefix
        self._live = Live(console=console, transient=True, auto_refresh=False)
        self._reported_nodes: set[str] = set()
        self._last_status, self._last_printed_at = "", 0.0

    def update(self, jobs: Collection[Job], seconds: float) -> None:
        """Prints the jobs that have ended badly since the last call, and then the status of all jobs."""
        nodes_by_outcome: dict[str, list[str]] = {}
        for job in jobs:
            if job.node not in self._reported_nodes and (outcome := _bad_outcome(job)):
                self._reported_nodes.add(job.node)
                nodes_by_outcome.setdefault(outcome, []).append(job.node)
        status = _status(jobs)
        text = line(f"{self._prefix}fleet: {wording.clock(seconds)} elapsed, jobs: {status}")
        with contextlib.suppress(OSError):  # the terminal may have been closed
            for outcome, nodes in nodes_by_outcome.items():
                self._console.print(line(f"{self._prefix}{fold(nodes)}: {outcome}"))
            if self._console.is_interactive:
                self._live.start()
                self._live.update(text, refresh=True)
            elif status != self._last_status or seconds - self._last_printed_at >= _REPEAT_SECONDS:
                self._last_status, self._last_printed_at = status, seconds
                self._console.print(text)

    def close(self) -> None:
        with contextlib.suppress(OSError):
            self._live.stop()
