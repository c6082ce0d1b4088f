"""What each workload has done, in a size that does not grow with the length of the run."""

from dataclasses import dataclass, field

from msgspec.structs import replace

from stressgpu.diagnose.telemetry import GpuTelemetry
from stressgpu.model.events import Skipped, WorkDone
from stressgpu.model.totals import CaseTotals, WorkTotals

MOST_SKIPS = 100
_MOST_CASES = 1024  # far more than any workload has, but a case that is shrunk to fit gets a new label
# NVML's power is an average over about a second, and a card takes as long to settle its clock.
_SETTLING_SECONDS = 1.0
_GAP_SECONDS = 0.3
_SHORTEST_RATE_SECONDS = 0.5


def is_excuse(skip: Skipped) -> bool:
    return skip.case is None and not skip.applies


@dataclass
class WorkloadCounter:
    """One workload on one GPU, or on the host."""

    seconds: float = 0.0
    calls: int = 0
    checked_calls: int = 0
    running_since: float | None = None
    dtypes: set[str] = field(default_factory=set)
    operations: set[str] = field(default_factory=set)
    steady: dict[str, CaseTotals] = field(default_factory=dict)
    _skips: dict[Skipped, None] = field(default_factory=dict)
    _unlisted_skips: int = 0

    @property
    def heaviest(self) -> tuple[str, CaseTotals] | None:
        return max(self.steady.items(), key=lambda pair: (pair[1].weight, pair[0]), default=None)

    @property
    def skips(self) -> list[Skipped]:
        """Past the first hundred, one entry stands for the rest."""
        listed = list(self._skips)
        if listed and self._unlisted_skips:
            reason = f"{listed[-1].reason}, or another reason that the run's journal gives"
            listed.append(replace(listed[-1], case=f"{self._unlisted_skips:,} more", reason=reason))
        return listed

    @property
    def skip_reason(self) -> str | None:
        """Why a pass may go without this workload."""
        return next((skip.reason for skip in self._skips if is_excuse(skip)), None)

    def skip(self, skipped: Skipped) -> None:
        skipped = replace(skipped, time=0.0)
        if len(self._skips) < MOST_SKIPS or is_excuse(skipped):
            self._skips[skipped] = None
        elif skipped not in self._skips:
            self._unlisted_skips += 1

    def add(self, work: WorkDone, card: GpuTelemetry | None) -> None:
        self.calls += work.calls
        if work.checked_calls:
            self.checked_calls += work.checked_calls
            self.operations.add(work.op)
            if work.dtype:
                self.dtypes.add(work.dtype)
        if not work.steady:
            return
        case = self.steady.get(work.case) or self._new_case(work.case)
        end, seconds = work.time, work.seconds
        start = end - seconds
        if start - case.running_until > _GAP_SECONDS:
            case.running_since = start
        case.running_until, settled = end, case.running_since + _SETTLING_SECONDS
        case.seconds += seconds
        case.flops += work.flops
        case.bytes += work.bytes
        case.in_integers = work.dtype == "int8"
        if card is not None and settled < end:
            for watts in card.watts_between(start if start > settled else settled, end):
                case.power.add(watts)
        if work.flops and seconds >= _SHORTEST_RATE_SECONDS and start + _GAP_SECONDS >= settled:
            case.rates.add(work.flops / seconds)

    def _new_case(self, label: str) -> CaseTotals:
        if len(self.steady) >= _MOST_CASES:
            ranked = sorted(self.steady.items(), key=lambda pair: pair[1].weight)
            self.steady = dict(ranked[_MOST_CASES // 2 :])
        return self.steady.setdefault(label, CaseTotals())

    def totals(self, gpu: str | None, workload: str) -> WorkTotals:
        return WorkTotals(
            gpu=gpu,
            workload=workload,
            seconds=self.seconds,
            calls=self.calls,
            checked_calls=self.checked_calls,
            dtypes=sorted(self.dtypes),
            operations=sorted(self.operations),
            steady=self.steady,
            unlisted_skips=self._unlisted_skips,
        )

    def restore(self, totals: WorkTotals) -> None:
        self.seconds, self.calls, self.checked_calls = totals.seconds, totals.calls, totals.checked_calls
        self.dtypes, self.operations = set(totals.dtypes), set(totals.operations)
        self.steady, self._unlisted_skips = totals.steady, totals.unlisted_skips
