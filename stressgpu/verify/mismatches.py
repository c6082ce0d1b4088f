"""Turns raw differences into a mismatch that says where, and what was there."""

from collections import Counter
from collections.abc import Iterable

import numpy as np
from msgspec.structs import replace

from stressgpu.machine.buffers import GUARD_BYTES, MOST_RECORDED, Buffer, Difference, Differences, Slots
from stressgpu.machine.protocols import Device
from stressgpu.model.dtypes import FORMATS
from stressgpu.model.faults import Check, Mismatch
from stressgpu.model.tensors import WordPattern
from stressgpu.reference.bit_patterns import Array, to_bits, to_values


class MismatchError(Exception):
    def __init__(self, mismatch: Mismatch, suspects: Iterable[Buffer] = (), note: str = "") -> None:
        super().__init__(mismatch)
        self.mismatch, self.suspects, self.note = mismatch, list(suspects), note

    def __str__(self) -> str:
        return " ".join(filter(None, (describe(self.mismatch), self.note)))


def _hexadecimal(bits: int, size: int) -> str:
    return f"0x{bits:0{2 * size}x}"


def from_differences(check: Check, found: Differences, size: int) -> Mismatch:
    first = found.recorded[0]
    flipped = (entry.expected ^ entry.actual for entry in found.recorded)
    histogram = Counter(bit for bits in flipped for bit in range(8 * size) if bits >> bit & 1)
    return Mismatch(
        check=check,
        wrong=found.count,
        offset=first.offset,
        expected=_hexadecimal(first.expected, size),
        actual=_hexadecimal(first.actual, size),
        xor=_hexadecimal(first.expected ^ first.actual, size),
        bit_histogram=dict(sorted(histogram.items())),
    )


def _read_again(device: Device, buffer: Buffer, offset: int, size: int) -> str:
    return _hexadecimal(int.from_bytes(device.read(buffer.part(offset, size)).tobytes(), "little"), size)


def in_words(
    device: Device, check: Check, buffer: Buffer, found: Differences, base: int = 0
) -> MismatchError:
    """`base` is where the buffer starts within the region under test."""
    offset = found.recorded[0].offset
    again = _read_again(device, buffer, offset, 8)
    return MismatchError(replace(from_differences(check, found, 8), offset=base + offset, second_read=again))


def in_tensor(
    device: Device, check: Check, slots: Slots, found: Differences, tolerance: float | None = None
) -> MismatchError:
    tensor, first = slots.tensor, found.recorded[0]
    number = FORMATS[tensor.dtype]
    slot, offset = divmod(first.offset, slots.stride)
    index = (offset - GUARD_BYTES) // number.size
    inside = 0 <= index < tensor.elements
    mismatch = replace(
        from_differences(check if inside else "guard", found, number.size),
        tensor=tensor.name,
        index=index,
        coordinates=tensor.coordinates(index) if inside else None,
        offset=offset - GUARD_BYTES,
        second_read=_read_again(device, slots.buffer, first.offset, number.size),
        tolerance=tolerance if inside else None,
        unwritten=inside and first.actual == int.from_bytes([number.poison] * number.size),
    )
    return MismatchError(mismatch, [slots.buffer.part(slot * slots.stride, slots.stride)])


def on_the_cpu(expected: Array, actual: Array) -> Differences:
    """Compares two arrays in host memory, bit for bit."""
    size = expected.itemsize
    want, have = (np.ascontiguousarray(array).reshape(-1).view(f"<u{size}") for array in (expected, actual))
    if np.array_equal(want, have):
        return Differences()
    wrong = np.flatnonzero(want != have)
    entries = (Difference(at * size, int(want[at]), int(have[at])) for at in wrong[:MOST_RECORDED].tolist())
    return Differences(len(wrong), tuple(entries))


def require_close(
    device: Device, slots: Slots, indices: Array, actual_bits: Array, expected: Array, tolerances: Array
) -> None:
    """Holds some of a tensor's elements against float64 values from the CPU."""
    dtype = slots.tensor.dtype
    wrong = np.flatnonzero(~(np.abs(to_values(actual_bits, dtype) - expected) <= tolerances))
    if len(wrong):
        shown = wrong[:MOST_RECORDED]
        offsets = GUARD_BYTES + indices[shown] * FORMATS[dtype].size
        columns = (offsets.tolist(), to_bits(expected[shown], dtype).tolist(), actual_bits[shown].tolist())
        found = Differences(len(wrong), tuple(map(Difference, *columns)))
        raise in_tensor(device, "reference", slots, found, float(tolerances[wrong[0]]))


def fails_pattern_test(device: Device, buffer: Buffer) -> bool:
    """Overwrites the buffer. Its address means nothing to another process, so this cannot wait."""
    for pattern in (WordPattern("constant", 0), WordPattern("random", 1)):
        for words in (pattern, pattern.inverse()):
            device.sweep(buffer, None, words).result()
            if device.sweep(buffer, words, None).result().count:
                return True
    return False


_FINDINGS: dict[Check, str] = {
    "anchor": "The result differs from the known answer",
    "repeat": "The result differs from that of an earlier call with the same inputs",
    "reference": "The result differs from the CPU's",
    "range": "The result is not a number, or is larger than any right one",
    "input": "An input has changed",
    "guard": "A guard band was overwritten",
    "keep-rate": "Dropout kept the wrong share of its input",
    "seed": "Dropout gave related masks for unrelated seeds",
    "pattern": "GPU memory read back wrongly",
    "retention": "GPU memory changed while it was left alone",
    "cores": "A multiprocessor computed wrongly",
    "transfer": "A transfer arrived altered",
    "cpu": "A CPU core computed wrongly",
    "ram": "Host memory read back wrongly",
}


def describe(wrong: Mismatch) -> str:
    if wrong.sm is not None:
        place = f" on SM {wrong.sm}"
    elif wrong.core is not None:
        place = f" on core {wrong.core}"
    elif wrong.coordinates is not None:
        place = f" at {wrong.tensor}{list(wrong.coordinates)}"
    elif wrong.offset is not None:
        place = f" at byte {wrong.offset}" + (f" of {wrong.tensor}" if wrong.tensor else "")
    else:
        place = ""
    if wrong.actual is None:
        return f"{_FINDINGS[wrong.check]}{place}."
    actual = wrong.actual + (" (never written)" if wrong.unwritten else "")
    again = f", then {wrong.second_read}" if wrong.second_read else ""
    wanted = f"at most {wrong.tolerance:g} in size" if wrong.check == "range" else wrong.expected
    values = f"expected {wanted}, read {actual}{again}; {wrong.wrong} wrong in all"
    return f"{_FINDINGS[wrong.check]}{place}: {values}."
