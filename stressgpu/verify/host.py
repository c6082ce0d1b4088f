"""Checks of the CPU, core by core, and of RAM."""

import itertools
import time
import zlib
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
from msgspec.structs import replace

from stressgpu.machine.errors import NoRoomError, UnsupportedError
from stressgpu.machine.protocols import Host
from stressgpu.model.cases import CpuCase, RamCase
from stressgpu.model.events import CoverageReached
from stressgpu.model.machine import MIB
from stressgpu.model.seeds import derive
from stressgpu.model.tensors import WordPattern
from stressgpu.reference.bit_patterns import Array, words
from stressgpu.verify.mismatches import MismatchError, from_differences, on_the_cpu
from stressgpu.verify.work_meter import WorkMeter

Work = Callable[[], Array]

_SIDE = 128
_PRODUCTS = 16
_PIECE_BYTES = 8 * MIB


def _products(a: Array, b: Array, dtype: type[np.floating]) -> Array:
    left, right = a.astype(dtype), b.astype(dtype)
    return np.stack([left @ right for _ in range(_PRODUCTS)]).astype(np.int64)


def _round_trip(text: Array) -> Array:
    try:
        return np.frombuffer(zlib.decompress(zlib.compress(text.tobytes())), np.uint8)
    except zlib.error:
        return np.zeros_like(text)


def _divided_again(factor: Array) -> Array:
    number = int.from_bytes(factor.tobytes())
    quotient = number * (number + 3) // (number + 3) % 256 ** len(factor)
    return np.frombuffer(quotient.to_bytes(len(factor)), np.uint8)


def _exercises(seed: int) -> Iterator[tuple[str, Work, Work]]:
    """Each is two routes to one answer, both taken on the core under test, so no other core is trusted."""
    random = np.random.default_rng(seed)
    for dtype, limit in ((np.float64, 2**22), (np.float32, 2**8)):
        a, b = random.integers(-limit, limit, (2, _SIDE, _SIDE))
        in_integers = partial(lambda a, b: np.tile(a @ b, (_PRODUCTS, 1, 1)), a, b)
        yield f"{dtype.__name__} matrix product", partial(_products, a, b, dtype), in_integers
    text = random.integers(97, 105, 2**16, np.uint8)
    yield "compression", partial(_round_trip, text), text.copy
    order = random.permutation(2**17)
    yield "sorting", partial(np.sort, order), partial(np.arange, len(order))
    factor = random.integers(0, 256, 2**12, np.uint8)
    yield "long division", partial(_divided_again, factor), factor.copy


def exercise_cpu(
    host: Host, case: CpuCase, until: float, meter: WorkMeter, input_seed: int | None = None
) -> None:
    cores = [core for core in host.cores() if core != case.spared and case.core in (None, core)]
    if not cores:
        raise UnsupportedError("this process may use no such core")
    for visit, core in enumerate(itertools.cycle(cores)):
        if visit >= len(cores) and time.monotonic() >= until:
            break
        meter.input_seed = derive(case.seed, visit) if input_seed is None else input_seed
        for name, work, known in _exercises(meter.input_seed):
            meter.called()
            found = on_the_cpu(expected := host.compute(core, known), host.compute(core, work))
            meter.checked()
            if found.count:
                mismatch = replace(from_differences("cpu", found, expected.itemsize), core=core)
                raise MismatchError(mismatch, note=f"The work was {name}.")
    meter.sink.emit(CoverageReached(gpu=None, what="cores", reached=len(cores), of=len(cores)))


class _RamPattern:
    """One piece's words, varied for each piece by a single XOR, so that memory sets the pace."""

    def __init__(self, pattern: WordPattern) -> None:
        self.pattern, self._first = pattern, words(pattern, _PIECE_BYTES // 8)
        self._made = np.empty_like(self._first)

    def of_piece(self, number: int) -> Array:
        key = number * _PIECE_BYTES if self.pattern.kind == "address" else derive(self.pattern.key, number)
        return np.bitwise_xor(self._first, np.uint64(key), out=self._made)


def exercise_ram(host: Host, case: RamCase, until: float, meter: WorkMeter) -> None:
    """Takes memory for a third of the time, so that there is time to read it all back, twice."""
    limit = min(case.bytes, host.spare_bytes())
    if limit < _PIECE_BYTES:
        raise NoRoomError(f"only {limit // MIB} MiB of host memory can be used")
    pieces, written = list[Array](), _RamPattern(WordPattern("random", case.seed))
    stop_growing = time.monotonic() + (until - time.monotonic()) / 3
    while not pieces or ((len(pieces) + 1) * _PIECE_BYTES <= limit and time.monotonic() < stop_growing):
        pieces.append(np.empty(_PIECE_BYTES // 8, np.uint64))
        host.store(pieces[-1], written.of_piece(len(pieces) - 1))
        meter.checked(0, moved=_PIECE_BYTES)

    for number in itertools.count(1):
        started = time.monotonic()
        fresh = WordPattern("address" if number % 4 == 2 else "random", derive(case.seed, number))
        following = _RamPattern(written.pattern.inverse() if number % 2 else fresh)
        for at, piece in enumerate(pieces):
            meter.called()
            found = on_the_cpu(written.of_piece(at), piece)
            meter.checked(moved=2 * _PIECE_BYTES)
            if found.count:
                offset = found.recorded[0].offset
                place = {"offset": at * _PIECE_BYTES + offset, "second_read": f"0x{piece[offset // 8]:016x}"}
                raise MismatchError(replace(from_differences("ram", found, 8), **place))
            host.store(piece, following.of_piece(at))
        written = following
        if number >= 2 and 2 * time.monotonic() - started >= until:
            break
    meter.sink.emit(CoverageReached(gpu=None, what="ram", reached=len(pieces) * _PIECE_BYTES, of=limit))
