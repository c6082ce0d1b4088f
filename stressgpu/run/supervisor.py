"""Starts workers, each in its own environment, and sees that none is left behind."""

import asyncio
import contextlib
import copy
import os
import sys
import tempfile
from collections import Counter
from collections.abc import Callable, Mapping, Sequence

from stressgpu.model.events import Event, WorkDone
from stressgpu.model.machine import GIB, MIB, MachineSpec, SimulatedSpec
from stressgpu.model.trials import Setup
from stressgpu.run.clock import AwakeClock
from stressgpu.run.worker_messages import Done, Ready
from stressgpu.run.worker_process import Deadlines, WorkerProcess

_PARTING_SECONDS = 2.0
# Before other work takes the GPU, those that were killed need time to give its memory back.
HANDOVER_SECONDS = 30.0
_USUAL = Setup()
_SIMULATED_DEADLINES = Deadlines(set_up=60, floor=5, batches=5)


class Supervisor:
    def __init__(self, machine: MachineSpec, record: Callable[[Event], None], cache_folder: str) -> None:
        self.machine, self.record, self.clock = machine, record, AwakeClock()
        simulated = isinstance(machine, SimulatedSpec)
        self.deadlines = _SIMULATED_DEADLINES if simulated else Deadlines()
        self.worker_bytes = 100 * MIB if simulated else 3 * GIB // 2  # of host memory
        self.checked_calls: Counter[str | None] = Counter()  # by GPU
        self._workers: list[WorkerProcess] = []
        self._ahead: dict[Setup, WorkerProcess] = {}
        self._parents: tuple[Supervisor, ...] = ()
        self._last_word: Mapping[str, str] = {}
        self._empty_cache = tempfile.mkdtemp(dir=cache_folder)
        self._environment = {
            # cuBLAS repeats its results across streams only with a fixed workspace.
            "CUBLAS_WORKSPACE_CONFIG": ":4096:8",
            **os.environ,
            "PYTHONPATH": os.pathsep.join(os.path.abspath(entry) for entry in sys.path),  # noqa: PTH100
            "CUPY_CACHE_DIR": cache_folder,
            "OPENBLAS_NUM_THREADS": "1",
            "OMP_NUM_THREADS": "1",
        }

    def branch(self, record: Callable[[Event], None] | None = None) -> "Supervisor":
        """For a part of the run whose workers can be ended, and whose events diverted, on their own."""
        branch = copy.copy(self)
        branch.record, branch.checked_calls = record or self.record, Counter()
        branch._workers, branch._ahead, branch._parents = [], {}, (*self._parents, self)
        return branch

    def with_variables(self, variables: Mapping[str, str]) -> "Supervisor":
        """A branch whose workers get these too. They are no part of a set-up, so no fault records them."""
        branch = self.branch()
        branch._last_word = {**self._last_word, **variables}
        return branch

    async def start_ahead(self, setup: Setup = _USUAL) -> None:
        """The next `start` with this set-up gets a worker that has done its imports."""
        worker = self.start(setup=setup)
        if isinstance(await worker.ask(Ready()), Done):
            self._ahead[setup] = worker
        else:
            worker.kill()  # whatever is wrong will show again, in a worker whose loss is recorded

    def start(self, visible: Sequence[str] | None = None, setup: Setup = _USUAL) -> WorkerProcess:
        """`visible` lists the GPUs that the worker may see. By default they are the user's own choice."""
        if (worker := self._ahead.pop(setup, None)) and worker.alive:
            worker.visible = None if visible is None else ",".join(visible)
            return worker
        changes = dict(setup.variables)
        if visible is not None:
            changes["CUDA_VISIBLE_DEVICES"] = ",".join(visible)
        if setup.empty_cache:
            changes["CUDA_CACHE_PATH"] = self._empty_cache
        changes |= self._last_word
        environment = {name: text for name, text in (self._environment | changes).items() if text is not None}
        worker = WorkerProcess(self.machine, setup, environment, self._relay, self.clock, self.deadlines)
        for owner in (*self._parents, self):
            owner._workers = [*(other for other in owner._workers if other.alive), worker]
        return worker

    def _relay(self, event: Event) -> None:
        if isinstance(event, WorkDone):
            self.checked_calls[event.gpu] += event.checked_calls
        self.record(event)

    async def end_all(self, seconds: float = _PARTING_SECONDS) -> None:
        """A worker that is stuck in the driver is left to it."""
        for worker in self._workers:
            worker.kill()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                for worker in self._workers:
                    await worker.ended()
