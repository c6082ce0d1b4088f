"""Runs computations with known answers on each CPU core in turn."""

import itertools
import time
import zlib
from collections.abc import Callable, Iterator, Mapping
from functools import partial

import numpy as np
from msgspec.structs import replace

from stressgpu.machine.errors import UnsupportedError
from stressgpu.model.cases import Case, CpuCase
from stressgpu.model.events import CoverageReached
from stressgpu.model.experiments import Change
from stressgpu.model.faults import Mismatch
from stressgpu.model.seeds import derive
from stressgpu.ops.operation import CaseContext, Operation, Variation
from stressgpu.ops.validation import out_of_range
from stressgpu.reference.bit_patterns import Array
from stressgpu.verify.mismatches import MismatchError, compare_on_cpu, from_differences

_Computation = Callable[[], Array]

_MATRIX_SIZE = 128
_MULTIPLICATIONS = 16


class CpuTest(Operation[CpuCase]):
    name, case_type = "cpu", CpuCase

    def problems(self) -> Iterator[str]:
        case = self.case
        yield from out_of_range(0, core=case.core or 0, spared=case.spared or 0)
        if case.core is not None and case.core == case.spared:
            yield f"core {case.core} is both tested and spared"

    def for_triage(self, mismatch: Mismatch | None) -> Case:
        return replace(self.case, core=mismatch.core, spared=None) if mismatch else self.case

    def variations(self) -> Mapping[Change, Variation]:
        if self.case.core is None:
            return {}
        return {"core": Variation("on the other cores", replace(self.case, core=None, spared=self.case.core))}

    def run(self, context: CaseContext) -> None:
        case, host, meter, input_seed = (
            self.case,
            context.host,
            context.meter,
            context.trial.conditions.input_seed,
        )
        cores = [core for core in host.cores() if core != case.spared and case.core in (None, core)]
        if not cores:
            raise UnsupportedError("this process is not allowed to use that core")
        for visit, core in enumerate(itertools.cycle(cores)):
            if visit >= len(cores) and time.monotonic() >= context.until:
                break
            meter.input_seed = derive(case.seed, visit) if input_seed is None else input_seed
            for name, computation, reference in _computations(meter.input_seed):
                meter.called()
                found = compare_on_cpu(
                    expected := host.compute(core, reference), host.compute(core, computation)
                )
                meter.checked()
                if found.count:
                    mismatch = replace(from_differences("cpu", found, expected.itemsize), core=core)
                    raise MismatchError(mismatch, note=f"The computation was {name}.")
        meter.sink.emit(CoverageReached(gpu=None, what="cores", reached=len(cores), of=len(cores)))


def _multiply(a: Array, b: Array, dtype: type[np.floating]) -> Array:
    left, right = a.astype(dtype), b.astype(dtype)
    return np.stack([left @ right for _ in range(_MULTIPLICATIONS)]).astype(np.int64)


def _compress_and_decompress(text: Array) -> Array:
    try:
        return np.frombuffer(zlib.decompress(zlib.compress(text.tobytes())), np.uint8)
    except zlib.error:
        return np.zeros_like(text)


def _multiply_and_divide(factor: Array) -> Array:
    number = int.from_bytes(factor.tobytes())
    quotient = number * (number + 3) // (number + 3) % 256 ** len(factor)
    return np.frombuffer(quotient.to_bytes(len(factor)), np.uint8)


def _computations(seed: int) -> Iterator[tuple[str, _Computation, _Computation]]:
    """Yields a name and two ways to compute one answer. Both run on the core under test."""
    random = np.random.default_rng(seed)
    for dtype, limit in ((np.float64, 2**22), (np.float32, 2**8)):
        a, b = random.integers(-limit, limit, (2, _MATRIX_SIZE, _MATRIX_SIZE))
        in_integers = partial(lambda a, b: np.tile(a @ b, (_MULTIPLICATIONS, 1, 1)), a, b)
        yield f"{dtype.__name__} matrix multiplication", partial(_multiply, a, b, dtype), in_integers
    text = random.integers(97, 105, 2**16, np.uint8)
    yield "compression", partial(_compress_and_decompress, text), text.copy
    order = random.permutation(2**17)
    yield "sorting", partial(np.sort, order), partial(np.arange, len(order))
    factor = random.integers(0, 256, 2**12, np.uint8)
    yield "long division", partial(_multiply_and_divide, factor), factor.copy
