"""Builds a reproducer's C++ file and runs it, so that the report can say what the file itself does."""

import asyncio
import contextlib
import os
import select
import signal
import subprocess
import sys
import tempfile
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from stressgpu.machine import cpp_toolchain
from stressgpu.machine.cudnn_copies import matches
from stressgpu.machine.errors import UnavailableError
from stressgpu.model.machine import CudnnCopy, SimulatedSpec
from stressgpu.model.repro import Reproducer
from stressgpu.report.reproducers.exit_codes import Exit
from stressgpu.report.reproducers.header_comment import FLAGS
from stressgpu.run.supervisor import Supervisor

_POLL_SECONDS = 0.02
_PARTING_SECONDS = 10.0  # for killed processes to give the GPU's memory back
_LINES_KEPT, _LONGEST_DETAIL = 2000, 600
# The request to be killed with the parent survives exec. Making it between fork and exec is not thread-safe.
_TIED_TO_PARENT = """
import ctypes, os, sys
ctypes.CDLL(None).prctl(1, 9)
if os.getppid() == int(sys.argv[1]):
    os.execvp(sys.argv[2], sys.argv[2:])
"""
_CUDA_OF_CUDNN = "import ctypes, sys; print(ctypes.CDLL(sys.argv[1]).cudnnGetCudartVersion())"
_PYTHON = (sys.executable, "-I", "-S", "-c")


async def try_file(supervisor: Supervisor, file: Path, reproducer: Reproducer, seconds: float) -> Reproducer:
    """`seconds` covers the build too. Only the file's own word for it counts as a fault or as none."""
    machine, setup = supervisor.machine, reproducer.fault.conditions.setup
    try:
        if isinstance(machine, SimulatedSpec):
            raise UnavailableError("the machine is SIMULATED, and the file needs a real GPU")
        if (copy := setup.cudnn or machine.cudnn) is None:
            raise UnavailableError("no cuDNN 9 was found")
        with tempfile.TemporaryDirectory(prefix="stressgpu-", ignore_cleanup_errors=True) as folder:
            bench = _Bench(Path(folder), supervisor.clock, supervisor.clock() + seconds)
            program = await _build(bench, file, copy, setup.pinned)
            visible = {"CUDA_VISIBLE_DEVICES": reproducer.fault.gpu} if reproducer.fault.gpu else {}
            changes = dict(setup.variables) | visible
            return _judged(reproducer, copy, *await bench.run("ran", [program], changes))
    except (UnavailableError, OSError) as error:
        return replace(reproducer, outcome="not-run", detail=str(error)[:_LONGEST_DETAIL])


async def _build(bench: "_Bench", file: Path, copy: CudnnCopy, pinned: bool) -> str:
    compiler, program = cpp_toolchain.compiler(), str(bench.folder / "reproducer")
    own_parts = {"LD_LIBRARY_PATH": f"{Path(copy.library).parent}:{os.environ.get('LD_LIBRARY_PATH', '')}"}
    status, said = await bench.run("was being built", [*_PYTHON, _CUDA_OF_CUDNN, copy.library], own_parts)
    if status or not said or not said[-1].isdecimal():
        raise UnavailableError(f"cuDNN will not load: {said[-1] if said else f'status {status}'}")
    options = cpp_toolchain.options(copy, int(said[-1]) // 1000, pinned, cpp_toolchain.roots(copy))
    command = [*compiler, *FLAGS, str(file.absolute()), "-o", program, *options]
    status, said = await bench.run("was being built", command, {"TMPDIR": str(bench.folder)})
    if status:
        complaints = [line for line in said if "error" in line or "undefined" in line] or said
        raise UnavailableError(f"it would not build: {complaints[0] if complaints else f'status {status}'}")
    return program


def _judged(reproducer: Reproducer, copy: CudnnCopy, status: int, said: list[str]) -> Reproducer:
    ending = Exit(status) if status in list(Exit) else None
    lines = [line for line in said if ending is not None and line.startswith(ending.prefix)]
    if not lines:
        raise UnavailableError(f"it ended with status {status} and no outcome: {said[-1] if said else ''}")
    if ending is Exit.COULD_NOT_RUN:
        raise UnavailableError(lines[0])
    if ending is Exit.OTHER_FAULT:
        return replace(reproducer, outcome="other-fault", detail=lines[0][:_LONGEST_DETAIL])
    if ending is Exit.FAULT:
        return replace(reproducer, outcome="fault-shown", detail=lines[0][:_LONGEST_DETAIL])
    setup, home = reproducer.fault.conditions.setup, Path(copy.library).resolve().parent
    loaded = [Path(line.removeprefix("loaded ")) for line in said if line.startswith("loaded ")]
    own = {part.resolve() for part in matches(home, "libcudnn*")}
    strangers = [path for path in loaded if path.name.startswith("libcudnn") and path not in own]
    if strangers and setup.pinned:
        raise UnavailableError(f"it showed no fault, but it loaded {strangers[0]}, which is another cuDNN's")
    return replace(reproducer, outcome="no-fault", detail=lines[0])


@dataclass
class _Bench:
    """Runs commands in one folder, until one deadline."""

    folder: Path
    clock: Callable[[], float]
    until: float

    async def run(
        self, doing: str, command: Sequence[str], changes: Mapping[str, str | None]
    ) -> tuple[int, list[str]]:
        """Its status and its last lines. Neither it nor any child of its own is left running."""
        gone, living = os.pipe()  # every descendant holds the second, so the first ends when they all have
        with os.fdopen(gone, "rb") as watched, tempfile.TemporaryFile("w+", errors="replace") as output:
            with os.fdopen(living, "wb"):
                process = subprocess.Popen(
                    [*_PYTHON, _TIED_TO_PARENT, str(os.getpid()), *command],
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=output,
                    cwd=self.folder,
                    env={name: text for name, text in {**os.environ, **changes}.items() if text is not None},
                    pass_fds=[living],
                    process_group=0,
                )
            try:
                if not await self._wait(lambda: process.poll() is not None, self.until):
                    raise UnavailableError(f"the time was up while it {doing}")
            finally:
                if process.poll() is None:  # not yet reaped, so the group's id is still ours
                    with contextlib.suppress(ProcessLookupError):
                        os.killpg(process.pid, signal.SIGKILL)
                await self._wait(
                    lambda: process.poll() is not None and bool(select.select([watched], [], [], 0)[0]),
                    self.clock() + _PARTING_SECONDS,
                )
            output.seek(0)
            return process.returncode, [line.rstrip() for line in deque(output, _LINES_KEPT)]

    async def _wait(self, done: Callable[[], bool], until: float) -> bool:
        while not done():
            if self.clock() >= until:
                return False
            await asyncio.sleep(_POLL_SECONDS)
        return True
