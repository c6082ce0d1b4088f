"""The oracle for convolutions and matrix multiplications."""

import math
from collections.abc import Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial

import numpy as np

from stressgpu.machine.buffers import Buffer, Tolerance
from stressgpu.machine.protocols import Device, ExecutionPlan
from stressgpu.model.dtypes import NumberFormat
from stressgpu.model.seeds import derive
from stressgpu.model.tensors import DensePattern, Pattern
from stressgpu.reference.bit_patterns import Array, pattern_values
from stressgpu.reference.contraction import Block, Contraction, sample
from stressgpu.reference.error_bounds import (
    integer_pattern,
    rounding_spread,
    transform_error,
)
from stressgpu.verify.mismatches import require_close
from stressgpu.verify.operands import Operands
from stressgpu.verify.oracle import Oracle, Round, check_of

_SAMPLING = ThreadPoolExecutor(2)
# The sample of a longer sum takes seconds. If it were still running after a fault, the worker could not exit.
_MAX_TERMS_IN_BACKGROUND = 2**17


def rounding_bound(number: NumberFormat, terms: int, exact: Block) -> Array:
    """Returns the error allowed in each sampled output: the final rounding, plus the roundings in its sum."""
    bound: Array = number.roundoff * np.abs(exact.values) + rounding_spread(number, terms) * exact.norms
    return bound


class ContractionOracle(Oracle):
    def __init__(
        self, device: Device, contraction: Contraction, plan: ExecutionPlan, number: NumberFormat
    ) -> None:
        self._device, self._contraction = device, contraction
        self._number, self._terms = number, self._contraction.term_count
        self.inputs, self.outputs = (self._contraction.a, self._contraction.b), (self._contraction.out,)
        self.plans = (plan,)
        self._transform_error = (
            transform_error(self._number, self._terms) if plan.numerics.transforms else 0.0
        )
        repeats = plan.numerics.repeatable and not self._number.is_integer
        self.checks = ("anchor", "repeat") if repeats else ("anchor",)
        self._samples: dict[int, Future[Block]] = {}  # by the round's seed
        self._stored_answer: Buffer | None = None
        self._anchor_seed: int | None = None  # of the stored answer, once it has been computed

    def reuse_first_anchor(self) -> None:
        if "repeat" in self.checks:  # otherwise the inputs would never change
            self._stored_answer = self._device.allocate(self._contraction.out.bytes)

    def round(self, kind: str, seed: int) -> Round:
        if kind == "anchor" and self._anchor_seed is not None:
            seed = self._anchor_seed
        seeds = {tensor.name: derive(seed, tensor.name) for tensor in self.inputs}
        patterns: dict[str, Pattern]
        if kind == "anchor":
            limit = float(self._number.exact_up_to)
            patterns = {name: integer_pattern(self._terms, int(limit), own) for name, own in seeds.items()}
        else:
            limit = 10 * math.sqrt(self._terms)  # Hoeffding's bound, as no term exceeds 1
            patterns = {name: DensePattern(own) for name, own in seeds.items()}
        return Round(check_of(kind), self.plans[0], seed, patterns, limit)

    def write_answer(self, current: Round, operands: Operands) -> Mapping[str, Tolerance]:
        a, b = (operands.inputs[tensor.name] for tensor in self.inputs)
        answer, stored = operands.expected[self._contraction.out.name], self._stored_answer
        if stored is not None and current.seed == self._anchor_seed:
            self._device.copy(answer.payload(), stored)
        else:
            self._device.contract_integers(self._contraction, a, b, answer)
            if stored is not None:
                self._device.copy(stored, answer.payload())
                self._anchor_seed = current.seed
        whole = integer_pattern(self._terms, self._number.exact_up_to, 0)
        return {
            self._contraction.out.name: Tolerance(
                self._transform_error * math.sqrt(self._terms) * whole.mean_square
            )
        }

    def start_reference(self, current: Round) -> None:
        if self._terms <= _MAX_TERMS_IN_BACKGROUND and current.seed not in self._samples:
            self._samples[current.seed] = _SAMPLING.submit(self._sample, current)

    def _sample(self, current: Round) -> Block:
        read_a, read_b = (partial(pattern_values, current.patterns[t.name], t.dtype) for t in self.inputs)
        return sample(self._contraction, read_a, read_b, current.seed)

    def confirm_answer(self, current: Round, operands: Operands) -> None:
        started = self._samples.pop(current.seed, None)
        exact = started.result() if started else self._sample(current)
        if current.check == "anchor":
            bound = np.zeros_like(exact.values)
        else:
            # A transform spreads its error over outputs whose own terms may be small, or all padding.
            bound = (
                rounding_bound(self._number, self._terms, exact)
                + self._transform_error * math.sqrt(self._terms) / 3
            )
        answer = operands.expected[self._contraction.out.name]
        actual = self._device.gather(answer, exact.indices)
        require_close(self._device, answer, exact.indices, actual, exact.values, bound)
