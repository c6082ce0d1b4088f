"""The steps of every run: discover the GPUs, open the journal, supervise the work, and write the reports."""

import asyncio
import dataclasses
import platform
import re
import signal
import sys
import tempfile
import traceback
from collections.abc import Callable, Coroutine, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from msgspec.structs import replace
from rich.console import Console

from stressgpu import __version__
from stressgpu.diagnose.build_report import build_report
from stressgpu.diagnose.evidence import Evidence
from stressgpu.diagnose.rules.installation import is_broken_installation
from stressgpu.model.commands import traits_of
from stressgpu.model.errors import UsageError, WorkerBugError
from stressgpu.model.events import (
    FORMAT,
    Event,
    FaultSeen,
    GpusFound,
    RunEnded,
    RunStarted,
    WarningIssued,
    WorkIncomplete,
)
from stressgpu.model.faults import LIBRARY_LOAD_CALL
from stressgpu.model.machine import CudnnCopy, Gpu, SimulatedSpec
from stressgpu.model.report import Report
from stressgpu.report.console import print_plain
from stressgpu.report.files import write_files
from stressgpu.report.live_view import ProgressView
from stressgpu.report.overwrite_protection import foreign_files, not_replaced_notice
from stressgpu.run import gpu_discovery, preflight_checks, resource_limits
from stressgpu.run.journal import Journal
from stressgpu.run.signal_handling import STOP_SIGNALS
from stressgpu.run.supervisor import Supervisor
from stressgpu.run.telemetry_process import monitored
from stressgpu.run.worker_messages import Found
from stressgpu.session import unfinished_runs
from stressgpu.session.bundle_writer import bundle_if_faulty
from stressgpu.session.machine_identity import current_origin, printable
from stressgpu.session.shared_options import SharedOptions

_TICK_SECONDS = 0.25
_TICKS_PER_SYNC = 4


@dataclass(frozen=True)
class RunContext:
    """What a command's `work` function receives."""

    supervisor: Supervisor
    gpus: Sequence[Gpu]
    evidence: Evidence  # kept up to date with the journal
    other_cudnn: Sequence[CudnnCopy]
    folder: Path


@dataclass(frozen=True)
class RunPlan:
    """What a command is going to run."""

    command: str
    seed: int
    gpu_workloads: tuple[str, ...]
    host_workloads: tuple[str, ...]
    # It returns None if it ran to the end.
    work: Callable[[RunContext], Coroutine[Any, Any, RunEnded | None]] = lambda _: asyncio.sleep(0)
    seconds: float = 0.0
    strict: bool = False
    runs_preflight: bool = False  # inspect the installation and load cuDNN before the work
    set_up_seconds: float | None = None  # replaces the default time limit for a worker's set-up
    expected_gpus: int | None = None
    memory_share: float | None = None
    job_command: Sequence[str] = ()  # the user's own command, with which the command line ends
    announcement: str = ""  # printed before the work starts
    initial_events: tuple[Event, ...] = ()  # written to the journal even if no GPU is found
    # Called with the selected GPUs before anything is written. It may raise UsageError.
    check_gpus: Callable[[Sequence[Gpu]], None] = lambda _: None


def _first_error(error: BaseException) -> BaseException:
    """Returns the first exception in a nested exception group, or `error` itself."""
    return _first_error(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error


def _recorded_arguments(job_command: Sequence[str], scenario_codes: str) -> tuple[str, ...]:
    """Returns the command line with codes for the scenarios, because only the simulator may know them."""
    own = [word for word in sys.argv[1 : len(sys.argv) - len(job_command)] if "--result-file=" not in word]
    line = "\0".join(map(printable, own))
    words = filter(None, re.sub(r"(?<=\0--simulate[=\0])[^\0]*", scenario_codes, line).split("\0"))
    return *words, *["--"] * (bool(job_command) and own[-1:] != ["--"]), *map(printable, job_command)


class Run:
    """One run, from GPU discovery to its reports."""

    stop_signals: Sequence[signal.Signals] = STOP_SIGNALS

    def __init__(self, shared: SharedOptions, plan: RunPlan, console: Console, cache_folder: str) -> None:
        self._shared, self._plan, self._console = shared, plan, console
        self._wanted_gpus = shared.wanted_gpus
        machine, self._other_cudnn = shared.machine(plan.seed)
        self._evidence = Evidence()
        # Events wait here until the options have been validated against the GPUs that were found.
        self._pending_events: list[Event] = list(plan.initial_events)
        self._journal: Journal | None = None
        self._supervisor = Supervisor(machine, self._record, cache_folder)
        if plan.set_up_seconds:
            self._supervisor.deadlines = dataclasses.replace(
                self._supervisor.deadlines, set_up=plan.set_up_seconds
            )
        self._ending: RunEnded | None = None

    async def execute(self) -> tuple[Report, Path]:
        """Runs the plan, and writes the reports. It also writes them after a signal or a bug in stressgpu."""
        main = asyncio.ensure_future(self._discover_and_work())
        self._install_handlers(main)
        try:
            await main
        except asyncio.CancelledError:
            pass
        except Exception as raised:
            self._ending = self._ending_after(_first_error(raised))
        finally:
            await self._supervisor.end_all()
        return self._write_reports()

    def _ending_after(self, error: BaseException) -> RunEnded:
        """Returns how the run has ended because of `error`. Raises UsageError if it gets no report."""
        if limit := resource_limits.error_for(error):
            if self._journal is None:
                raise limit from None
            message, step = limit.args
            self._record(WorkIncomplete(gpu=None, message=message, next_step=step))
            return RunEnded(how="interrupted", detail=message)
        if isinstance(error, UsageError):
            raise error from None
        is_workers = isinstance(error, WorkerBugError)
        return RunEnded(
            how="bug", detail=str(error) if is_workers else "".join(traceback.format_exception(error))
        )

    def _install_handlers(self, main: asyncio.Future[None]) -> None:
        """Makes a signal interrupt `main`, and have no effect after that has ended.

        asyncio's own handlers would be removed with the loop, and a signal would then change the exit code.
        """

        def handler(number: int, _: object) -> None:
            if not main.done():
                main.get_loop().call_soon_threadsafe(self._interrupt, main, signal.Signals(number).name)

        for number in filter(self._handles, self.stop_signals):
            signal.signal(number, handler)

    def _handles(self, number: signal.Signals) -> bool:
        return signal.getsignal(number) != signal.SIG_IGN or number != signal.SIGHUP  # nohup ignores SIGHUP

    def _write_reports(self) -> tuple[Report, Path]:
        with closing(self._journal or self._open_journal()) as journal:
            journal.record(self._ending or RunEnded(how="finished"))
        report = build_report(self._evidence)

        def may_replace(name: str, content: bytes) -> bool:
            """Only `stressgpu report` can have written this run's files before now."""
            if foreign := foreign_files(journal.folder, {name: content}, report, may_be_cut=False):
                print_plain(self._console, not_replaced_notice(journal.folder, name))
            return not foreign

        write_files(report, self._evidence.timeline, journal.folder, may_replace)
        bundle_if_faulty(report, self._evidence, journal.folder, self._console)
        return report, journal.folder

    def _interrupt(self, main: asyncio.Future[None], cause: str) -> None:
        if self._ending is None and main.cancel():
            self._ending = RunEnded(how="interrupted", detail=cause)

    def _record(self, event: Event) -> None:
        if self._journal is None:
            self._pending_events.append(event)
        else:
            self._journal.record(event)

    def _open_journal(self) -> Journal:
        plan, self._journal = self._plan, Journal(self._shared.out, self._evidence.add)
        started = RunStarted(
            format=FORMAT,
            version=__version__,
            command=plan.command,
            seed=plan.seed,
            simulated=isinstance(self._supervisor.machine, SimulatedSpec),
            seconds=plan.seconds,
            gpu_workloads=plan.gpu_workloads,
            host_workloads=plan.host_workloads,
            strict=plan.strict,
            memory_share=plan.memory_share,
            system={"os": platform.platform(), "python": platform.python_version()},
            arguments=_recorded_arguments(plan.job_command, self._shared.scenario_codes(plan.seed)),
            origin=current_origin(),
        )
        for event in (started, *self._pending_events):
            self._journal.record(event)
        return self._journal

    async def _discover_gpus(self) -> tuple[Gpu, ...] | None:
        """Returns the GPUs to test, or None if the run needs a GPU and the machine has none."""
        plan, supervisor = self._plan, self._supervisor
        if not plan.gpu_workloads and plan.expected_gpus is None:
            return ()
        found = await self._inspect_machine()
        if found.cudnn_problem:
            raise UsageError(f"--cudnn {self._shared.cudnn}: {found.cudnn_problem}")
        gpus = gpu_discovery.choose(found.gpus, self._wanted_gpus) if plan.gpu_workloads else ()
        plan.check_gpus(gpus)
        chosen = supervisor.machine.cudnn
        self._record(
            GpusFound(
                gpus=gpus,
                driver=found.driver,
                cudnn=chosen.library if chosen else None,
                other_cudnn=() if self._shared.cudnn else tuple(cudnn.library for cudnn in self._other_cudnn),
                init_error=found.init_error,
            )
        )
        for shortfall in gpu_discovery.shortfalls(found, self._wanted_gpus is None, plan.expected_gpus):
            self._record(shortfall)
        for message in found.untested:
            step = "To test it, put its UUID in CUDA_VISIBLE_DEVICES."
            self._record(WarningIssued(gpu=None, message=message, next_step=step))
        return gpus if found.gpus else None

    async def _inspect_machine(self) -> Found:
        """Lists the GPUs in a worker, and runs the preflight checks if the plan asks for them."""
        cudnn_was_given = self._shared.cudnn is not None
        if not self._plan.runs_preflight:
            return await gpu_discovery.discover(self._supervisor, load_cudnn=cudnn_was_given)
        found = await preflight_checks.discover_and_inspect(
            self._supervisor, not traits_of(self._plan.command).replays_target
        )
        # A file that is not cuDNN 9 is an invalid argument. A broken cuDNN installation is a finding.
        faults = (event.fault for event in self._pending_events if isinstance(event, FaultSeen))
        load_failures = (fault for fault in faults if cudnn_was_given and fault.call == LIBRARY_LOAD_CALL)
        problem = next((fault.detail for fault in load_failures if not is_broken_installation(fault)), None)
        return replace(found, cudnn_problem=problem)

    async def _discover_and_work(self) -> None:
        gpus = await self._discover_gpus()
        journal = self._open_journal()
        if traits_of(self._plan.command).validates_hardware:
            for notice in unfinished_runs.notices(self._shared.out):
                print_plain(self._console, notice)
        if gpus is None:
            return
        if self._plan.announcement:
            self._console.print(self._plan.announcement, markup=False)
        async with monitored(self._supervisor, gpus), asyncio.TaskGroup() as group:
            context = RunContext(self._supervisor, gpus, self._evidence, self._other_cudnn, journal.folder)
            work = group.create_task(self._plan.work(context))
            await self._show_progress(work, journal)
        self._ending = work.result()

    async def _show_progress(self, work: asyncio.Task[RunEnded | None], journal: Journal) -> None:
        """Updates the progress display and syncs the journal to disk, until `work` is done."""
        with closing(ProgressView(self._console, self._evidence)) as view:
            ticks = 0
            while not work.done():
                await asyncio.wait([work], timeout=_TICK_SECONDS)
                if (ticks := ticks + 1) % _TICKS_PER_SYNC == 0:
                    journal.sync()
                view.show(self._supervisor.clock())


def run_session(
    shared: SharedOptions,
    plan: RunPlan,
    console: Console,
    make_run: Callable[[SharedOptions, RunPlan, Console, str], Run] = Run,
) -> tuple[Report, Path]:
    """Runs `plan`, and returns the report and the run folder.

    Call this from the main thread, because it installs signal handlers.
    """
    resource_limits.require_for_workers(loads_cuda=shared.simulate is None and bool(plan.gpu_workloads))
    with tempfile.TemporaryDirectory(prefix="stressgpu-kernels-", ignore_cleanup_errors=True) as cache_folder:
        return asyncio.run(make_run(shared, plan, console, cache_folder).execute())
