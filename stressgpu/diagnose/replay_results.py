"""Collects the results of `repro`'s tries, and the reproducers of any run."""

from collections.abc import Mapping

from msgspec.structs import replace

from stressgpu.diagnose.confidence_intervals import interval
from stressgpu.diagnose.reproducer_plans import ReproducerPlanner
from stressgpu.diagnose.workload_counters import WorkloadCounter
from stressgpu.model.cases import Case, ListedCase
from stressgpu.model.events import Event, FaultSeen, ReplayRan, ReproducerMade, ReproTargetRead, TrialStarted
from stressgpu.model.repro import Replay, Reproducer, Target
from stressgpu.model.trials import ReproCondition

_MAX_ERRORS = 8  # different error texts that one row lists


class Replays:
    """What `repro` was asked to run, its tries for each condition and GPU, and the reproducers by file."""

    def __init__(self, workload_counters: Mapping[tuple[str | None, str], WorkloadCounter]) -> None:
        self.target: Target | None = None
        self.reproducers: dict[str, Reproducer] = {}
        self._rows: dict[tuple[ReproCondition, str | None], Replay] = {}
        self._planner = ReproducerPlanner(workload_counters)

    def add(self, event: Event) -> None:
        match event:
            case TrialStarted():
                self._planner.count_trial(event)
            case ReproTargetRead():
                self.target = event.target
            case ReplayRan():
                self._add_try(event)
            case FaultSeen():
                if reproducer := self._planner.plan(event.fault):
                    self.reproducers[reproducer.file] = reproducer
            case ReproducerMade():
                self.reproducers[event.reproducer.file] = event.reproducer

    def table(self) -> list[Replay]:
        """Returns one row for each condition and GPU, with the confidence interval of its failure rate."""
        return [replace(row, interval=interval(row.failures, row.tries)) for row in self._rows.values()]

    def cases(self, faulty: list[Case]) -> list[ListedCase]:
        """Returns the report's cases, each once: the target's, then the faulty ones, then the shrunk ones."""
        shrunk = (each.case for each in self.reproducers.values() if each.shrunk_from)
        return list(dict.fromkeys([*(self.target.cases if self.target else ()), *faulty, *shrunk]))

    def _add_try(self, event: ReplayRan) -> None:
        empty_row = Replay(
            condition=event.condition,
            gpu=event.gpu,
            tries=0,
            failures=0,
            interval=(0, 1),
            provoked=False,
            errors=[],
        )
        row = self._rows.setdefault((event.condition, event.gpu), empty_row)
        if event.problem:
            row.problem = event.problem
            return
        row.tries += 1
        if event.error:
            # A row counts as provoked only if all of its failures were.
            row.provoked = event.provoked and (row.provoked or not row.failures)
            row.failures += 1
            if event.error not in row.errors and len(row.errors) < _MAX_ERRORS:
                row.errors.append(event.error)
        if (free := event.free_bytes) is not None and event.provoked:
            row.fails_with_free_bytes = max(free, row.fails_with_free_bytes or 0)
        elif free is not None and not event.error:
            row.works_with_free_bytes = min(free, row.works_with_free_bytes or free)
