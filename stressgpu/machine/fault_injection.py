"""Wraps a device or the host so that it misbehaves once, in stressgpu's own buffers and process."""

import os
import resource
import signal
import time
from collections.abc import Callable, Mapping
from typing import Any, cast

import numpy as np

from stressgpu.machine.buffers import GUARD_BYTES, Buffer, Pending, Slots
from stressgpu.machine.protocols import Device, ExecutionPlan, Host, Numerics
from stressgpu.model.cases import TensorCase, Unit
from stressgpu.model.dtypes import FORMATS
from stressgpu.model.tensors import DensePattern, Pattern, WordPattern
from stressgpu.model.trials import InjectedFault
from stressgpu.reference.bit_patterns import Array, to_bits

_STALL_SECONDS = 600


def crash() -> None:
    """Dies as a segmentation fault would, with no illegal access and no core file."""
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    os.kill(os.getpid(), signal.SIGSEGV)


def stall() -> None:
    time.sleep(_STALL_SECONDS)


class _Wrapper:
    def __init__(self, inner: Any) -> None:
        self._inner = inner

    def __getattr__(self, name: str) -> Any:
        return getattr(self._inner, name)


class _Planted(_Wrapper):
    def __init__(self, inner: Any, plant: InjectedFault) -> None:
        super().__init__(inner)
        self.plant, self._done = plant, False

    def due(self, *kinds: str) -> bool:
        """True once only."""
        if self._done or self.plant.kind not in kinds:
            return False
        self._done = True
        return True


class _PlantedDevice(_Planted):
    dense_launches: int | None = None

    def flip(self, buffer: Buffer, offset: int) -> None:
        byte = buffer.part(offset, 1)
        self._inner.write(byte, self._inner.read(byte) ^ 1)

    def fill(self, slots: Slots, pattern: Pattern) -> None:
        self.dense_launches = 0 if isinstance(pattern, DensePattern) else None
        self._inner.fill(slots, pattern)

    def prepare(
        self, case: TensorCase, scratch_limit: int, accept: Callable[[Numerics], bool]
    ) -> ExecutionPlan:
        return cast(ExecutionPlan, _PlantedPlan(self._inner.prepare(case, scratch_limit, accept), self))

    def sweep(
        self, buffer: Buffer, expect: WordPattern | None, write: WordPattern | None, descending: bool = False
    ) -> Pending:
        if expect is not None and expect.start == 0 and self.due("memory"):
            self.flip(buffer, self.plant.place)
        return cast(Pending, self._inner.sweep(buffer, expect, write, descending))

    def write(self, buffer: Buffer, data: Array) -> None:
        self._inner.write(buffer, data)
        if self.due("transfer"):
            self.flip(buffer, self.plant.place)

    def exercise_cores(self, unit: Unit, seed: int) -> tuple[Array, Array]:
        multiprocessors, digests = self._inner.exercise_cores(unit, seed)
        blocks = np.flatnonzero(multiprocessors == self.plant.place)
        if len(blocks) and self.due("multiprocessor"):
            digests[blocks[0], 0] ^= 1
        return multiprocessors, digests


class _PlantedPlan(_Wrapper):
    def __init__(self, inner: ExecutionPlan, device: _PlantedDevice) -> None:
        super().__init__(inner)
        self._device = device

    def launch(
        self, shared: Mapping[str, Slots], outputs: Mapping[str, Slots], count: int, seed: int
    ) -> None:
        device, plant = self._device, self._device.plant
        if device.dense_launches is not None:
            device.dense_launches += 1
        # On dense inputs and after their first call, where a low bit is hardest to see.
        kinds = ("flipped-bit", "nan", "dropped-write", "corrupted-input", "stray-write", "crash", "stall")
        if device.dense_launches != 2 or not device.due(*kinds):
            self._inner.launch(shared, outputs, count, seed)
            return
        output, first_input = next(iter(outputs.values())), next(iter(shared.values()))
        size = FORMATS[output.tensor.dtype].size
        element = output.payload().part(plant.place * size % output.tensor.bytes, size)
        before = device.read(element)
        self._inner.launch(shared, outputs, count, seed)
        if plant.kind == "flipped-bit":
            device.flip(element, 0)
        elif plant.kind == "nan":
            device.write(element, to_bits(np.array([np.nan]), output.tensor.dtype))
        elif plant.kind == "dropped-write":
            device.write(element, before)
        elif plant.kind == "corrupted-input":
            device.flip(first_input.payload(), plant.place * size)
        elif plant.kind == "stray-write":
            device.flip(output.buffer, GUARD_BYTES + plant.place * size)
        elif plant.kind == "crash":
            crash()
        else:
            stall()


class _PlantedHost(_Planted):
    def compute(self, core: int, work: Callable[[], Array]) -> Array:
        result: Array = self._inner.compute(core, work)
        if core == self.plant.place and self.due("cpu"):
            result = result.copy()
            result.flat[0] ^= 1
        return result

    def store(self, target: Array, values: Array) -> None:
        self._inner.store(target, values)
        if self.due("ram"):
            target.view(np.uint8)[self.plant.place] ^= 1


def device_with_fault(device: Device, plant: InjectedFault | None) -> Device:
    return device if plant is None else cast(Device, _PlantedDevice(device, plant))


def host_with_fault(host: Host, plant: InjectedFault | None) -> Host:
    return host if plant is None else cast(Host, _PlantedHost(host, plant))
