"""Takes up faults one at a time, the most telling first, within one budget of time."""

import asyncio
import contextlib
from collections.abc import Sequence

from stressgpu.diagnose.evidence import Evidence
from stressgpu.diagnose.experiment_results import InvestigationResults
from stressgpu.diagnose.findings import Diagnosis
from stressgpu.diagnose.workarounds import workarounds
from stressgpu.model.faults import Fault
from stressgpu.model.machine import DEFAULT_MEMORY_SHARE, CudnnCopy
from stressgpu.run.supervisor import Supervisor
from stressgpu.run.trial_runner import TrialRunner
from stressgpu.triage.investigation import Investigation, TriageContext, may_be_the_setup

_LEAST_SECONDS = 1.0
_LEAST_SEARCH_SECONDS = 3.0
_SHARE_OF_THE_FIRST = 0.7  # of the time that is left, while other faults wait


def _order(fault: Fault) -> tuple[bool, bool, bool]:
    """The host underlies everything, and a fault with no cuDNN in it can explain those with."""
    return fault.gpu is not None, fault.in_cudnn, fault.conditions.processes > 1


def _periods_differ(one: Fault, other: Fault) -> bool:
    """A weak supply may fail seldom at one period of the load, and readily at another."""
    return one.conditions.period != other.conditions.period


class InvestigationQueue:
    def __init__(
        self,
        supervisor: Supervisor,
        evidence: Evidence,
        copies: Sequence[CudnnCopy],
        seconds: float,
        thorough: bool = True,
    ) -> None:
        """Unless `thorough`, it leaves alone what the facts explain, and varies only the set-up."""
        self._supervisor, self._evidence, self._seconds = supervisor, evidence, seconds
        share = evidence.started.memory_share or DEFAULT_MEMORY_SHARE
        self._means = TriageContext(supervisor, evidence, TrialRunner(supervisor), copies, share, thorough)
        self._spent = 0.0

    @property
    def has_work(self) -> bool:
        return self._seconds - self._spent >= _LEAST_SECONDS and bool(self._waiting())

    async def run(self) -> None:
        clock, trial_runner = self._supervisor.clock, self._means.trial_runner
        tested: set[str | None] = set()
        while self.has_work:
            started, (fault, *rest) = clock(), self._waiting()
            others_wait = any(
                other.error_and_conditions_key != fault.error_and_conditions_key
                or _periods_differ(other, fault)
                for other in rest
            )
            seconds = (self._seconds - self._spent) * (_SHARE_OF_THE_FIRST if others_wait else 1)
            # A fault that took long to show is given as long to come back.
            search = min(seconds / 2, max(_LEAST_SEARCH_SECONDS, started - self._spent))
            untested = None if fault.gpu in tested else workarounds(self._evidence).setup
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(seconds):
                    await Investigation(self._means, fault).run(search, untested)
            tested |= set(self._parts_tested(fault))
            await trial_runner.clear()
            self._spent += clock() - started

    def _parts_tested(self, fault: Fault) -> list[str | None]:
        latest = list(self._evidence.investigations.values())[-1:]
        return [
            fault.gpu for investigation in latest if any(arm.tries for arm in investigation.changing("host"))
        ]

    def _waiting(self) -> list[Fault]:
        diagnosis = Diagnosis(self._evidence)
        stuck = {fault.gpu for fault in diagnosis.faults if fault.topic == "unkillable"}
        waiting = []
        for fault, explanation in diagnosis.explained():
            can_run = self._evidence.gpu(fault.gpu) is not None or fault.component == "cpu"
            if not can_run or fault.kind == "telemetry" or fault.gpu in stuck or diagnosis.is_lost(fault.gpu):
                continue
            if diagnosis.has_hardware_fault(None) or diagnosis.proved(fault):
                continue
            if any(
                self._has_dealt_with(each, fault, diagnosis)
                for each in self._evidence.investigations.values()
            ):
                continue
            if explanation is None or (
                self._means.thorough and (explanation.side == "software" or may_be_the_setup(fault))
            ):
                waiting.append(fault)
        return sorted(waiting, key=_order)

    def _has_dealt_with(
        self, investigation: InvestigationResults, fault: Fault, diagnosis: Diagnosis
    ) -> bool:
        """For a fault that the inquiry has proved nothing about."""
        tried, drawn = investigation.fault, diagnosis.conclusions.get(investigation.number)
        if tried.error_and_conditions_key != fault.error_and_conditions_key or (
            drawn and drawn.cause == "cudnn-bug"
        ):
            return False
        was_brief = tried.gpu is not None and not investigation.changing("gpu")
        if was_brief and self._means.thorough and not (drawn or diagnosis.has_hardware_fault(tried.gpu)):
            return False  # what was suspected has been cleared, so the full inquiry is still to do
        left_open = investigation.having("undecided", "steady") or investigation.having("not-run", "steady")
        if left_open and not drawn and _periods_differ(tried, fault):
            return False
        both_suspected = diagnosis.suspected_cause(tried) and diagnosis.suspected_cause(fault)
        return bool(tried.gpu == fault.gpu or both_suspected or investigation.having("fails", "gpu"))
