"""`bench`: measures the speed of cuDNN calls, and checks their results."""

import asyncio
from dataclasses import dataclass
from pathlib import Path

from rich.console import Console

from stressgpu.machine.host_memory import available_bytes
from stressgpu.model.events import ComparedWith
from stressgpu.model.report import Report
from stressgpu.model.trials import BENCH
from stressgpu.readers.bench_reports import read_bench
from stressgpu.run.bench_passes import BenchPasses, BenchPlan
from stressgpu.run.preflight_checks import try_cudnn
from stressgpu.session.session import RunContext, RunPlan, run_session
from stressgpu.session.shared_options import MAX_MINUTES, MAX_PROCESSES, SharedOptions, require_range
from stressgpu.triage.triage import Triage

_MAX_BENCH_MINUTES = 10  # every sample is kept in memory


@dataclass(frozen=True)
class BenchOptions:
    """The options of `bench`, as the user gave them."""

    compare: Path | None = None
    minutes: float = 1
    procs: int = 4
    triage_minutes: float = 5


def bench(shared: SharedOptions, options: BenchOptions, console: Console) -> tuple[Report, Path]:
    """Runs the benchmark on every GPU, then triages any faults. Returns the report and the run folder."""
    require_range("--minutes", options.minutes, 0.001, _MAX_BENCH_MINUTES)
    require_range("--triage-minutes", options.triage_minutes, 0, MAX_MINUTES)
    require_range("--procs", options.procs, 1, MAX_PROCESSES)
    plan = BenchPlan(60 * options.minutes, shared.chosen_seed(), options.procs)
    earlier = options.compare and read_bench(options.compare, simulated=shared.simulate is not None)

    async def work(context: RunContext) -> None:
        supervisor = context.supervisor
        # This also compiles the checks and reads the libraries from disk, so the first pass is not slower.
        await try_cudnn(supervisor, context.gpus, plan.seed)
        max_processes = available_bytes() // supervisor.worker_bytes // max(1, len(context.gpus))
        async with asyncio.TaskGroup() as group:
            for gpu in context.gpus:
                group.create_task(BenchPasses(supervisor, gpu, plan, max_processes).run())
        triage = Triage(
            supervisor, context.evidence, context.other_cudnn, 60 * options.triage_minutes, context.folder
        )
        await triage.run_experiments()
        await triage.prepare_reproducers()

    initial_events = (ComparedWith(earlier=earlier),) if earlier else ()
    run_plan = RunPlan(
        BENCH, plan.seed, (BENCH,), (), work, plan.seconds, runs_preflight=True, initial_events=initial_events
    )
    return run_session(shared, run_plan, console)
