"""The tries of `repro`, and the reproducers of any run, added up."""

from collections import Counter
from collections.abc import Mapping

from msgspec.structs import replace

from stressgpu.diagnose.confidence_intervals import interval
from stressgpu.diagnose.rules.installation import is_start_up
from stressgpu.diagnose.workload_counters import WorkloadCounter
from stressgpu.model.cases import Case, CudnnCase, ListedCase
from stressgpu.model.events import Event, FaultSeen, ReplayRan, ReproducerMade, ReproTargetRead, TrialStarted
from stressgpu.model.faults import OUT_OF_MEMORY, Fault
from stressgpu.model.repro import HANDLE_TEST_CONV, Replay, Reproducer, Target
from stressgpu.model.trials import ReproCondition

# A fault that comes at random is missed once in 150 runs of this length.
TIMES_THE_USUAL_WAIT = 5
_LEAST_CALLS, _LEAST_LAUNCHES = 1000, 20  # for a fault that is not known to come every time
_MOST_REPRODUCERS, _MOST_ERRORS = 32, 8


def _is_worth_a_file(fault: Fault) -> bool:
    """Not a plant, a leak, or a failure of stressgpu's own allocations and kernels."""
    if not fault.in_cudnn or fault.topic or fault.conditions.plant or fault.status == OUT_OF_MEMORY:
        return False
    return not fault.provoked or (fault.call or "").startswith("cudnn")


class Replays:
    def __init__(self, workload_counters: Mapping[tuple[str | None, str], WorkloadCounter]) -> None:
        self.target: Target | None = None
        self.reproducers: dict[str, Reproducer] = {}
        self._rows: dict[tuple[ReproCondition, str | None], Replay] = {}
        self._written: set[object] = set()
        self._workload_counters = workload_counters
        self._trials: Counter[tuple[str | None, str]] = Counter()  # by GPU and workload

    def add(self, event: Event) -> None:
        match event:
            case TrialStarted():
                self._trials[event.gpu, event.workload] += 1
            case ReproTargetRead():
                self.target = event.target
            case ReplayRan():
                self._add_try(event)
            case FaultSeen():
                self._add_fault(event.fault)
            case ReproducerMade():
                self.reproducers[event.reproducer.file] = event.reproducer

    def table(self) -> list[Replay]:
        return [replace(row, interval=interval(row.failures, row.tries)) for row in self._rows.values()]

    def cases(self, faulty: list[Case]) -> list[ListedCase]:
        shrunk = (each.case for each in self.reproducers.values() if each.shrunk_from)
        return list(dict.fromkeys([*(self.target.cases if self.target else ()), *faulty, *shrunk]))

    def _add_try(self, tried: ReplayRan) -> None:
        blank = Replay(
            condition=tried.condition,
            gpu=tried.gpu,
            tries=0,
            failures=0,
            interval=(0, 1),
            provoked=False,
            errors=[],
        )
        row = self._rows.setdefault((tried.condition, tried.gpu), blank)
        if tried.problem:
            row.problem = tried.problem
            return
        row.tries += 1
        if tried.error:
            row.provoked = tried.provoked and (row.provoked or not row.failures)
            row.failures += 1
            if tried.error not in row.errors and len(row.errors) < _MOST_ERRORS:
                row.errors.append(tried.error)
        if (free := tried.free_bytes) is not None and tried.provoked:
            row.fails_with_free_bytes = max(free, row.fails_with_free_bytes or 0)
        elif free is not None and not tried.error:
            row.works_with_free_bytes = min(free, row.works_with_free_bytes or free)

    def _add_fault(self, fault: Fault) -> None:
        """Each has a file from the moment it is seen, so that a run cut short still leaves one."""
        kind = fault.error_key, fault.algorithm, fault.provoked and fault.conditions.setup
        # A file that shows it in one steady process makes any other needless.
        is_known = self._written & {(kind, fault.load_key), (kind, (False, False))}
        if is_known or not _is_worth_a_file(fault) or len(self._written) == _MOST_REPRODUCERS:
            return
        self._written.add((kind, fault.load_key))
        case = fault.case if isinstance(fault.case, CudnnCase) else HANDLE_TEST_CONV
        calls, launches, where = 1, 1, (fault.gpu, fault.workload or "")
        if not (fault.provoked or fault.recurs):
            if is_start_up(fault) or fault.conditions.relaunch:
                launches = max(_LEAST_LAUNCHES, TIMES_THE_USUAL_WAIT * self._trials[where])
            else:
                calls = max(
                    _LEAST_CALLS,
                    TIMES_THE_USUAL_WAIT * self._workload_counters.get(where, WorkloadCounter()).calls,
                )
        file = f"repro/{len(self._written):02d}-{case.op if fault.case else 'handle'}.cpp"
        self.reproducers[file] = Reproducer(
            file=file,
            fault=fault,
            case=case,
            calls=calls,
            launches=launches,
            detail="triage did not get to it",
        )
