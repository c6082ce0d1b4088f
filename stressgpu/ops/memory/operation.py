"""The GPU memory test: moving inversions over the free memory, and a retention test during other work."""

import itertools
import math
import time
from collections.abc import Iterator
from typing import NamedTuple

from msgspec.structs import replace

from stressgpu.machine.buffers import ALIGNMENT
from stressgpu.machine.protocols import Device
from stressgpu.model.cases import Case, MemoryCase
from stressgpu.model.events import CoverageReached
from stressgpu.model.seeds import derive
from stressgpu.model.tensors import WordPattern
from stressgpu.ops.memory.region import KERNELS_IN_FLIGHT, Region, long_lived_region
from stressgpu.ops.operation import CaseContext, Operation
from stressgpu.verify.work_meter import WorkMeter

_PATTERNS_IN_FIRST_CYCLE = 8
# Random patterns change the most bits, so they heat the memory most. Later cycles have this many.
_RANDOM_PATTERNS = 5
_LOW_BIT_OF_EVERY_BYTE = 0x0101010101010101


class Retained(NamedTuple):
    """A region that holds a pattern while other workloads run."""

    region: Region
    pattern: WordPattern


class MemoryTest(Operation[MemoryCase]):
    name, case_type = "memory", MemoryCase

    def problems(self) -> Iterator[str]:
        if not 0 < self.case.share <= 1:
            yield f"`share` is {self.case.share:g}, and must be above 0 and at most 1"

    def for_replay(self) -> Case:
        return replace(self.case, step="sweep")

    def run(self, context: CaseContext) -> None:
        device, meter, kept = context.device, context.meter, context.kept
        try:
            if self.name in kept:
                read_back(kept[self.name], device, meter)
        finally:
            meter.preparing()  # freeing and allocating most of a GPU's memory can be slow
            kept.pop(self.name, None)
        if self.case.step == "retain":
            kept[self.name] = retain(device, self.case, meter)
        else:
            sweep(device, self.case, context.until, meter)


def _patterns(seed: int) -> Iterator[WordPattern]:
    """Yields each pattern and then its inverse, so that each pair of passes is a moving inversion."""
    for cycle in itertools.count():
        walking_bit = _LOW_BIT_OF_EVERY_BYTE << (seed + cycle) % 8
        random_seeds = [derive(seed, cycle, number) for number in range(_RANDOM_PATTERNS if cycle else 1)]
        for pattern in (
            WordPattern("address", 0),
            WordPattern("constant", 0),
            WordPattern("constant", walking_bit),
            *(WordPattern("random", each) for each in random_seeds),
        ):
            yield pattern
            yield pattern.inverse()


def retain(device: Device, case: MemoryCase, meter: WorkMeter) -> Retained:
    """Writes a pattern to a region, which the other workloads must leave unchanged."""
    region = long_lived_region(device, case.share)
    pattern = WordPattern("random", case.seed)
    region.sweep(meter, "retention", None, pattern)
    return Retained(region, pattern)


def read_back(retained: Retained, device: Device, meter: WorkMeter) -> None:
    """Checks that the region still holds its pattern."""
    retained.region.sweep(meter, "retention", retained.pattern, None)
    size, total = retained.region.size, device.gpu.total_bytes
    meter.sink.emit(CoverageReached(gpu=meter.gpu, what="retained-memory", reached=size, of=total))


def sweep(device: Device, case: MemoryCase, until: float, meter: WorkMeter) -> None:
    """Tests the case's share of the free memory with one cycle of patterns, and with more until `until`."""
    gpu = device.gpu
    # The kernel and its result buffers allocate their memory now, while some is still free.
    warm_up = device.allocate(ALIGNMENT)
    for pending in [
        device.sweep(warm_up, None, WordPattern("constant", 0)) for _ in range(KERNELS_IN_FLIGHT)
    ]:
        pending.result()
    free = device.free_bytes()
    # Another GPU's worker may open a context on this GPU, to test peer transfers.
    spare = gpu.reserved_bytes + (gpu.process_bytes if gpu.peers else gpu.process_bytes // 16)
    with meter.waiting():
        region = Region(device, min(math.ceil(case.share * free), free - spare))
    meter.steady()
    written = None
    for number, pattern in enumerate(_patterns(case.seed)):
        if number >= _PATTERNS_IN_FIRST_CYCLE and time.monotonic() >= until:
            break
        region.sweep(meter, "pattern", written, pattern, descending=number % 2 == 0)
        written = pattern
    region.sweep(meter, "pattern", written, None)
    meter.report()
    meter.sink.emit(CoverageReached(gpu=meter.gpu, what="free-memory", reached=region.size, of=free))
    meter.sink.emit(
        CoverageReached(gpu=meter.gpu, what="total-memory", reached=region.size, of=gpu.total_bytes)
    )
