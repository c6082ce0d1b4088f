"""One fault's inquiry: bring it back, test the parts, then interleave the baseline with each change."""

import asyncio
import dataclasses
import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from stressgpu.diagnose.evidence import Evidence
from stressgpu.diagnose.findings import Diagnosis
from stressgpu.model.events import FaultSeen, InvestigationStarted
from stressgpu.model.experiments import PART_TESTS, SETUP_CHANGES, Change
from stressgpu.model.faults import Fault
from stressgpu.model.machine import CudnnCopy, Gpu
from stressgpu.model.trials import Setup
from stressgpu.run.supervisor import Supervisor
from stressgpu.run.trial_runner import TrialRunner
from stressgpu.triage import experiments
from stressgpu.triage.experiments import ExperimentPlan
from stressgpu.triage.try_outcome import Score
from stressgpu.verify.load_patterns import REST_PER_CALL
from stressgpu.workloads.base import highest_power_dtype

_FIRST_TRY_SECONDS, _LONGEST_TRY_SECONDS = 0.25, 8.0
_PART_TEST_SECONDS = 2.0
_QUIET_GAPS, _QUIET_GAPS_IF_SUSPECTED = 24, 3
_BLOCKS = (3, 3, 6, 12)  # tries in a row. Changing the set-up costs a new process
# Once there is an explanation, these only add to its description.
_NOT_WAITED_FOR: tuple[Change, ...] = ("one-process", "light", "engine", "api")


@dataclass(frozen=True)
class TriageContext:
    """What an inquiry has to work with."""

    supervisor: Supervisor
    evidence: Evidence
    trial_runner: TrialRunner
    copies: Sequence[CudnnCopy]  # other than the one under test
    memory_share: float
    thorough: bool  # if not, only the set-up is varied, and the GPU is put under no load


class Investigation:
    def __init__(self, means: TriageContext, fault: Fault) -> None:
        evidence = self._evidence = means.evidence
        self._means, self._fault, self._number = means, fault, len(evidence.investigations) + 1
        self._record, self._clock = means.supervisor.record, means.supervisor.clock
        self._gpu, self._score = evidence.gpu(fault.gpu), Score(self._number, fault)
        self._base = experiments.baseline(fault, self._gpu, evidence.started.seed)
        self._seconds = max(_FIRST_TRY_SECONDS, 2 * (fault.conditions.period or 0))
        diagnosis = Diagnosis(evidence)
        self._suspected = diagnosis.suspected_cause(fault)
        self._thorough = (
            means.thorough and not self._suspected and not diagnosis.has_hardware_fault(fault.gpu)
        )
        sound = (
            gpu
            for gpu in evidence.survey.gpus
            if gpu != self._gpu and not diagnosis.has_hardware_fault(gpu.uuid)
        )
        self._others = sorted(sound, key=lambda gpu: not evidence.are_identical_gpus(fault.gpu, gpu.uuid))

    async def run(self, search_seconds: float, untested_setup: Setup | None) -> None:
        """With `untested_setup`, the GPU's parts and the host are yet to be tested, in that set-up."""
        # One more, for `alone`, which is added if it takes every GPU to bring the fault back.
        controls = sum(change.problem is None for change in self._changes()) + (
            self._thorough and bool(self._others)
        )
        self._record(InvestigationStarted(inquiry=self._number, fault=self._fault, controls=controls))
        self._announce(self._changes())
        came_back = await self._try(self._again)
        if self._thorough and self._gpu and untested_setup:
            await self._test_parts(self._gpu, untested_setup)
        if not (came_back or (self._thorough and await self._search(search_seconds))):
            self._abandon("the fault did not come back")
            return
        self._announce(self._changes())
        await self._compare()

    @property
    def _again(self) -> ExperimentPlan:
        beside = ", with every other GPU loaded" if self._base.company else ""
        return self._base.but("again", f"the same work again{beside}", subject="company" * bool(beside))

    def _changes(self) -> list[ExperimentPlan]:
        base, fault = self._base, self._fault
        if self._gpu is None:
            return list(experiments.other_cores(base))
        changes = list(experiments.setup_changes(base, self._evidence.installation))
        if self._suspected and self._suspected.cause == "gpu-memory-exhausted":
            problem = "stressgpu ends no other program"
            changes.append(base.but("more-memory", "with more memory free", problem=problem))
        if self._thorough:
            changes.append(experiments.other_gpu(base, self._others))
            changes += experiments.library_changes(
                base, self._means.supervisor.machine.cudnn, self._means.copies
            )
            changes += experiments.load_changes(base, fault)
        return changes

    async def _test_parts(self, gpu: Gpu, setup: Setup) -> None:
        *on_the_card, on_the_host = experiments.part_tests(
            gpu, setup, self._means.memory_share, self._fault.input_seed or 0
        )
        async with asyncio.TaskGroup() as group:
            group.create_task(self._try(on_the_host, len(on_the_card) * _PART_TEST_SECONDS))
            for test in on_the_card:
                await self._try(test, _PART_TEST_SECONDS)

    async def _search(self, seconds: float) -> bool:
        """Longer and longer tries, and in the end with every GPU loaded, as in the burn."""
        started, shortest = self._clock(), self._seconds
        others = tuple(self._others) if self._gpu and not self._base.trial.conditions.peer else ()
        while self._clock() - started < seconds and not self._is_beyond_help(Diagnosis(self._evidence)):
            if self._clock() - started > seconds / 2 and others != self._base.company:
                self._base, self._seconds = dataclasses.replace(self._base, company=others), shortest
            if await self._try(self._again):
                return True
            if self._evidence.investigations[self._number].having("not-run", "again"):
                break
            self._seconds = max(self._seconds, min(2 * self._seconds, _LONGEST_TRY_SECONDS, seconds / 8))
        return False

    async def _compare(self) -> None:
        investigation, quiet = self._evidence.investigations[self._number], 0
        for block in itertools.chain(_BLOCKS, itertools.repeat(_BLOCKS[-1])):
            for _ in range(block):
                if not self._wanted():
                    break
                quiet = 0 if await self._try(self._base) else quiet + 1
                if investigation.arms["nothing", ""].problem:
                    return self._abandon("the baseline could not be run again")
            if self._has_gone(quiet):
                return self._abandon("the fault stopped coming back")
            for change in self._changes():
                for _ in range(block):
                    if (change.change, change.subject) in self._wanted():
                        await self._try(change)
            if not self._wanted():
                return self._abandon("the cause was already plain", untried_only=True)
        return None

    def _has_gone(self, quiet: int) -> bool:
        """Whether `quiet` passing tries in a row are too many for so frequent a fault."""
        arms = self._evidence.investigations[self._number].unchanged
        usual_gap = (sum(arm.tries for arm in arms) - quiet) / sum(arm.failures for arm in arms)
        return quiet >= (_QUIET_GAPS_IF_SUSPECTED if self._suspected else _QUIET_GAPS) * usual_gap

    def _is_beyond_help(self, diagnosis: Diagnosis) -> bool:
        host_in_doubt = bool(self._evidence.investigations[self._number].having("fails", "host"))
        return (
            diagnosis.has_hardware_fault(self._fault.gpu)
            or diagnosis.has_hardware_fault(None)
            or host_in_doubt
        )

    def _wanted(self) -> set[tuple[Change, str]]:
        """The changes that more tries could still tell something about."""
        diagnosis, investigation = Diagnosis(self._evidence), self._evidence.investigations[self._number]
        drawn = diagnosis.conclusions.get(self._number)
        undecided = {
            key for key, arm in investigation.arms.items() if investigation.outcome(arm) == "undecided"
        }
        undecided = {key for key in undecided if key[0] not in ("again", "nothing", *PART_TESTS)}
        if (
            drawn
            and drawn.cause == "gpu-compute-fault"
            and self._evidence.cards[self._fault.gpu or ""].ran_hot
        ):
            return undecided & {("light", "")}  # which tells heat from a bad part
        tries = sum(arm.tries for arm in investigation.unchanged)
        if (
            not drawn
            and (self._fault.component, self._fault.library) == ("compute", None)
            and tries < _QUIET_GAPS
            and not self._is_beyond_help(diagnosis)
        ):
            return undecided | {("nothing", "")}  # the baseline alone can show it to be erratic
        if drawn and (drawn.fix or (drawn.confidence == "certain" and not self._suspected)):
            return set()
        if drawn and not self._suspected:
            return undecided if any(change not in _NOT_WAITED_FOR for change, _ in undecided) else set()
        if self._is_beyond_help(diagnosis):
            # A broken card does not rule out a broken installation as well.
            worth_it = may_be_the_setup(self._fault) and not diagnosis.is_lost(self._fault.gpu)
            return {key for key in undecided if worth_it and key[0] in SETUP_CHANGES}
        return undecided if any(change != "one-process" for change, _ in undecided) else set()

    async def _try(self, experiment: ExperimentPlan, seconds: float | None = None) -> bool:
        """Whether it failed."""
        trial_runner, seconds = self._means.trial_runner, seconds or self._seconds
        if experiment.change == "light":
            seconds *= 1 + REST_PER_CALL  # for about as many calls as the baseline makes
        trials = [(experiment.gpu, experiment.trial, experiment.fresh)]
        trials += [
            (gpu, experiments.company_work(experiment, highest_power_dtype(gpu)), False)
            for gpu in experiment.company
        ]
        async with asyncio.TaskGroup() as group:
            tasks = [
                group.create_task(trial_runner.attempt(gpu, replace(trial, seconds=seconds), fresh))
                for gpu, trial, fresh in trials
            ]
        own, *company = (task.result() for task in tasks)
        for fault in (
            *(fault for attempt in company for fault in attempt.faults),
            *self._score.news(experiment, own),
        ):
            self._record(FaultSeen(fault=fault))
        self._record(tried := self._score.tried(experiment, own))
        return bool(tried.failures)

    def _announce(self, changes: Iterable[ExperimentPlan]) -> None:
        """So that a report cut short still says what was left undone."""
        known = self._evidence.investigations[self._number].arms
        for change in changes:
            if (change.change, change.subject) not in known:
                self._record(self._score.event(change, change.problem))

    def _abandon(self, reason: str, untried_only: bool = False) -> None:
        investigation = self._evidence.investigations[self._number]
        for change in self._changes():
            arm = investigation.arms.get((change.change, change.subject))
            if arm and investigation.outcome(arm) == "undecided" and not (untried_only and arm.tries):
                self._record(self._score.event(change, reason))


def may_be_the_setup(fault: Fault) -> bool:
    return fault.in_cudnn and fault.kind in ("status", "crash")
