"""Investigates one fault: reproduces it, tests the components, then alternates the baseline and changes."""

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
from stressgpu.triage import experiments
from stressgpu.triage.classify_try import TryScorer
from stressgpu.triage.experiment_runner import ExperimentRunner
from stressgpu.triage.experiments import ExperimentPlan
from stressgpu.verify.load_patterns import REST_PER_CALL
from stressgpu.workloads.base import highest_power_dtype

_FIRST_TRY_SECONDS, _MAX_TRY_SECONDS = 0.25, 8.0
_COMPONENT_TEST_SECONDS = 2.0
# A fault has stopped after this many times the usual number of tries between two failures.
_GAPS_UNTIL_STOPPED, _GAPS_UNTIL_STOPPED_IF_SUSPECTED = 24, 3
# Tries of one experiment run in blocks, because each change of set-up needs a new process.
_BLOCK_SIZES = (3, 3, 6, 12)
# Once the cause is known, these experiments only add detail, so the investigation does not wait for them.
_OPTIONAL_CHANGES: tuple[Change, ...] = ("one-process", "light", "engine", "api")


@dataclass(frozen=True)
class TriageContext:
    """The objects and settings that all investigations share."""

    supervisor: Supervisor
    evidence: Evidence
    runner: ExperimentRunner
    other_cudnns: Sequence[CudnnCopy]  # the installations other than the one under test
    memory_share: float
    thorough: bool  # if false, only the set-up is varied, and no heavy load is put on the GPU


class Investigation:
    """Runs experiments on one fault, until more tries cannot change the conclusion."""

    def __init__(self, context: TriageContext, fault: Fault) -> None:
        evidence = self._evidence = context.evidence
        self._context, self._fault, self._number = context, fault, len(evidence.investigations) + 1
        self._record, self._clock = context.supervisor.record, context.supervisor.clock
        self._gpu, self._scorer = evidence.gpu(fault.gpu), TryScorer(self._number, fault)
        self._baseline = experiments.baseline(fault, self._gpu, evidence.started.seed)
        self._try_seconds = max(_FIRST_TRY_SECONDS, 2 * (fault.conditions.period or 0))
        diagnosis = Diagnosis(evidence)
        self._suspected = diagnosis.suspected_cause(fault)
        self._thorough = (
            context.thorough and not self._suspected and not diagnosis.has_hardware_fault(fault.gpu)
        )
        healthy_gpus = (
            gpu
            for gpu in evidence.discovery.gpus
            if gpu != self._gpu and not diagnosis.has_hardware_fault(gpu.uuid)
        )
        self._other_gpus = sorted(
            healthy_gpus, key=lambda gpu: not evidence.are_identical_gpus(fault.gpu, gpu.uuid)
        )

    async def run(self, search_seconds: float, component_test_setup: Setup | None) -> None:
        """Runs the experiments. With `component_test_setup`, also tests the GPU's components and the host."""
        # Count one more for `alone`, which is added if the fault recurs only with every GPU under load.
        controls = sum(change.problem is None for change in self._changes()) + (
            self._thorough and bool(self._other_gpus)
        )
        self._record(InvestigationStarted(inquiry=self._number, fault=self._fault, controls=controls))
        self._record_planned(self._changes())
        recurred = await self._try(self._reproduction)
        if self._thorough and self._gpu and component_test_setup:
            await self._test_components(self._gpu, component_test_setup)
        if not (recurred or (self._thorough and await self._search(search_seconds))):
            self._record_stop("the fault could not be reproduced")
            return
        self._record_planned(self._changes())
        await self._compare()

    @property
    def _reproduction(self) -> ExperimentPlan:
        """The experiment that first tries to reproduce the fault."""
        description = "initial attempts to reproduce the fault"
        if self._baseline.loaded_gpus:
            return self._baseline.changed(
                "again", f"{description}, with all other GPUs under load", subject="company"
            )
        return self._baseline.changed("again", description, subject="")

    def _changes(self) -> list[ExperimentPlan]:
        """Returns the experiments to compare with the baseline. Each changes one thing."""
        base, fault = self._baseline, self._fault
        if self._gpu is None:
            return list(experiments.other_cores(base))
        changes = list(experiments.setup_changes(base, self._evidence.installation))
        if self._suspected and self._suspected.cause == "gpu-memory-exhausted":
            problem = "stressgpu does not stop other programs"
            changes.append(base.changed("more-memory", "with more memory free", problem=problem))
        if self._thorough:
            changes.append(experiments.other_gpu(base, self._other_gpus))
            changes += experiments.library_changes(
                base, self._context.supervisor.machine.cudnn, self._context.other_cudnns
            )
            changes += experiments.load_changes(base, fault)
        return changes

    async def _test_components(self, gpu: Gpu, setup: Setup) -> None:
        *gpu_tests, host_test = experiments.part_tests(
            gpu, setup, self._context.memory_share, self._fault.input_seed or 0
        )
        async with asyncio.TaskGroup() as group:
            group.create_task(self._try(host_test, len(gpu_tests) * _COMPONENT_TEST_SECONDS))
            for test in gpu_tests:
                await self._try(test, _COMPONENT_TEST_SECONDS)

    async def _search(self, seconds: float) -> bool:
        """Tries to reproduce the fault, and returns whether it recurred.

        The tries get longer. In the second half of the time, every GPU is under load, as in the burn.
        """
        started, shortest = self._clock(), self._try_seconds
        others = tuple(self._other_gpus) if self._gpu and not self._baseline.trial.conditions.peer else ()
        while self._clock() - started < seconds and not self._hardware_is_faulty(Diagnosis(self._evidence)):
            if self._clock() - started > seconds / 2 and others != self._baseline.loaded_gpus:
                self._baseline, self._try_seconds = (
                    dataclasses.replace(self._baseline, loaded_gpus=others),
                    shortest,
                )
            if await self._try(self._reproduction):
                return True
            if self._evidence.investigations[self._number].having("not-run", "again"):
                break
            self._try_seconds = max(
                self._try_seconds, min(2 * self._try_seconds, _MAX_TRY_SECONDS, seconds / 8)
            )
        return False

    async def _compare(self) -> None:
        """Alternates blocks of baseline tries with blocks of each change, until none is undecided."""
        investigation, passes_in_a_row = self._evidence.investigations[self._number], 0
        for block in itertools.chain(_BLOCK_SIZES, itertools.repeat(_BLOCK_SIZES[-1])):
            for _ in range(block):
                if not self._useful_experiments():
                    break
                passes_in_a_row = 0 if await self._try(self._baseline) else passes_in_a_row + 1
                if investigation.arms["nothing", ""].problem:
                    return self._record_stop("the baseline could not be run again")
            if self._fault_has_stopped(passes_in_a_row):
                return self._record_stop("the fault stopped occurring")
            for change in self._changes():
                for _ in range(block):
                    if (change.change, change.subject) in self._useful_experiments():
                        await self._try(change)
            if not self._useful_experiments():
                return self._record_stop("the cause was already known", untried_only=True)
        return None

    def _fault_has_stopped(self, passes_in_a_row: int) -> bool:
        """Returns whether the baseline has passed too many times in a row for a fault of this frequency."""
        arms = self._evidence.investigations[self._number].unchanged
        usual_gap = (sum(arm.tries for arm in arms) - passes_in_a_row) / sum(arm.failures for arm in arms)
        return (
            passes_in_a_row
            >= (_GAPS_UNTIL_STOPPED_IF_SUSPECTED if self._suspected else _GAPS_UNTIL_STOPPED) * usual_gap
        )

    def _hardware_is_faulty(self, diagnosis: Diagnosis) -> bool:
        """Returns whether the GPU or the host is faulty, so that most experiments would show nothing."""
        host_test_failed = bool(self._evidence.investigations[self._number].having("fails", "host"))
        return (
            diagnosis.has_hardware_fault(self._fault.gpu)
            or diagnosis.has_hardware_fault(None)
            or host_test_failed
        )

    def _useful_experiments(self) -> set[tuple[Change, str]]:
        """Returns the change and subject of each experiment for which more tries are still useful."""
        diagnosis, investigation = Diagnosis(self._evidence), self._evidence.investigations[self._number]
        conclusion = diagnosis.conclusions.get(self._number)
        undecided = {
            key for key, arm in investigation.arms.items() if investigation.outcome(arm) == "undecided"
        }
        undecided = {key for key in undecided if key[0] not in ("again", "nothing", *PART_TESTS)}
        if (
            conclusion
            and conclusion.cause == "gpu-compute-fault"
            and self._evidence.telemetry[self._fault.gpu or ""].ran_hot
        ):
            return undecided & {("light", "")}  # a light load distinguishes overheating from a faulty chip
        tries = sum(arm.tries for arm in investigation.unchanged)
        if (
            not conclusion
            and (self._fault.component, self._fault.library) == ("compute", None)
            and tries < _GAPS_UNTIL_STOPPED
            and not self._hardware_is_faulty(diagnosis)
        ):
            return undecided | {("nothing", "")}  # the baseline alone can show that the errors are random
        if conclusion and (conclusion.fix or (conclusion.confidence == "certain" and not self._suspected)):
            return set()
        if conclusion and not self._suspected:
            return undecided if any(change not in _OPTIONAL_CHANGES for change, _ in undecided) else set()
        if self._hardware_is_faulty(diagnosis):
            # A faulty GPU does not rule out a broken installation as well.
            setup_is_suspect = may_be_caused_by_setup(self._fault) and not diagnosis.is_lost(self._fault.gpu)
            return {key for key in undecided if setup_is_suspect and key[0] in SETUP_CHANGES}
        return undecided if any(change != "one-process" for change, _ in undecided) else set()

    async def _try(self, experiment: ExperimentPlan, seconds: float | None = None) -> bool:
        """Runs and records one try, and returns whether it failed."""
        runner, seconds = self._context.runner, seconds or self._try_seconds
        if experiment.change == "light":
            seconds *= 1 + REST_PER_CALL  # so that it makes about as many calls as the baseline
        trials = [(experiment.gpu, experiment.trial, experiment.fresh)]
        trials += [
            (gpu, experiments.background_trial(experiment, highest_power_dtype(gpu)), False)
            for gpu in experiment.loaded_gpus
        ]
        async with asyncio.TaskGroup() as group:
            tasks = [
                group.create_task(runner.run(gpu, replace(trial, seconds=seconds), fresh))
                for gpu, trial, fresh in trials
            ]
        outcome, *other_outcomes = (task.result() for task in tasks)
        for fault in (
            *(fault for other in other_outcomes for fault in other.faults),
            *self._scorer.new_faults(experiment, outcome),
        ):
            self._record(FaultSeen(fault=fault))
        self._record(result := self._scorer.score(experiment, outcome))
        return bool(result.failures)

    def _record_planned(self, changes: Iterable[ExperimentPlan]) -> None:
        """Records the planned experiments, so that the report of an interrupted run lists those not run."""
        known = self._evidence.investigations[self._number].arms
        for change in changes:
            if (change.change, change.subject) not in known:
                self._record(self._scorer.empty_event(change, change.problem))

    def _record_stop(self, reason: str, untried_only: bool = False) -> None:
        """Records why the undecided experiments get no more tries."""
        investigation = self._evidence.investigations[self._number]
        for change in self._changes():
            arm = investigation.arms.get((change.change, change.subject))
            if arm and investigation.outcome(arm) == "undecided" and not (untried_only and arm.tries):
                self._record(self._scorer.empty_event(change, reason))


def may_be_caused_by_setup(fault: Fault) -> bool:
    """Returns whether a broken installation or environment can cause this kind of fault."""
    return fault.in_cudnn and fault.kind in ("status", "crash")
