"""Writes patterns to host memory and reads them back."""

import itertools
import time
from collections.abc import Iterator

import numpy as np
from msgspec.structs import replace

from stressgpu.machine.errors import OutOfMemoryError
from stressgpu.model.cases import RamCase
from stressgpu.model.events import CoverageReached
from stressgpu.model.machine import MIB
from stressgpu.model.seeds import derive
from stressgpu.model.tensors import WordPattern
from stressgpu.ops.operation import CaseContext, Operation
from stressgpu.reference.bit_patterns import Array, words
from stressgpu.verify.mismatches import MismatchError, compare_on_cpu, from_differences

_PIECE_BYTES = 8 * MIB


class _RamPattern:
    """Generates each piece's words from the first piece's by one XOR, so that memory limits the speed."""

    def __init__(self, pattern: WordPattern) -> None:
        self.pattern, self._first = pattern, words(pattern, _PIECE_BYTES // 8)
        self._result = np.empty_like(self._first)

    def of_piece(self, number: int) -> Array:
        key = number * _PIECE_BYTES if self.pattern.kind == "address" else derive(self.pattern.key, number)
        return np.bitwise_xor(self._first, np.uint64(key), out=self._result)


class RamTest(Operation[RamCase]):
    name, case_type = "ram", RamCase

    def problems(self) -> Iterator[str]:
        if not 8 <= self.case.bytes < 2**63:
            yield "`bytes` must be at least 8, and fit in 64 bits"

    def run(self, context: CaseContext) -> None:
        """Allocates memory for a third of the time, which leaves time to read all of it back twice."""
        case, host, meter, until = self.case, context.host, context.meter, context.until
        limit = min(case.bytes, host.spare_bytes())
        if limit < _PIECE_BYTES:
            raise OutOfMemoryError(f"only {limit // MIB} MiB of host memory can be used")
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
            for index, piece in enumerate(pieces):
                meter.called()
                found = compare_on_cpu(written.of_piece(index), piece)
                meter.checked(moved=2 * _PIECE_BYTES)
                if found.count:
                    mismatch, offset = from_differences("ram", found, 8), found.recorded[0].offset
                    second_read = f"0x{piece[offset // 8]:016x}"
                    raise MismatchError(
                        replace(mismatch, offset=index * _PIECE_BYTES + offset, second_read=second_read)
                    )
                host.store(piece, following.of_piece(index))
            written = following
            if number >= 2 and 2 * time.monotonic() - started >= until:
                break
        meter.sink.emit(CoverageReached(gpu=None, what="ram", reached=len(pieces) * _PIECE_BYTES, of=limit))
