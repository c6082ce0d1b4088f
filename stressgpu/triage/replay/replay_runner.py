"""Every try of one `repro`, on one GPU or on the host."""

import itertools
import math
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from stressgpu.diagnose.evidence import Evidence
from stressgpu.model.cases import Case
from stressgpu.model.events import ReplayRan, WarningIssued, WorkIncomplete
from stressgpu.model.faults import Fault
from stressgpu.model.machine import Gpu
from stressgpu.model.seeds import derive
from stressgpu.model.trials import REPRO, Conditions, ReproCondition, Setup, Trial
from stressgpu.run.supervisor import Supervisor
from stressgpu.triage.replay.conditions import CONDITIONS, Condition
from stressgpu.triage.replay.launch import Launch, launch
from stressgpu.triage.replay.provoked_faults import PROVOKING, is_invalid_try

_LEAST_LOOP_SECONDS, _MOST_LOOP_SECONDS = 0.25, 30.0
_TRIES_IN_A_CHASE = 20  # where the time allows no more than that many of the longest
_TRIES_TO_SEARCH = 10  # for a provoking condition, when only a time was given


@dataclass(frozen=True)
class ReplayPlan:
    conditions: Sequence[ReproCondition]
    tries: int | None  # under each condition
    seconds: float | None  # for them all. Whichever limit comes first ends a condition
    fail_fast: bool = False
    kills: bool = False
    most_processes: int = 1


def _error(fault: Fault) -> str:
    if fault.call and fault.status:
        return f"{fault.call} returned {fault.status}"
    return "a wrong result" if fault.mismatch else fault.signal or fault.status or f"a {fault.kind}"


class ReplayRunner:
    def __init__(
        self,
        supervisor: Supervisor,
        evidence: Evidence,
        gpu: Gpu | None,
        cases: Sequence[Case],
        plan: ReplayPlan,
    ) -> None:
        self._supervisor, self._evidence, self._gpu, self._plan = supervisor, evidence, gpu, plan
        self._uuid = gpu.uuid if gpu else None
        peers = [uuid for uuid in (gpu.peers if gpu else ()) if evidence.gpu(uuid)]
        to_peer = any(case.needs_peer for case in cases)
        conditions = Conditions(
            setup=Setup(pinned=False),
            must_fit=True,
            any_engine=True,
            as_a_program=any(case.library == "cudnn" for case in cases),
            peer=peers[0] if to_peer and peers else None,
        )
        self._trial = Trial(workload=REPRO, cases=tuple(cases), conditions=conditions, exact_sizes=True)
        self._not_run_anyway: set[int] | None = None  # known once a clean try has passed
        self._stopped = False

    async def run(self) -> None:
        plan, clock = self._plan, self._supervisor.clock
        until = clock() + (plan.seconds or math.inf)
        names = [name for name in CONDITIONS if name in plan.conditions and (self._gpu or name == "clean")]
        # A fault is put down to a provocation only where the same work has passed without it.
        if "clean" not in names and (self._gpu is None or PROVOKING.keys() & names):
            await self._series("clean", 1, math.inf)
        for number, name in enumerate(sorted(names, key=lambda name: name != "clean")):
            tries = plan.tries or (_TRIES_TO_SEARCH if name in PROVOKING else None)
            await self._series(name, tries, (until - clock()) / (len(names) - number))

    async def _series(self, name: ReproCondition, tries: int | None, seconds: float) -> None:
        clock, condition = self._supervisor.clock, CONDITIONS[name](self._gpu, self._trial, self._evidence)
        if self._stopped or (name in PROVOKING and self._not_run_anyway is None):
            why = "an earlier try failed" if self._stopped else "the cases do not pass even without it"
            self._supervisor.record(ReplayRan(gpu=self._uuid, condition=name, problem=why))
            return
        if problem := condition.problem():
            self._fall_short(name, problem)
            return
        until, done = clock() + seconds, 0
        chasing = tries is None and name not in PROVOKING
        loop_seconds = min(_MOST_LOOP_SECONDS, seconds / _TRIES_IN_A_CHASE) if chasing else 0.0
        for number in itertools.count():
            if self._stopped or done == tries or (done and clock() >= until):
                return
            trial = self._trial_of(number, condition, max(_LEAST_LOOP_SECONDS, loop_seconds))
            seen = await self._launch(name, condition, trial, killed=self._plan.kills and number % 2 == 1)
            if condition.adapts_to(seen):
                continue
            outcome = self._judge(name, trial, seen)
            if outcome.problem:
                self._fall_short(name, outcome.problem)
                return
            condition.learn(failed=outcome.error is not None)
            self._supervisor.record(outcome)
            done += 1

    def _trial_of(self, number: int, condition: Condition, seconds: float) -> Trial:
        """Every other try has the cases' own inputs, and the rest have new ones."""
        trial = replace(self._trial, seconds=seconds, conditions=condition.applied(self._trial.conditions))
        if number % 2 == 0:
            return trial
        return replace(
            trial, cases=tuple(replace(case, seed=derive(case.seed, number)) for case in trial.cases)
        )

    async def _launch(self, name: ReproCondition, condition: Condition, trial: Trial, killed: bool) -> Launch:
        with tempfile.TemporaryDirectory(prefix="stressgpu-cache-", ignore_cleanup_errors=True) as cache:
            own_cache = {"CUDA_CACHE_PATH": cache} if name == "cold-cache" else {}
            supervisor = self._supervisor.with_variables(own_cache)
            return await launch(
                supervisor, self._gpu, trial, name, self._plan.most_processes, condition.prelude, killed
            )

    def _judge(self, name: ReproCondition, trial: Trial, seen: Launch) -> ReplayRan:
        outcome = ReplayRan(gpu=self._uuid, condition=name, free_bytes=trial.conditions.leave_free)
        if real := [fault for fault in seen.faults if not fault.provoked]:
            self._stopped = self._plan.fail_fast or any(fault.topic == "unkillable" for fault in real)
            return replace(outcome, error=_error(real[0]))
        if context_lost := [fault for fault in seen.faults if is_invalid_try(fault, name)]:
            why = "the driver took too long over compiling" if context_lost[0].kind == "hang" else None
            return replace(outcome, problem=why or f"stressgpu's own kernels gave {context_lost[0].status}")
        if seen.faults:
            return replace(outcome, error=_error(seen.faults[0]), provoked=True)
        not_run = seen.not_run(trial)
        if name in PROVOKING and (refused := not_run.keys() - (self._not_run_anyway or set())):
            return replace(outcome, error=not_run[min(refused)], provoked=True)
        if None in seen.refusals or not seen.checked_calls:
            return replace(outcome, problem=seen.skip_reason)
        if name not in PROVOKING:
            self._say_what_was_not_run(trial, not_run)
        if name == "clean":
            self._not_run_anyway = set(not_run)
        return outcome

    def _say_what_was_not_run(self, trial: Trial, reasons: dict[int, str]) -> None:
        step = "Deal with that, or name the cuDNN that your program uses with `--cudnn`."
        for number, reason in reasons.items():
            # The first is the one that failed for the user, so nothing is ruled out without it.
            said, message = (
                WarningIssued if number else WorkIncomplete,
                f"{trial.cases[number].label} was not run: {reason}.",
            )
            self._supervisor.record(said(gpu=self._uuid, message=message, next_step=step))

    def _fall_short(self, name: ReproCondition, problem: str) -> None:
        self._supervisor.record(ReplayRan(gpu=self._uuid, condition=name, problem=problem))
        message = f"The tries under `{name}` could not be made: {problem}."
        step = "Deal with that, and run again."
        self._supervisor.record(WorkIncomplete(gpu=self._uuid, message=message, next_step=step))
