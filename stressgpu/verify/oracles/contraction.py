"""Convolutions and matrix products."""

import math
from collections.abc import Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import Literal

import numpy as np

from stressgpu.machine.protocols import Device
from stressgpu.model.cases import AnyConv, GemmCase
from stressgpu.model.dtypes import FORMATS, NumberFormat
from stressgpu.model.seeds import derive
from stressgpu.model.tensors import DensePattern, Pattern
from stressgpu.reference.bit_patterns import Array, pattern_values
from stressgpu.reference.contraction import Block, contraction_of, sample
from stressgpu.reference.error_bounds import (
    integer_pattern,
    rounding_spread,
    transform_can_be_checked,
    transform_error,
)
from stressgpu.verify.mismatches import require_close
from stressgpu.verify.operands import Operands
from stressgpu.verify.oracles.base import Oracle, Round

_SAMPLING = ThreadPoolExecutor(2)
# A longer sum's sample takes seconds, and one left running after a fault would hold up the worker's exit.
_MOST_TERMS_AHEAD = 2**17


def rounding_bound(number: NumberFormat, terms: int, exact: Block) -> Array:
    """The last rounding, and those before it."""
    bound: Array = number.roundoff * np.abs(exact.values) + rounding_spread(number, terms) * exact.norms
    return bound


class ContractionOracle(Oracle):
    def __init__(self, device: Device, case: AnyConv | GemmCase, scratch_limit: int) -> None:
        self._device, self._sum = device, contraction_of(case)
        self._number, self._terms = FORMATS[self._sum.out.dtype], self._sum.term_count
        self.inputs, self.outputs = (self._sum.a, self._sum.b), (self._sum.out,)
        allows_transforms = not isinstance(case, GemmCase) and transform_can_be_checked(case, self._terms)
        plan = device.prepare(
            case, scratch_limit, lambda numerics: allows_transforms or not numerics.transforms
        )
        self.plans = (plan,)
        self._slack = transform_error(self._number, self._terms) if plan.numerics.transforms else 0.0
        repeats = plan.numerics.repeatable and not self._number.is_integer
        self.checks = ("anchor", "repeat") if repeats else ("anchor",)
        self._ahead: dict[int, Future[Block]] = {}  # by the round's seed

    def round(self, check: Literal["anchor", "repeat"], seed: int) -> Round:
        seeds = {tensor.name: derive(seed, tensor.name) for tensor in self.inputs}
        patterns: dict[str, Pattern]
        if check == "anchor":
            limit = float(self._number.exact_up_to)
            patterns = {name: integer_pattern(self._terms, int(limit), own) for name, own in seeds.items()}
        else:
            limit = 10 * math.sqrt(self._terms)  # Hoeffding's bound, as no term exceeds 1
            patterns = {name: DensePattern(own) for name, own in seeds.items()}
        return Round(check, self.plans[0], seed, patterns, limit)

    def write_answer(self, current: Round, operands: Operands) -> Mapping[str, float]:
        a, b = (operands.inputs[tensor.name] for tensor in self.inputs)
        self._device.contract_integers(self._sum, a, b, operands.expected[self._sum.out.name])
        whole = integer_pattern(self._terms, self._number.exact_up_to, 0)
        return {self._sum.out.name: self._slack * math.sqrt(self._terms) * whole.mean_square}

    def work_ahead(self, coming: Round) -> None:
        if self._terms <= _MOST_TERMS_AHEAD and coming.seed not in self._ahead:
            self._ahead[coming.seed] = _SAMPLING.submit(self._sample, coming)

    def _sample(self, of: Round) -> Block:
        read_a, read_b = (partial(pattern_values, of.patterns[t.name], t.dtype) for t in self.inputs)
        return sample(self._sum, read_a, read_b, of.seed)

    def confirm_answer(self, current: Round, operands: Operands) -> None:
        ahead = self._ahead.pop(current.seed, None)
        exact = ahead.result() if ahead else self._sample(current)
        if current.check == "anchor":
            bound = np.zeros_like(exact.values)
        else:
            # A transform spreads its error over outputs whose own terms may be small, or all padding.
            bound = (
                rounding_bound(self._number, self._terms, exact) + self._slack * math.sqrt(self._terms) / 3
            )
        answer = operands.expected[self._sum.out.name]
        actual = self._device.gather(answer, exact.indices)
        require_close(self._device, answer, exact.indices, actual, exact.values, bound)
