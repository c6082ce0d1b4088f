"""One worker process, as its supervisor sees it."""

import asyncio
import contextlib
import os
import socket
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import msgspec
import psutil

from stressgpu.model.cases import Case
from stressgpu.model.errors import WorkerBugError
from stressgpu.model.events import Event
from stressgpu.model.machine import MachineSpec, SimulatedSpec
from stressgpu.model.trials import Setup
from stressgpu.run.worker_messages import Answer, Bug, CaseEnded, Heartbeat, Job, Order, Reply, Work

# The collector would take a sixth of the imports' time, and find nothing.
_WORKER = (
    "import gc; gc.disable(); from stressgpu.run.worker_main import main; gc.freeze(); gc.enable(); main()"
)
_POLL_SECONDS = 0.2
_DEATH_SECONDS = 30.0
_LONGEST_LINE = 2**24
_OUTPUT_TAIL_BYTES = 600
_REPLIES = msgspec.json.Decoder(Reply)


@dataclass(frozen=True)
class Deadlines:
    """How long a worker may be silent."""

    set_up: float = 180.0  # loading and compiling, perhaps from a slow network disk
    floor: float = 20.0
    batches: float = 20.0  # as well as the floor, this many times its slowest batch


@dataclass(frozen=True)
class Died:
    status: int  # negative for a signal
    output: str


@dataclass(frozen=True)
class Stalled:
    seconds: float
    stopped: bool = False  # by a signal from outside


Outcome = Answer | Died | Stalled


class WorkerProcess:
    def __init__(
        self,
        machine: MachineSpec,
        setup: Setup,
        environment: Mapping[str, str],
        record: Callable[[Event], None],
        clock: Callable[[], float],
        deadlines: Deadlines,
    ) -> None:
        self._machine, self._record, self._clock, self._deadlines = machine, record, clock, deadlines
        self._setup = setup
        self.visible: str | None = None  # its GPUs, if it was started before they were known
        self.case: Case | None = None  # what it last said that it was doing
        self.cases_ended = 0
        self.in_loop = self.has_spoken = False
        self._streams: tuple[asyncio.StreamReader, asyncio.StreamWriter] | None = None
        self._output = tempfile.TemporaryFile()  # noqa: SIM115 (closed by kill)
        self._socket, theirs = socket.socketpair()
        with theirs:
            # Not asyncio's subprocesses, whose watcher would wait at exit for a child stuck in the driver.
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-c", _WORKER, str(theirs.fileno()), str(os.getpid())],
                stdin=subprocess.DEVNULL,
                stdout=self._output,
                stderr=self._output,
                env=environment,
                pass_fds=[theirs.fileno(), *([machine.board] if isinstance(machine, SimulatedSpec) else [])],
            )

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    async def ask(self, job: Job) -> Outcome:
        """Records the worker's events until it answers, dies or falls silent."""
        if self._streams is None:
            self._streams = await asyncio.open_connection(sock=self._socket, limit=_LONGEST_LINE)
        reader, writer = self._streams
        writer.write(msgspec.json.encode(Order(self._machine, self._setup, job, self.visible)) + b"\n")
        self.case, self.cases_ended, self.in_loop = None, 0, False
        allowed, heard = self._deadlines.set_up, self._clock()
        while True:
            try:
                async with asyncio.timeout(_POLL_SECONDS):
                    line = await reader.readline()
            except TimeoutError:
                if self._clock() - heard > allowed:
                    return Stalled(allowed, self._is_stopped())
                continue
            except ConnectionError:
                line = b""
            if not line.endswith(b"\n"):
                return await self.ended()
            reply, self.has_spoken = _REPLIES.decode(line), True
            if isinstance(reply, Heartbeat):
                self.case, self.in_loop, heard = reply.case, reply.batch_seconds is not None, self._clock()
                # One thread's beat says nothing of another, which may be in set-up.
                threaded = isinstance(job, Work) and job.trial.conditions.threads > 1
                allowed = self._allowance(None if threaded else reply.batch_seconds)
            elif isinstance(reply, CaseEnded):
                self.cases_ended += 1
            elif isinstance(reply, Bug):
                raise WorkerBugError(reply.traceback)
            elif isinstance(reply, Answer):
                return reply
            else:
                self._record(reply)

    async def ended(self) -> Died | Stalled:
        """Waits for the process to go. Giving back a large GPU's memory takes a while."""
        started = self._clock()
        while (status := self._process.poll()) is None:
            if self._clock() - started > _DEATH_SECONDS:
                return Stalled(_DEATH_SECONDS, self._is_stopped())
            await asyncio.sleep(0.01)
        return Died(status, "" if self._output.closed else self._last_output())

    def kill(self) -> None:
        self._process.kill()
        self._output.close()
        (self._streams[1] if self._streams else self._socket).close()

    def _allowance(self, batch_seconds: float | None) -> float:
        limits = self._deadlines
        return limits.set_up if batch_seconds is None else limits.floor + limits.batches * batch_seconds

    def _is_stopped(self) -> bool:
        with contextlib.suppress(psutil.Error):
            return psutil.Process(self._process.pid).status() in (
                psutil.STATUS_STOPPED,
                psutil.STATUS_TRACING_STOP,
            )
        return False

    def _last_output(self) -> str:
        self._output.seek(max(0, os.fstat(self._output.fileno()).st_size - _OUTPUT_TAIL_BYTES))
        return self._output.read().decode(errors="replace").strip()
