"""Runs the job, follows its records and checks until it ends, and records what they show."""

import asyncio
import contextlib
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from msgspec.structs import replace

from stressgpu.diagnose.evidence import Evidence
from stressgpu.diagnose.findings import Diagnosis
from stressgpu.model.errors import UsageError
from stressgpu.model.events import (
    Event,
    FaultSeen,
    JobCallsCounted,
    JobEnded,
    JobStarted,
    ReproTargetRead,
    TextRead,
    WarningIssued,
    WorkIncomplete,
)
from stressgpu.readers.job_records import RECORD_FOLDER, RecordedCall, target_of
from stressgpu.readers.shell_quoting import argument
from stressgpu.run.forking import helper_set_up
from stressgpu.session.machine_identity import printable
from stressgpu.watching import job_failure
from stressgpu.watching.check_memory import CheckMemory
from stressgpu.watching.job_checks import JobChecks
from stressgpu.watching.job_process import JobProcess, job_environment
from stressgpu.watching.record_follower import RecordFollower
from stressgpu.watching.telemetry_filter import TelemetryFilter

_POLL_SECONDS, _REFRESH_SECONDS = 0.05, 1.0
_MAX_COUNT_SECONDS = 600.0
_STDERR_CHARACTERS = 8000  # that go into the journal
_NO_THREAD_LOCAL_MEMORY = "cannot allocate memory in static TLS block"
_MORE_THREAD_LOCAL_MEMORY = "Set `GLIBC_TUNABLES=glibc.rtld.optional_static_tls=1000000`, and run again."
_NO_CUDA_GRAPHS = (
    "Run the job without CUDA graphs. For JAX, set `XLA_FLAGS=--xla_gpu_enable_command_buffer=`."
)


class JobMonitor:
    """`area_bytes` limits the host memory of the checks. It is None if the job is not checked."""

    def __init__(
        self,
        command: Sequence[str],
        area_bytes: int | None,
        folder: Path,
        evidence: Evidence,
        record: Callable[[Event], None],
    ) -> None:
        self._command, self._area_bytes, self._folder = command, area_bytes, folder
        self._evidence, self._record = evidence, record
        self.follower, self.telemetry = RecordFollower(folder, evidence.discovery.gpus), TelemetryFilter()
        self.process: JobProcess | None = None
        self._checks: JobChecks | None = None
        self._stderr = ""
        self._free_bytes: dict[tuple[str, int], int | None] = {}  # at each failure, by process and call

    def start(self) -> None:
        records = self._folder.absolute() / RECORD_FOLDER
        variables = {"STRESSGPU_RECORD": str(records)}
        try:
            records.mkdir()
        except OSError as error:
            raise UsageError(
                f"cannot create {records}: {error.strerror}; choose another folder with --out"
            ) from None
        if self._area_bytes and self._evidence.discovery.gpus:
            try:
                self._compile_kernel(records)
                memory = CheckMemory(self._area_bytes)
                self._checks = JobChecks(memory, self._folder, self.follower.record_of, self._record)
                variables["STRESSGPU_CHECK"] = memory.path
            except OSError as error:
                message = f"The checks could not be set up: {error.strerror or error}."
                self._record(WorkIncomplete(gpu=None, message=message, next_step="Run `stressgpu doctor`."))
        self._record(JobStarted(command=tuple(map(printable, self._command)), checked=bool(self._area_bytes)))
        self.process = JobProcess(self._command, job_environment(variables))

    def _compile_kernel(self, folder: Path) -> None:
        capabilities = {str(gpu.capability) for gpu in self._evidence.discovery.gpus}
        done = subprocess.run(
            [sys.executable, "-P", "-m", "stressgpu.machine.cuda.watch_kernel", folder, *capabilities],
            env=os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            check=False,
            preexec_fn=helper_set_up(),
        )
        if done.returncode:
            raise OSError(done.stderr.strip().rpartition("\n")[2])

    @property
    def is_running(self) -> bool:
        return self.process is not None and self.process.exit_code is None

    async def follow(self, sync: Callable[[], None]) -> None:
        """Returns when the job has ended, and never sooner, even after an error in stressgpu."""
        started = refreshed = counted = time.monotonic()
        try:
            while self.is_running:
                await asyncio.sleep(_POLL_SECONDS)
                if self._checks:
                    await self._checks.poll()
                if (now := time.monotonic()) - refreshed > _REFRESH_SECONDS:
                    refreshed = now
                    self._refresh()
                    if now - counted > min(_MAX_COUNT_SECONDS, counted - started):
                        counted = now
                        self._record_counts()
                    sync()
        except Exception:
            while self.is_running:
                await asyncio.sleep(_POLL_SECONDS)
            raise
        finally:
            if self.process and (code := self.process.exit_code) is not None:
                self._stderr = job_failure.as_text(self.process.stderr_tail())
                self._record(
                    JobEnded(
                        exit_code=code,
                        signal=self.process.fatal_signal,
                        stderr=self._stderr[-_STDERR_CHARACTERS:],
                    )
                )

    def _refresh(self) -> None:
        self.follower.refresh()
        for call in self.follower.failures:
            if call.gpu and (free := self.telemetry.free_bytes_near(call.gpu.uuid, call.time)) is not None:
                self._free_bytes.setdefault((call.process, call.number), free)

    def _free_bytes_at(self, call: RecordedCall) -> int | None:
        return self._free_bytes.get((call.process, call.number))

    def _record_counts(self) -> None:
        notes = (*(self._checks.notes() if self._checks else ()), *self.follower.notes(bool(self._checks)))
        self._record(JobCallsCounted(counts=self.follower.counts, notes=notes))

    async def conclude(self) -> None:
        """Records what the ended job's calls, checks and error output show."""
        if self._checks:
            await self._checks.poll()
        self._refresh()
        self._record_counts()
        evidence, name = self._evidence, printable(str(self._folder))
        assert evidence.job and evidence.job.exit_code is not None
        with contextlib.suppress(OSError):
            if (
                target := target_of(self.follower.records, name, evidence.started.seed)
            ).cases or target.left_out:
                self._record(ReproTargetRead(target=target))
        if evidence.job.exit_code and _NO_THREAD_LOCAL_MEMORY in self._stderr:
            message = "The recorder needs some thread-local memory, which may be why the job could not start."
            self._record(WarningIssued(gpu=None, message=message, next_step=_MORE_THREAD_LOCAL_MEMORY))
        self._record_failure(evidence.job.exit_code, argument(name))
        for event in (*(self._checks.closing_events() if self._checks else ()), *self._gaps()):
            self._record(event)

    def _record_failure(self, exit_code: int, shell_name: str) -> None:
        facts = job_failure.gpu_errors_in(self._stderr, exit_code)
        if facts:
            target = self._evidence.replays.target
            self._record(
                TextRead(
                    facts=replace(
                        facts, source=shell_name, source_is_job=True, replayable=bool(target and target.cases)
                    )
                )
            )
        # After the job's own error, such as a device-side assertion, the next cuDNN call fails too.
        if Diagnosis(self._evidence).text_verdict() == "software":
            return
        faults = list(job_failure.status_faults(self.follower.failures, bool(facts), self._free_bytes_at))
        with contextlib.suppress(OSError):
            if self.process:
                faults += job_failure.crash_faults(
                    self.process.fatal_signal, self._stderr, self.follower.records
                )
        for fault in faults:
            self._record(FaultSeen(fault=fault))

    def _gaps(self) -> Iterator[Event]:
        """Yields what was not seen. With `--check`, that prevents a pass."""
        gaps, counts = list(self.follower.blind_spots()), self.follower.counts
        if self._checks and not (gaps or counts.checked_calls):
            step = (
                _NO_CUDA_GRAPHS if counts.calls_in_cuda_graphs else "Test the hardware with `stressgpu burn`."
            )
            gaps.append(("None of the job's cuDNN calls could be checked.", step))
        if self._area_bytes and not self._evidence.discovery.gpus:
            gaps.append(("Nothing was checked, because stressgpu found no GPU.", "Run `stressgpu doctor`."))
        kind = WorkIncomplete if self._area_bytes else WarningIssued
        if self._evidence.job and self._evidence.job.exit_code and not self.follower.records:
            return iter(())  # the job's own error is the news, and may be why it made no call
        return (kind(gpu=None, message=message, next_step=step) for message, step in gaps)
