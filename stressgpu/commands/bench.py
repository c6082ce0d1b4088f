"""`bench`: time cuDNN's calls, and check what they compute."""

import asyncio
from dataclasses import dataclass
from pathlib import Path

from rich.console import Console

from stressgpu.commands.burn import MOST_PROCESSES
from stressgpu.machine.host_memory import available_bytes
from stressgpu.model.events import ComparedWith
from stressgpu.model.report import Report
from stressgpu.model.trials import BENCH
from stressgpu.readers.bench_reports import read_bench
from stressgpu.run.bench_passes import BenchPasses, BenchPlan
from stressgpu.run.preflight import try_cudnn
from stressgpu.session.session import RunContext, RunPlan, run_session
from stressgpu.session.shared_options import MOST_MINUTES, SharedOptions, require_range
from stressgpu.triage.triage import Triage

_MOST_BENCH_MINUTES = 10  # every sample is kept in memory


@dataclass(frozen=True)
class BenchOptions:
    compare: Path | None = None
    minutes: float = 1
    procs: int = 4
    triage_minutes: float = 5


def bench(shared: SharedOptions, options: BenchOptions, console: Console) -> tuple[Report, Path]:
    require_range("--minutes", options.minutes, 0.001, _MOST_BENCH_MINUTES)
    require_range("--triage-minutes", options.triage_minutes, 0, MOST_MINUTES)
    require_range("--procs", options.procs, 1, MOST_PROCESSES)
    plan = BenchPlan(60 * options.minutes, shared.chosen_seed(), options.procs)
    earlier = options.compare and read_bench(options.compare, simulated=shared.simulate is not None)

    async def work(site: RunContext) -> None:
        supervisor = site.supervisor
        # This also compiles the checks and reads the libraries from disk, so the first pass is like the rest.
        await try_cudnn(supervisor, site.gpus, plan.seed)
        room = available_bytes() // supervisor.worker_bytes // max(1, len(site.gpus))
        async with asyncio.TaskGroup() as group:
            for gpu in site.gpus:
                group.create_task(BenchPasses(supervisor, gpu, plan, room).run())
        triage = Triage(
            supervisor, site.evidence, site.other_copies, 60 * options.triage_minutes, site.folder
        )
        await triage.run_experiments()
        await triage.prepare_reproducers()

    opening = (ComparedWith(earlier=earlier),) if earlier else ()
    outline = RunPlan(BENCH, plan.seed, (BENCH,), (), work, plan.seconds, examines=True, opening=opening)
    return run_session(shared, outline, console)
