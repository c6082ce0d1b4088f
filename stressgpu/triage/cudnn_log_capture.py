"""Runs one case again with cuDNN's level-3 log turned on. NVIDIA asks for this log in a bug report."""

import asyncio
import tempfile
from pathlib import Path

from msgspec.structs import replace

from stressgpu.model.machine import MIB
from stressgpu.run.supervisor import Supervisor
from stressgpu.triage.experiment_runner import ExperimentRunner
from stressgpu.triage.experiments import ExperimentPlan

_MAX_LOG_BYTES = 256 * MIB  # one step of a small LSTM logs 28 MB
_BYTES_KEPT_AT_EACH_END = 4 * MIB
_POLL_SECONDS = 0.1


def _both_ends(log: Path) -> bytes:
    """Returns the log, without its middle if it is long. The descriptors come first, the failure last."""
    size = log.stat().st_size
    with log.open("rb") as file:
        if size <= 2 * _BYTES_KEPT_AT_EACH_END:
            return file.read()
        head = file.read(_BYTES_KEPT_AT_EACH_END).rpartition(b"\n")[0]
        file.seek(size - _BYTES_KEPT_AT_EACH_END)
        tail = file.read().partition(b"\n")[2]
    return b"%b\n\n# stressgpu left out %d bytes here.\n\n%b" % (head, size - len(head) - len(tail), tail)


async def capture(supervisor: Supervisor, base: ExperimentPlan, seconds: float) -> bytes | None:
    """Returns the log of the plan's first case, or None if nothing was logged. A hang gives a partial log."""
    trial = replace(base.with_conditions(processes=1, threads=1), cases=base.trial.cases[:1], seconds=0.0)
    with tempfile.TemporaryDirectory(prefix="stressgpu-log-", ignore_cleanup_errors=True) as folder:
        variables = {"CUDNN_LOGLEVEL_DBG": "3", "CUDNN_LOGDEST_DBG": f"{folder}/%i.log"}
        runner = ExperimentRunner(supervisor.with_variables(variables))
        deadline = supervisor.clock() + seconds

        def logs() -> list[Path]:
            """Returns the logs, largest last. A process that only holds memory logs almost nothing."""
            return sorted(Path(folder).iterdir(), key=lambda log: log.stat().st_size)

        async with asyncio.TaskGroup() as group:
            attempt = group.create_task(runner.run(base.gpu, trial, fresh=True))
            while not attempt.done():
                too_large = any(log.stat().st_size > _MAX_LOG_BYTES for log in logs())
                if too_large or supervisor.clock() > deadline:
                    attempt.cancel()
                await asyncio.wait([attempt], timeout=_POLL_SECONDS)
        await runner.clear()
        if not logs():
            return None
        if attempt.cancelled():
            outcome = "was stopped before it finished"
        else:
            outcome = "showed the fault" if attempt.result().faults else "did not show the fault"
        heading = f"# stressgpu ran {trial.cases[0].label} once more for this log. That run {outcome}.\n"
        return heading.encode() + _both_ends(logs()[-1])
