"""Readies each cuDNN fault for a bug report: shrinks it, logs it, and runs its C++ file."""

import asyncio
import contextlib
import dataclasses
import math
import tempfile
from pathlib import Path, PurePath

from msgspec.structs import replace

from stressgpu.diagnose.evidence import Evidence
from stressgpu.diagnose.findings import Diagnosis
from stressgpu.diagnose.replay_results import TIMES_THE_USUAL_WAIT
from stressgpu.diagnose.verdict import build_report
from stressgpu.model.cases import CudnnCase
from stressgpu.model.events import ReproducerMade, WarningIssued
from stressgpu.model.faults import Fault
from stressgpu.model.repro import Reproducer
from stressgpu.report.reproducers import source
from stressgpu.run.supervisor import Supervisor
from stressgpu.run.trial_runner import TrialRunner
from stressgpu.triage import cudnn_log_capture, experiments
from stressgpu.triage.compile_and_run import try_file
from stressgpu.triage.shrinking import fails_alike, shrink

_LEAST_SECONDS = 1.0
_SHARE_FOR_SHRINKING, _SHARE_FOR_THE_LOG = 0.5, 0.25  # of the time that is left
_SHARE_OF_THE_FIRST = 0.7  # while others wait
_MOST_PREPARED = 3
_LOOP_SECONDS = 0.25
_MOST_TRIES_A_FAILURE = 4  # a rarer fault cannot be shrunk in any useful time


class ReproducerBuilder:
    def __init__(self, supervisor: Supervisor, evidence: Evidence, folder: Path) -> None:
        self._supervisor, self._evidence, self._folder = supervisor, evidence, folder

    async def prepare(self, seconds: float) -> None:
        clock, diagnosis = self._supervisor.clock, Diagnosis(self._evidence)
        until = clock() + seconds
        causes = {fault.detail_key: said and said.cause for fault, said in diagnosis.explained()}
        stuck = {fault.gpu for fault in diagnosis.faults if fault.topic == "unkillable"}
        runnable = (
            (causes.get(each.fault.detail_key, "provoked"), each)
            for each in self._evidence.replays.reproducers.values()
            if self._evidence.gpu(gpu := each.fault.gpu) and gpu not in stuck and not diagnosis.is_lost(gpu)
        )
        # NVIDIA's bugs first, and then those that may be.
        ranked = sorted(runnable, key=lambda pair: (pair[0] != "cudnn-bug", pair[0] is not None))
        for number, (cause, reproducer) in enumerate(ranked[:_MOST_PREPARED]):
            for_nvidia = cause in ("cudnn-bug", None)
            if until - clock() < _LEAST_SECONDS or (number and not (for_nvidia or reproducer.fault.provoked)):
                continue
            ends = clock() + (until - clock()) * (_SHARE_OF_THE_FIRST if ranked[number + 1 :] else 1)
            # A broken installation fails on any case, so the smallest would show nothing.
            asked_for = self._evidence.started.traits.replays_target and diagnosis.has_hardware_fault(
                reproducer.fault.gpu
            )
            if (for_nvidia or asked_for) and reproducer.fault.case:
                with contextlib.suppress(TimeoutError):
                    await self._shrink(reproducer, _SHARE_FOR_SHRINKING * (ends - clock()))
                reproducer = self._evidence.replays.reproducers[reproducer.file]
            await self._log(reproducer, _SHARE_FOR_THE_LOG * (ends - clock()))
            await self._run_file(reproducer, ends - clock())

    def _baseline(self, fault: Fault) -> experiments.ExperimentPlan:
        return experiments.baseline(fault, self._evidence.gpu(fault.gpu), self._evidence.started.seed)

    def _tries_a_failure(self, fault: Fault) -> float:
        """As its inquiry found."""
        investigations = (
            each
            for each in self._evidence.investigations.values()
            if each.fault.detail_key == fault.detail_key
        )
        arms = [arm for investigation in investigations for arm in investigation.unchanged]
        failures = sum(arm.failures for arm in arms)
        if not arms:
            return 1 if fault.recurs else math.inf
        return sum(arm.tries for arm in arms) / failures if failures else math.inf

    async def _shrink(self, original: Reproducer, seconds: float) -> None:
        ours, trial_runner = original.fault, TrialRunner(self._supervisor)
        if ours.kind == "hang" or (usual_wait := self._tries_a_failure(ours)) > _MOST_TRIES_A_FAILURE:
            return
        base, found = self._baseline(ours), original
        # A fault that comes by chance must show twice, or shrinking would drift to where it hardly comes.
        always = usual_wait == 1 and ours.recurs is not False and ours.conditions.processes == 1
        needed, most_tries = (1, 1) if always else (2, math.ceil(3 * usual_wait))

        async def fails(case: CudnnCase) -> bool:
            nonlocal found
            trial = replace(base.of(case), seconds=0.0 if always and ours.recurs else _LOOP_SECONDS)
            faults, calls = [], 0
            for _ in range(most_tries):
                attempt = await trial_runner.attempt(base.gpu, replace(trial, exact_sizes=True), base.fresh)
                faults += [fault for fault in attempt.faults if fails_alike(fault, ours)][:1]
                calls += max(1, attempt.calls)
                if len(faults) == needed:
                    seen = replace(faults[0], workload=ours.workload, conditions=ours.conditions)
                    calls = 1 if always and ours.recurs else TIMES_THE_USUAL_WAIT * calls // needed
                    resolved = seen.case if isinstance(seen.case, CudnnCase) else case
                    found = replace(
                        original, fault=seen, case=resolved, shrunk_from=original.case, calls=calls
                    )
                    return True
            return False

        try:
            async with asyncio.timeout(seconds):
                async for _ in shrink(original.case, fails):
                    self._supervisor.record(ReproducerMade(reproducer=found))
        finally:
            await trial_runner.clear()

    async def _log(self, reproducer: Reproducer, seconds: float) -> None:
        base = self._baseline(reproducer.fault)
        base = dataclasses.replace(
            base, trial=replace(base.of(reproducer.case), exact_sizes=base.trial.exact_sizes)
        )
        if (text := await cudnn_log_capture.capture(self._supervisor, base, seconds)) is None:
            return
        path = self._folder / "logs" / f"cudnn-{PurePath(reproducer.file).stem}.log"
        try:
            path.parent.mkdir(exist_ok=True)
            with path.open("xb") as file:
                file.write(text)
        except OSError as error:
            message, step = f"Cannot write {path}: {error.strerror}.", "Run again with another `--out`."
            self._supervisor.record(WarningIssued(gpu=None, message=message, next_step=step))

    async def _run_file(self, reproducer: Reproducer, seconds: float) -> None:
        evidence = self._evidence
        text = source(reproducer, evidence.started.simulated, build_report(evidence).cudnn.version)
        with tempfile.TemporaryDirectory(prefix="stressgpu-repro-", ignore_cleanup_errors=True) as folder:
            (file := Path(folder, PurePath(reproducer.file).name)).write_text(text, encoding="utf-8")
            tried = await try_file(self._supervisor, file, reproducer, seconds)
        self._supervisor.record(ReproducerMade(reproducer=tried))
