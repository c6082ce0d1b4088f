"""`burn`: stress every GPU and the host, and check every result."""

from dataclasses import dataclass
from pathlib import Path

from rich.console import Console

from stressgpu.diagnose.findings import Diagnosis
from stressgpu.diagnose.workarounds import workarounds
from stressgpu.model.errors import UsageError
from stressgpu.model.events import RunEnded, Skipped
from stressgpu.model.machine import DEFAULT_MEMORY_SHARE
from stressgpu.model.report import Report
from stressgpu.run.preflight import try_cudnn
from stressgpu.run.schedule import BurnPlan, Schedule
from stressgpu.session.session import RunContext, RunPlan, run_session
from stressgpu.session.shared_options import MOST_MINUTES, SharedOptions, names_in, require_range
from stressgpu.triage.triage import Triage
from stressgpu.workloads import GPU_WORKLOADS, HOST_WORKLOADS

WORKLOAD_NAMES = tuple(workload.name for workload in (*GPU_WORKLOADS, *HOST_WORKLOADS))
MOST_PROCESSES = 64
_PULSE_NOTICE = (
    "`pulse` will switch the full load on and off, which can reboot a machine whose power supply is weak. "
    "Save your work, or press Ctrl-C and run with `--skip pulse`."
)


@dataclass(frozen=True)
class BurnOptions:
    minutes: float = 30
    workloads: str | None = None
    skip: str | None = None
    procs: int = 4
    memory: str | None = None
    fail_fast: bool = False
    expect_gpus: int | None = None
    strict: bool = False
    triage_minutes: float = 5


def _workload_names(option: str, text: str | None) -> list[str]:
    names = [] if text is None else names_in(option, text.lower())
    for name in names:
        if name not in WORKLOAD_NAMES:
            raise UsageError(
                f"{option}: no workload is named {name!r}; there are {', '.join(WORKLOAD_NAMES)}"
            )
    return names


def _memory_share(text: str | None) -> float | None:
    if text is None:
        return None
    try:
        percent = float(text.strip().removesuffix("%"))
    except ValueError:
        raise UsageError(
            f"--memory takes a percentage of free memory, such as 95%, and not {text!r}"
        ) from None
    require_range("--memory, a percentage,", percent, 1, 100)
    return percent / 100


async def _burn_and_triage(site: RunContext, plan: BurnPlan, options: BurnOptions) -> RunEnded | None:
    """Triage has the machine to itself: after the doctor's checks, between rounds, and at the end."""
    evidence = site.evidence

    def must_stop() -> bool:
        """A fault of the software's is no reason to stop testing the hardware."""
        explanations = Diagnosis(evidence).explanations if options.fail_fast else ()
        return any(each is None or each.side != "software" for each in explanations)

    await try_cudnn(site.supervisor, site.gpus, plan.seed)
    triage = Triage(site.supervisor, evidence, site.other_copies, 60 * options.triage_minutes, site.folder)
    schedule = Schedule(site.supervisor, plan, site.gpus)
    while True:
        await triage.run_experiments()
        if schedule.finished or must_stop():
            await triage.prepare_reproducers()
            return None if schedule.finished else RunEnded(how="fail-fast")
        await schedule.run(lambda: workarounds(evidence), pause=lambda: triage.has_work, stop=must_stop)


def plan_burn(shared: SharedOptions, options: BurnOptions) -> RunPlan:
    """Checks the options, and runs nothing."""
    require_range("--minutes", options.minutes, 0.001, MOST_MINUTES)
    require_range("--triage-minutes", options.triage_minutes, 0, MOST_MINUTES)
    require_range("--procs", options.procs, 1, MOST_PROCESSES)
    if options.expect_gpus is not None:
        require_range("--expect-gpus", options.expect_gpus, 1, 1024)
    named, skipped = (
        _workload_names("--workloads", options.workloads),
        _workload_names("--skip", options.skip),
    )
    chosen = [name for name in named or WORKLOAD_NAMES if name not in skipped]
    if not chosen:
        raise UsageError("--skip leaves no workload to run")
    memory_share = _memory_share(options.memory)
    plan = BurnPlan(
        gpu_workloads=[workload for workload in GPU_WORKLOADS if workload.name in chosen],
        host_workloads=[workload for workload in HOST_WORKLOADS if workload.name in chosen],
        seconds=60 * options.minutes,
        seed=shared.chosen_seed(),
        processes=options.procs,
        memory_share=memory_share or DEFAULT_MEMORY_SHARE,
        named=frozenset(named),
    )

    async def work(site: RunContext) -> RunEnded | None:
        supervisor, gpus = site.supervisor, site.gpus
        everything = [(gpu.uuid, workload.name) for gpu in gpus for workload in GPU_WORKLOADS]
        for uuid, name in [*everything, *((None, workload.name) for workload in HOST_WORKLOADS)]:
            if name not in chosen:
                reason = "left out by " + ("--skip" if name in skipped else "--workloads")
                supervisor.record(Skipped(gpu=uuid, workload=name, reason=reason, applies=False))
        return await _burn_and_triage(site, plan, options)

    return RunPlan(
        command="burn",
        seed=plan.seed,
        gpu_workloads=tuple(workload.name for workload in plan.gpu_workloads),
        host_workloads=tuple(workload.name for workload in plan.host_workloads),
        work=work,
        seconds=plan.seconds,
        strict=options.strict,
        examines=bool(plan.gpu_workloads),
        expected_gpus=options.expect_gpus,
        memory_share=memory_share,
        announcement=_PULSE_NOTICE if "pulse" in chosen and shared.simulate is None else "",
    )


def burn(shared: SharedOptions, options: BurnOptions, console: Console) -> tuple[Report, Path]:
    return run_session(shared, plan_burn(shared, options), console)
