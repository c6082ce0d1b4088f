"""The same work on every multiprocessor, so that a wrong result names the one that gave it."""

import itertools
import time

import numpy as np
from msgspec.structs import replace

from stressgpu.machine.protocols import Device
from stressgpu.model.cases import CoresCase
from stressgpu.model.events import CoverageReached
from stressgpu.model.faults import Mismatch
from stressgpu.model.seeds import derive
from stressgpu.reference.bit_patterns import Array
from stressgpu.reference.cores import expected_digests
from stressgpu.verify.mismatches import MismatchError, from_differences, on_the_cpu
from stressgpu.verify.work_meter import WorkMeter

_LAUNCHES_PER_SEED = 32
# Blocks cannot be sent to a chosen SM, so launches go on for a while if one has been missed.
_LAUNCHES_TO_REACH_ALL = 16
_UNWRITTEN = 2**64 - 1


def _majority(digests: Array) -> Array:
    """A value that most blocks agree on is also their median."""
    middle: Array = np.sort(digests, axis=0)[len(digests) // 2]
    return middle


def _require_agreement(multiprocessors: Array, digests: Array, expected: Array) -> None:
    silent = multiprocessors == _UNWRITTEN
    wrong = np.flatnonzero((digests != expected).any(axis=1) | silent)
    if not len(wrong):
        return
    if silent[wrong[0]]:
        expected = np.where(expected == _UNWRITTEN, 0, expected)
    named = sorted(set(multiprocessors[wrong][~silent[wrong]].tolist()))
    found = on_the_cpu(np.broadcast_to(expected, digests.shape), digests)
    mismatch = from_differences("cores", found, 8) if found.count else Mismatch(check="cores")
    raise MismatchError(
        replace(
            mismatch, offset=None, sm=named[0] if len(named) == 1 else None, unwritten=bool(silent[wrong[0]])
        ),
        note=f"{len(wrong)} of {len(digests)} blocks were wrong, on SMs {named}.",
    )


def exercise(device: Device, case: CoresCase, until: float, meter: WorkMeter) -> None:
    reached: set[int] = set()
    for launch in itertools.count():
        if launch % _LAUNCHES_PER_SEED == 0:
            seed = meter.input_seed = derive(case.seed, launch)
            with meter.waiting():
                expected = expected_digests(case.unit, seed)
        multiprocessors, digests = device.exercise_cores(case.unit, seed)
        meter.called()
        if expected is None:
            expected = _majority(digests)
        meter.checked()
        _require_agreement(multiprocessors, digests, expected)
        reached.update(multiprocessors.tolist())
        all_reached = len(reached) >= device.gpu.multiprocessors or launch >= _LAUNCHES_TO_REACH_ALL
        if all_reached and time.monotonic() >= until:
            break
    meter.sink.emit(
        CoverageReached(
            gpu=meter.gpu, what="multiprocessors", reached=len(reached), of=device.gpu.multiprocessors
        )
    )
