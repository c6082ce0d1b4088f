"""Runs a trial's cases inside a worker."""

import gc
import math
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cached_property

from msgspec.structs import replace

from stressgpu.machine.errors import (
    NoRoomError,
    OwnLimitError,
    UnavailableError,
    UnsupportedError,
    refusals_as_unsupported,
)
from stressgpu.machine.fault_injection import device_with_fault, host_with_fault
from stressgpu.machine.protocols import Device, Host, Machine
from stressgpu.model.cases import (
    AnyConv,
    Case,
    CoresCase,
    CpuCase,
    Engine,
    MemoryCase,
    RamCase,
    TensorCase,
    TransferCase,
)
from stressgpu.model.events import WarningIssued
from stressgpu.model.seeds import derive
from stressgpu.run.error_recorder import ErrorRecorder
from stressgpu.run.worker_messages import Done, Work
from stressgpu.verify import cores, host, memory, sizing, transfers
from stressgpu.verify.checked_loop import CheckedLoop, MisdescribedEngineError, run_flat_out
from stressgpu.verify.load_patterns import Pulse, lightly
from stressgpu.verify.memory_leaks import LeakWatch
from stressgpu.verify.timing import timed
from stressgpu.verify.work_meter import EventSink, WorkMeter

_MOST_SHRINK = 16
_WAVE_SECONDS = 1.0
# The largest call takes some milliseconds. A shorter period needs smaller ones.
_PERIOD_OF_FULL_CALLS = 0.016


def _work_of(case: Case) -> Case:
    """The same for any inputs, and whichever engine is chosen."""
    return replace(case, seed=0, engine=None) if isinstance(case, AnyConv) else replace(case, seed=0)


class Executor:
    def __init__(self, machine: Machine, sink: EventSink) -> None:
        self.machine, self._sink = machine, sink
        self._device: Device | None = None
        self._retained: memory.Retained | None = None
        self._errors = ErrorRecorder(sink)
        self._engines: tuple[Case, list[Engine]] | None = None
        self._work: Work

    def run(self, work: Work, case_ended: Callable[[], None]) -> Done:
        self._work = self._errors.work = work
        trial = work.trial
        if work.gpu is not None and not self._open():
            return Done(context_lost=True)
        until = time.monotonic() + trial.seconds
        if trial.conditions.threads > 1:
            self._run_in_waves(until)
        else:
            faults = self._errors.faults
            for number, case in enumerate(trial.cases):
                now = time.monotonic()
                if trial.conditions.as_a_program and self._errors.faults > faults:
                    break
                if self._errors.context_lost or (trial.open_ended and number and now >= until):
                    break
                share = 0 if trial.open_ended else (until - now) / (len(trial.cases) - number)
                self._run_case(self._device, case, now + share, until)
                case_ended()
        free = None
        if self._device is not None and not self._errors.context_lost:
            self._report_libraries()
            with self._errors.watching(None):
                free = self._device.free_bytes()
        return Done(free, self._errors.context_lost)

    def close(self) -> Done:
        if self._device is not None:
            with self._errors.watching(None):
                self._device.close()
        return Done()

    @cached_property
    def _host(self) -> Host:
        return self.machine.host()

    def _open(self) -> bool:
        if self._device is None and self._work.gpu is not None:
            self._report_libraries()
            with self._errors.watching(None):
                if self._work.trial.conditions.as_a_program:
                    self.machine.first_handle(self._work.gpu)
                self._device = self._errors.device = self.machine.open(self._work.gpu)
            gc.freeze()  # so that the collections between cases are quick
        return self._device is not None

    def _report_libraries(self) -> None:
        with suppress(UnavailableError):  # the first case that needs cuDNN will say so
            self._sink.emit(self.machine.libraries())

    def _run_case(self, device: Device | None, case: Case, until: float, trial_until: float = 0.0) -> None:
        trial = self._work.trial
        every, other = trial.conditions.every_engine, trial.conditions.other_engine
        if trial.conditions.any_engine and isinstance(case, AnyConv):
            self._run_nearest(device, case, until)
            return
        variants: Sequence[Case] = [case]
        if device is not None and (every or other) and isinstance(case, AnyConv):
            variants = []
            with self._errors.watching(self._meter(case)), refusals_as_unsupported():
                variants = self._by_engine(device, case)
        for number, variant in enumerate(variants):
            if self._errors.context_lost or (number and every and time.monotonic() >= trial_until):
                break
            meter, skips = self._meter(variant), self._errors.skips
            with self._errors.watching(meter):
                self._dispatch(device, variant, until, meter)
            if other and self._errors.skips == skips:
                break

    def _run_nearest(self, device: Device | None, case: AnyConv, until: float) -> None:
        """A stand-in runs only where cuDNN itself refuses, since it may well lack the fault."""
        forms, refusals = (case, *case.fallbacks), list[str]()
        for form in forms:
            meter = self._meter(form)
            meter.asked = case
            with self._errors.watching(meter):
                try:
                    self._dispatch(device, form, until, meter)
                except UnsupportedError as refusal:
                    if isinstance(refusal, OwnLimitError) or form is forms[-1]:
                        raise
                    refusals.append(str(refusal))
                    continue
                if form.engine != case.engine:
                    message = f"{case.label} ran with cuDNN's own choice instead: {refusals[0]}."
                    step = "Name the cuDNN that your program uses, with `--cudnn`."
                    self._sink.emit(WarningIssued(gpu=self._errors.uuid, message=message, next_step=step))
            return

    def _by_engine(self, device: Device, case: AnyConv) -> list[AnyConv]:
        fitted = self._fitted(device, case, self._room(device))
        assert isinstance(fitted, AnyConv)
        # Listing the engines builds each one, and triage asks about one case many times.
        if self._engines is None or self._engines[0] != _work_of(fitted):
            self._engines = _work_of(fitted), device.engines(replace(fitted, engine=None))
        own = case.engine.index if case.engine else None
        variants = [replace(fitted, engine=engine) for engine in self._engines[1] if engine.index != own]
        if not variants:
            raise UnsupportedError(f"cuDNN offers no {'other ' if case.engine else ''}engine for it")
        return variants

    def _meter(self, case: Case) -> WorkMeter:
        gc.collect()  # an earlier error's traceback may still hold its case's buffers
        meter = WorkMeter(self._sink, self._errors.uuid, self._work.trial.workload, case)
        meter.preparing()
        return meter

    def _dispatch(self, device: Device | None, case: Case, until: float, meter: WorkMeter) -> None:
        plant = self._work.trial.conditions.plant
        if isinstance(case, CpuCase):
            inputs = self._work.trial.conditions.input_seed
            return host.exercise_cpu(host_with_fault(self._host, plant), case, until, meter, inputs)
        if isinstance(case, RamCase):
            return host.exercise_ram(host_with_fault(self._host, plant), case, until, meter)
        assert device is not None
        device = device_with_fault(device, plant)
        if isinstance(case, MemoryCase):
            return self._test_memory(device, case, until, meter)
        if isinstance(case, CoresCase):
            return cores.exercise(device, case, until, meter)
        if isinstance(case, TransferCase):
            return transfers.transfer(device, case, until, meter)
        return self._loop(device, case, until, meter)

    def _test_memory(self, device: Device, case: MemoryCase, until: float, meter: WorkMeter) -> None:
        try:
            if self._retained is not None:
                memory.read_back(self._retained, device, meter)
        finally:
            meter.preparing()  # freeing and taking most of a card's memory can be slow
            self._retained = None
        if case.step == "retain":
            self._retained = memory.retain(device, case, meter)
        else:
            memory.sweep(device, case, until, meter)

    def _room(self, device: Device) -> int:
        room = sizing.usable_bytes(device) // self._work.trial.conditions.threads
        return room if self._work.room is None else min(room, self._work.room)

    def _fitted(self, device: Device, case: TensorCase, room: int) -> TensorCase:
        sizing.require_type(device.gpu, case.dtype)
        if self._work.trial.exact_sizes:
            return case
        period = self._work.trial.conditions.period or math.inf
        return sizing.fit(
            case, room, sizing.flops_limit(device.gpu, case.dtype) * min(1, period / _PERIOD_OF_FULL_CALLS)
        )

    def _loop(self, device: Device, case: TensorCase, until: float, meter: WorkMeter) -> None:
        conditions = self._work.trial.conditions
        # Triage's pulses are not `together`. It repeats each of its tries, so one may be brief.
        pulse = Pulse(conditions.period, thorough=conditions.together) if conditions.period else None
        rhythm = lightly if conditions.light else pulse or run_flat_out
        alone = conditions.processes == conditions.threads == 1 and conditions.period is None
        steady = alone and not self._work.trial.open_ended
        # Another program can take memory at any moment, so a shortage is met by trying again with less.
        shrink = 1
        while True:
            gc.collect()
            room = self._room(device) // shrink
            try:
                fitted = self._fitted(device, case, room)
                self._refuse_if_set_aside(fitted, meter)
                if timing := self._work.trial.timing:
                    return timed(CheckedLoop(device, fitted, room, meter), timing)
                return CheckedLoop(device, fitted, room, meter).run(
                    until, rhythm, steady, conditions.input_seed
                )
            except MisdescribedEngineError:
                meter.report()
            except NoRoomError:
                if (shrink := 4 * shrink) > _MOST_SHRINK:
                    raise

    def _refuse_if_set_aside(self, case: TensorCase, meter: WorkMeter) -> None:
        engine = getattr(case, "engine", None)
        for aside in self._work.excluded_cases:
            if _work_of(aside) == _work_of(case) and engine in (None, getattr(aside, "engine", None)):
                meter.case = aside
                raise UnsupportedError("set aside, since the software is at fault in it")

    def _run_in_waves(self, until: float) -> None:
        """Each wave's threads and streams are gone before memory is read, so the readings should be level."""
        device, trial = self._device, self._work.trial
        assert device is not None

        def in_thread(case: Case, wave_until: float) -> None:
            with self._errors.watching(None):
                stream = device.another_stream()
                self._run_case(stream, case, wave_until)
                if not self._errors.context_lost:
                    stream.close()

        watch = LeakWatch()
        while not self._errors.context_lost and (watch.wants_more or time.monotonic() < until):
            time.sleep(watch.pause_seconds)
            started = time.monotonic()
            cases = [replace(case, seed=derive(case.seed, len(watch.readings))) for case in trial.cases]
            wave_until = started + min(_WAVE_SECONDS, trial.seconds / 4)
            with ThreadPoolExecutor(trial.conditions.threads) as threads:
                list(threads.map(in_thread, cases, [wave_until] * len(cases)))
            gc.collect()
            with self._errors.watching(None):
                if not self._errors.context_lost:
                    watch.add(device.used_bytes(), time.monotonic() - started)
        for event in watch.events(
            self._errors.uuid, trial.workload, "waves of threads that destroyed all they created"
        ):
            self._sink.emit(event)
