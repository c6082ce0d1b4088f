"""`repro`: run one failure again."""

import asyncio
import dataclasses
import os
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import cast

from msgspec.structs import replace
from rich.console import Console

from stressgpu.machine.host_memory import available_bytes
from stressgpu.model.cases import Case
from stressgpu.model.errors import UsageError
from stressgpu.model.events import ReproTargetRead, RunEnded, WarningIssued, WorkIncomplete
from stressgpu.model.machine import GIB, Gpu
from stressgpu.model.report import Report
from stressgpu.model.repro import Target
from stressgpu.model.seeds import derive
from stressgpu.model.trials import REPRO, ReproCondition
from stressgpu.readers.repro_targets import read_target
from stressgpu.run.worker_process import Deadlines
from stressgpu.session.machine_identity import printable
from stressgpu.session.offline_report import offline_report
from stressgpu.session.session import RunContext, RunPlan, run_session
from stressgpu.session.shared_options import MOST_MINUTES, SharedOptions, names_in, require_range
from stressgpu.triage.replay import size_limits
from stressgpu.triage.replay.conditions import CONDITIONS
from stressgpu.triage.replay.replay_runner import ReplayPlan, ReplayRunner
from stressgpu.triage.triage import Triage
from stressgpu.workloads.recipes import RECIPES

_USUAL_TRIES, _MOST_TRIES = 10, 100_000
_SIMULATED_LIMIT = 80 * GIB
_SCALED_DOWN = "The simulated GPUs are tiny, so they run each case scaled down."
_HOLDING_NOTICE = (
    "`memory-held` will take nearly all of the GPU's free memory, "
    "so other programs on it may fail to get any meanwhile."
)


@dataclass(frozen=True)
class ReproOptions:
    tries: int | None = None
    minutes: float | None = None
    under: str | None = None
    dry_run: bool = False
    fail_fast: bool = False
    triage_minutes: float = 5


def _target(name: str, seed: int) -> Target:
    if name in RECIPES:
        recipe = RECIPES[name]
        target = Target(
            kind="recipe",
            name=name,
            cases=recipe.cases,
            notes=(f"It follows this report: {recipe.symptom}.",),
        )
    elif name != "-" and not os.path.lexists(name):
        raise UsageError(f"{name!r} is no file, folder or recipe; the recipes are {', '.join(RECIPES)}")
    elif name == "-" and sys.stdin is None:
        raise UsageError("Standard input is closed.")
    else:
        target = replace(read_target(sys.stdin.buffer if name == "-" else Path(name)), name=printable(name))
    if target.kind in ("case", "run"):
        return target
    seeded = (replace(case, seed=derive(seed, number)) for number, case in enumerate(target.cases))
    return replace(target, cases=tuple(seeded))


def _shortfalls(target: Target) -> Iterator[WorkIncomplete]:
    if target.missed:
        message = f"{target.missed}, which failed in the log, cannot be replayed. Only the other calls were."
        step = "Check the installation with `stressgpu doctor`, and the hardware with `stressgpu burn`."
        yield WorkIncomplete(gpu=None, message=message, next_step=step)


def _plan(options: ReproOptions, kills: bool) -> ReplayPlan:
    require_range("--triage-minutes", options.triage_minutes, 0, MOST_MINUTES)
    if options.tries is not None:
        require_range("--tries", options.tries, 1, _MOST_TRIES)
    if options.minutes is not None:
        require_range("--minutes", options.minutes, 0.001, MOST_MINUTES)
    names = ["clean"] if options.under is None else names_in("--under", options.under.lower())
    for name in names:
        if name not in CONDITIONS:
            raise UsageError(f"--under: no condition is named {name!r}; there are {', '.join(CONDITIONS)}")
    seconds = None if options.minutes is None else 60 * options.minutes
    tries = options.tries or (None if seconds else _USUAL_TRIES)
    return ReplayPlan(cast(list[ReproCondition], names), tries, seconds, options.fail_fast, kills)


class _Repro:
    def __init__(self, target: Target, plan: ReplayPlan, options: ReproOptions, simulated: bool) -> None:
        self._plan, self._options, self._simulated = plan, options, simulated
        cases = [size_limits.runnable(case) for case in target.cases]
        self.on_the_host: list[Case] = [case for case in cases if case.on_host]
        self.on_gpus = [case for case in cases if not case.on_host]

    def _why_too_large(self, case: Case, gpu: Gpu) -> str | None:
        return size_limits.why_too_large(
            case, replace(gpu, total_bytes=_SIMULATED_LIMIT) if self._simulated else gpu
        )

    def vet(self, gpus: Sequence[Gpu]) -> None:
        for gpu in gpus:
            if why := self._why_too_large(self.on_gpus[0], gpu):
                raise UsageError(f"{self.on_gpus[0].label} is too large: {why}")

    def _cases_for(self, gpu: Gpu, site: RunContext) -> list[Case]:
        cases = []
        for case in self.on_gpus:
            if why := self._why_too_large(case, gpu):
                message, step = f"{case.label} was not run: {why}.", "Log the program with a smaller batch."
                site.supervisor.record(WarningIssued(gpu=gpu.uuid, message=message, next_step=step))
            else:
                cases.append(size_limits.as_run_on(gpu, case, scale_down=self._simulated))
        return cases

    async def work(self, site: RunContext) -> RunEnded | None:
        gpus = max(1, len(site.gpus))
        room = available_bytes() // site.supervisor.worker_bytes // gpus
        plan = dataclasses.replace(self._plan, most_processes=room)
        # The CPU's answer to a large RNN is most of a try.
        threads = str(max(1, len(os.sched_getaffinity(0)) // gpus // 2))
        supervisor = site.supervisor.with_variables({"OPENBLAS_NUM_THREADS": threads})
        async with asyncio.TaskGroup() as group:
            for gpu in site.gpus:
                campaign = ReplayRunner(supervisor, site.evidence, gpu, self._cases_for(gpu, site), plan)
                group.create_task(campaign.run())
            if self.on_the_host:
                group.create_task(
                    ReplayRunner(site.supervisor, site.evidence, None, self.on_the_host, plan).run()
                )
        triage = Triage(
            site.supervisor, site.evidence, site.other_copies, 60 * self._options.triage_minutes, site.folder
        )
        await triage.run_experiments()
        await triage.prepare_reproducers()
        return None


def repro(
    shared: SharedOptions, name: str, options: ReproOptions, console: Console
) -> tuple[Report, Path | None]:
    plan, seed = _plan(options, kills=name in RECIPES and RECIPES[name].kills), shared.chosen_seed()
    target, simulated = _target(name, seed), shared.simulate is not None
    if options.dry_run:
        nothing = WorkIncomplete(
            gpu=None, message="This was a dry run.", next_step="Run it without `--dry-run`."
        )
        return offline_report(
            REPRO, [ReproTargetRead(target=target), nothing], shared.out, simulated
        ), shared.out
    if simulated:
        target = replace(target, notes=(*target.notes, _SCALED_DOWN))
    work = _Repro(target, plan, options, simulated)
    patience = Deadlines.set_up + max(map(size_limits.reference_seconds, work.on_gpus), default=0)
    outline = RunPlan(
        command=REPRO,
        seed=seed,
        gpu_workloads=(REPRO,) * bool(work.on_gpus),
        host_workloads=(REPRO,) * bool(work.on_the_host),
        work=work.work,
        seconds=plan.seconds or 0.0,
        examines=bool(work.on_gpus),
        set_up_seconds=None if simulated else patience,
        announcement=_HOLDING_NOTICE if "memory-held" in plan.conditions and not simulated else "",
        opening=(ReproTargetRead(target=target), *_shortfalls(target)),
        vet=work.vet,
    )
    return run_session(shared, outline, console)
