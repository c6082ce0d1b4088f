"""Turns whatever goes wrong in a worker into events: a fault, a skip, a warning or a shortfall."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from msgspec.structs import replace

from stressgpu.machine.errors import CallFailedError, NoRoomError, UnavailableError, UnsupportedError
from stressgpu.machine.protocols import Device
from stressgpu.model.events import FaultSeen, Skipped, WarningIssued, WorkIncomplete
from stressgpu.model.faults import OUT_OF_MEMORY, Fault
from stressgpu.model.machine import MIB
from stressgpu.run.worker_messages import Work
from stressgpu.verify.mismatches import MismatchError
from stressgpu.verify.work_meter import EventSink, WorkMeter


def status_fault(failure: CallFailedError, beneath: str | None = None, free: int | None = None) -> Fault:
    said = f" The library says: {failure.last_error}" if failure.last_error else ""
    return Fault(
        kind="status",
        detail=f"{failure}" + (f", over {beneath}." if beneath else ".") + said,
        call=failure.call,
        status=failure.status,
        status_number=failure.number,
        last_error=failure.last_error or None,
        cuda_error=beneath,
        free_bytes=free,
    )


class ErrorRecorder:
    def __init__(self, sink: EventSink) -> None:
        self._sink = sink
        self.work: Work  # what the worker is doing
        self.device: Device | None = None
        self.context_lost = False  # the CUDA context is unusable
        self.skips = self.faults = 0

    @property
    def uuid(self) -> str | None:
        return self.work.gpu.uuid if self.work.gpu else None

    @contextmanager
    def watching(self, meter: WorkMeter | None) -> Iterator[None]:
        try:
            try:
                yield
            finally:
                if meter is not None:
                    meter.report()
        except MismatchError as error:
            self._fault(Fault(kind="mismatch", detail=str(error), mismatch=error.mismatch), meter)
            self.context_lost |= self.device is not None and self.device.pending_error() is not None
        except CallFailedError as failure:
            self._call_failed(failure, meter)
        except UnsupportedError as error:
            self._skip(str(error), meter)
        except (NoRoomError, MemoryError) as error:
            how = self.work.trial.conditions
            # The checks need room that the user's own program would not.
            if isinstance(error, NoRoomError) and how.must_fit and not (how.as_a_program and meter):
                self._fault(Fault(kind="status", detail=f"{error}.", status=OUT_OF_MEMORY), meter)
            else:
                self._short_of_memory(str(error) or "host memory ran out", meter)
        except UnavailableError as error:
            self._skip(str(error), meter)
            step = "Deal with that. If a library is missing, install stressgpu afresh, as its README shows."
            self._sink.emit(
                WorkIncomplete(gpu=self.uuid, message=f"Some work could not start: {error}.", next_step=step)
            )

    def _call_failed(self, failure: CallFailedError, meter: WorkMeter | None) -> None:
        beneath = free = None
        if self.device is not None and (beneath := self.device.pending_error()) is None:
            with suppress(CallFailedError, NoRoomError):
                free = self.device.free_bytes()
        self.context_lost |= beneath is not None
        gpu = self.work.gpu
        excusable = failure.may_mean_no_memory and not self.work.trial.conditions.must_fit
        if gpu and free is not None and free < gpu.process_bytes // 8 and excusable:
            self._short_of_memory(f"{failure} with only {free // MIB} MiB of GPU memory free", meter)
        else:
            self._fault(status_fault(failure, beneath, free), meter)

    def _fault(self, fault: Fault, meter: WorkMeter | None) -> None:
        trial, self.faults = self.work.trial, self.faults + 1
        fault = replace(
            fault,
            gpu=self.uuid,
            workload=trial.workload,
            provoked=trial.conditions.plant is not None,
            conditions=trial.conditions,
        )
        if trial.conditions.peer:
            fault = replace(
                fault, detail=f"{fault.detail} Its peer, {trial.conditions.peer}, may be to blame."
            )
        if meter is not None:
            fault = replace(fault, case=meter.case, input_seed=meter.input_seed)
        self._sink.emit(FaultSeen(fault=fault))

    def _skip(self, reason: str, meter: WorkMeter | None) -> None:
        self.skips += 1
        trial = self.work.trial
        label = None if meter is None else (meter.asked if trial.conditions.any_engine else meter.case).label
        self._sink.emit(Skipped(gpu=self.uuid, workload=trial.workload, case=label, reason=reason))

    def _short_of_memory(self, reason: str, meter: WorkMeter | None) -> None:
        self._skip(reason, meter)
        message = f"Some of `{self.work.trial.workload}` was left out for want of free memory."
        step = "Close the programs that hold memory (`nvidia-smi` lists those on the GPU), and run again."
        self._sink.emit(WarningIssued(gpu=self.uuid, message=message, next_step=step))
