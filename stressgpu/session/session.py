"""What every run has in common: a survey, a journal, supervision, signals, and a report at the end."""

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
from stressgpu.diagnose.evidence import Evidence
from stressgpu.diagnose.rules.installation import is_broken_installation
from stressgpu.diagnose.verdict import build_report
from stressgpu.model.commands import traits_of
from stressgpu.model.errors import UsageError, WorkerBugError
from stressgpu.model.events import FORMAT, Event, FaultSeen, GpusFound, RunEnded, RunStarted, WarningIssued
from stressgpu.model.faults import LIBRARY_LOAD_CALL
from stressgpu.model.machine import CudnnCopy, Gpu, SimulatedSpec
from stressgpu.model.report import Report
from stressgpu.report.console import print_plain
from stressgpu.report.files import write_files
from stressgpu.report.live_view import ProgressView
from stressgpu.run import gpu_discovery, preflight
from stressgpu.run.journal import Journal
from stressgpu.run.supervisor import Supervisor
from stressgpu.run.telemetry import monitored
from stressgpu.run.worker_messages import Found
from stressgpu.session import unfinished_runs
from stressgpu.session.bundle_writer import bundle_if_faulty
from stressgpu.session.machine_identity import current_origin, printable
from stressgpu.session.shared_options import SharedOptions

_TICK_SECONDS = 0.25
_TICKS_PER_SYNC = 4
_ENDING_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


@dataclass(frozen=True)
class RunContext:
    """What a command's work is given."""

    supervisor: Supervisor
    gpus: Sequence[Gpu]
    evidence: Evidence  # kept up to date with the journal
    other_copies: Sequence[CudnnCopy]
    folder: Path


@dataclass(frozen=True)
class RunPlan:
    """What a command means to do."""

    command: str
    seed: int
    gpu_workloads: tuple[str, ...]
    host_workloads: tuple[str, ...]
    work: Callable[
        [RunContext], Coroutine[Any, Any, RunEnded | None]
    ]  # says how it ended, if it did not finish
    seconds: float = 0.0
    strict: bool = False
    examines: bool = False  # the installation is inspected, and cuDNN loaded, before the work
    set_up_seconds: float | None = None  # how long a worker may be silent as it starts, if less than usual
    expected_gpus: int | None = None
    memory_share: float | None = None
    announcement: str = ""
    opening: tuple[Event, ...] = ()  # journalled even if there turns out to be no GPU
    vet: Callable[[Sequence[Gpu]], None] = lambda _: None  # may refuse the call, before anything is written


def _first_error(error: BaseException) -> BaseException:
    return _first_error(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error


def _arguments() -> tuple[str, ...]:
    """Without the scenario, which nothing outside the simulator may know."""
    line = "\0".join(map(printable, sys.argv[1:]))
    return tuple(filter(None, re.sub(r"(?<=\0--simulate[=\0])[^\0]*", "SCENARIO", line).split("\0")))


class _Run:
    def __init__(self, shared: SharedOptions, outline: RunPlan, console: Console, cache_folder: str) -> None:
        self._shared, self._outline, self._console = shared, outline, console
        self._wanted = shared.wanted_gpus
        machine, self._other_cudnn = shared.machine(outline.seed)
        self._evidence = Evidence()
        # Until the options have been held against the survey, nothing is written.
        self._early: list[Event] = list(outline.opening)
        self._journal: Journal | None = None
        self._supervisor = Supervisor(machine, self._record, cache_folder)
        if outline.set_up_seconds:
            self._supervisor.deadlines = dataclasses.replace(
                self._supervisor.deadlines, set_up=outline.set_up_seconds
            )
        self._ending: RunEnded | None = None

    async def to_report(self) -> tuple[Report, Path]:
        main = asyncio.ensure_future(self._survey_and_work())
        for number in _ENDING_SIGNALS:
            if signal.getsignal(number) != signal.SIG_IGN or number != signal.SIGHUP:  # as under nohup
                asyncio.get_running_loop().add_signal_handler(number, self._interrupt, main, number.name)
        try:
            await main
        except asyncio.CancelledError:
            pass
        except Exception as raised:
            error = _first_error(raised)
            if isinstance(error, UsageError):
                raise error from None
            detail = (
                str(error)
                if isinstance(error, WorkerBugError)
                else "".join(traceback.format_exception(error))
            )
            self._ending = RunEnded(how="bug", detail=detail)
        finally:
            await self._supervisor.end_all()
        with closing(self._journal or self._open_journal()) as journal:
            journal.record(self._ending or RunEnded(how="finished"))
        report = build_report(self._evidence)
        write_files(report, self._evidence.timeline, journal.folder)
        # While the signals are still ours, so that none can cost the verdict its exit code.
        bundle_if_faulty(report, self._evidence, journal.folder, self._console)
        return report, journal.folder

    def _interrupt(self, main: asyncio.Future[None], cause: str) -> None:
        if self._ending is None and main.cancel():
            self._ending = RunEnded(how="interrupted", detail=cause)

    def _record(self, event: Event) -> None:
        if self._journal is None:
            self._early.append(event)
        else:
            self._journal.record(event)

    def _open_journal(self) -> Journal:
        outline, self._journal = self._outline, Journal(self._shared.out, self._evidence.add)
        started = RunStarted(
            format=FORMAT,
            version=__version__,
            command=outline.command,
            seed=outline.seed,
            simulated=isinstance(self._supervisor.machine, SimulatedSpec),
            seconds=outline.seconds,
            gpu_workloads=outline.gpu_workloads,
            host_workloads=outline.host_workloads,
            strict=outline.strict,
            memory_share=outline.memory_share,
            system={"os": platform.platform(), "python": platform.python_version()},
            arguments=_arguments(),
            origin=current_origin(),
        )
        for event in (started, *self._early):
            self._journal.record(event)
        return self._journal

    async def _survey(self) -> tuple[Gpu, ...] | None:
        """None if the run needs a GPU and has none."""
        outline, supervisor = self._outline, self._supervisor
        if not outline.gpu_workloads and outline.expected_gpus is None:
            return ()
        found = await self._look_around()
        if found.cudnn_problem:
            raise UsageError(f"--cudnn {self._shared.cudnn}: {found.cudnn_problem}")
        gpus = gpu_discovery.choose(found.gpus, self._wanted) if outline.gpu_workloads else ()
        outline.vet(gpus)
        chosen = supervisor.machine.cudnn
        self._record(
            GpusFound(
                gpus=gpus,
                driver=found.driver,
                cudnn=chosen.library if chosen else None,
                other_cudnn=() if self._shared.cudnn else tuple(copy.library for copy in self._other_cudnn),
                init_error=found.init_error,
            )
        )
        for shortfall in gpu_discovery.shortfalls(found, self._wanted is None, outline.expected_gpus):
            self._record(shortfall)
        for message in found.untested:
            step = "To test it, name its UUID in CUDA_VISIBLE_DEVICES."
            self._record(WarningIssued(gpu=None, message=message, next_step=step))
        return gpus if found.gpus else None

    async def _look_around(self) -> Found:
        named = self._shared.cudnn is not None
        if not self._outline.examines:
            return await gpu_discovery.survey(self._supervisor, load_cudnn=named)
        found = await preflight.discover_and_inspect(
            self._supervisor, not traits_of(self._outline.command).replays_target
        )
        # A file that is no cuDNN 9 is a wrong call. A cuDNN whose parts do not fit together is a finding.
        faults = (event.fault for event in self._early if isinstance(event, FaultSeen))
        refused = (fault for fault in faults if named and fault.call == LIBRARY_LOAD_CALL)
        problem = next((fault.detail for fault in refused if not is_broken_installation(fault)), None)
        return replace(found, cudnn_problem=problem)

    async def _survey_and_work(self) -> None:
        gpus = await self._survey()
        journal = self._open_journal()
        if traits_of(self._outline.command).validates_hardware:
            for notice in unfinished_runs.notices(self._shared.out):
                print_plain(self._console, notice)
        if gpus is None:
            return
        if self._outline.announcement:
            self._console.print(self._outline.announcement, markup=False)
        async with monitored(self._supervisor, gpus), asyncio.TaskGroup() as group:
            site = RunContext(self._supervisor, gpus, self._evidence, self._other_cudnn, journal.folder)
            work = group.create_task(self._outline.work(site))
            await self._attend(work, journal)
        self._ending = work.result()

    async def _attend(self, work: asyncio.Task[RunEnded | None], journal: Journal) -> None:
        with closing(ProgressView(self._console, self._evidence)) as view:
            ticks = 0
            while not work.done():
                await asyncio.wait([work], timeout=_TICK_SECONDS)
                if (ticks := ticks + 1) % _TICKS_PER_SYNC == 0:
                    journal.sync()
                view.show(self._supervisor.clock())


def run_session(shared: SharedOptions, outline: RunPlan, console: Console) -> tuple[Report, Path]:
    """Gives the report and its folder. Call it from the main thread, which handles the signals."""
    with tempfile.TemporaryDirectory(prefix="stressgpu-kernels-", ignore_cleanup_errors=True) as cache_folder:
        return asyncio.run(_Run(shared, outline, console, cache_folder).to_report())
