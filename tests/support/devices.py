"""Devices for the tests that hold the simulator and a real GPU to the same behaviour."""

import functools

import pytest

from stressgpu.machine.cudnn_copies import installed_copies
from stressgpu.machine.simulator.machine import SimulatedMachine
from stressgpu.machine.simulator.shared_state import create_shared_memory
from stressgpu.model.events import WorkDone
from stressgpu.model.machine import RealSpec, SimulatedSpec
from stressgpu.reference.bit_patterns import bit_type, to_bits, to_values
from stressgpu.verify.work_meter import WorkMeter

BOTH = ["simulated", pytest.param("real", marks=pytest.mark.gpu)]


@functools.cache
def open_device(kind):
    if kind == "simulated":
        machine = SimulatedMachine(SimulatedSpec("healthy", 0, create_shared_memory()))
    else:
        from stressgpu.machine.cuda.machine import RealMachine

        machine = RealMachine(RealSpec(installed_copies()[0]))
    return machine.open(machine.inventory().gpus[0])


class Tape:
    def __init__(self):
        self.events = []

    def emit(self, event):
        self.events.append(event)

    def heartbeat(self, case, batch_seconds):
        pass

    def meter(self, case):
        return WorkMeter(self, None, "test", case)

    def total(self, field):
        return sum(getattr(event, field) for event in self.events if isinstance(event, WorkDone))


class Skewed:
    """A library that errs in the same way on every call, which repeating alone would never show."""

    def __init__(self, inner, alter, tensor=None, device=None):
        self._inner, self._alter, self._tensor, self._device = inner, alter, tensor, device

    def __getattr__(self, name):
        return getattr(self._inner, name)

    def prepare(self, *arguments):
        return Skewed(self._inner.prepare(*arguments), self._alter, self._tensor, self._inner)

    def launch(self, shared, outputs, count, seed):
        self._inner.launch(shared, outputs, count, seed)
        for name in self._tensor or list(outputs)[:1]:
            dtype = outputs[name].tensor.dtype
            for payload in map(outputs[name].payload, range(count)):
                values = to_values(self._device.read(payload).view(bit_type(dtype)), dtype)
                self._device.write(payload, to_bits(self._alter(values), dtype))
