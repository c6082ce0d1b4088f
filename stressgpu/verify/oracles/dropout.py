"""Dropout: the CPU checks every element of a round's first output, and the same seed must then repeat it."""

from typing import Literal

import numpy as np

from stressgpu.machine.protocols import Device
from stressgpu.model.cases import DropoutCase
from stressgpu.model.dtypes import FORMATS
from stressgpu.model.faults import Check, Mismatch
from stressgpu.model.seeds import derive
from stressgpu.model.tensors import DensePattern, Tensor
from stressgpu.reference.bit_patterns import Array, bit_type, pattern_values, to_values
from stressgpu.reference.error_bounds import share_spread
from stressgpu.verify.mismatches import MismatchError, require_close
from stressgpu.verify.operands import Operands
from stressgpu.verify.oracles.base import Oracle, Round


def _require_share(check: Check, flags: Array, chance: float) -> None:
    share = float(flags.mean())
    if abs(share - chance) > share_spread(chance, len(flags)):
        note = f"The share is {share:.5f} of {len(flags)} elements, and should be {chance:.5f}."
        raise MismatchError(Mismatch(check=check, tensor="y"), note=note)


class DropoutOracle(Oracle):
    checks = ("repeat", "repeat")  # two seeds at least, so that their masks can be compared

    def __init__(self, device: Device, case: DropoutCase, scratch_limit: int) -> None:
        self._device, self._case = device, case
        self._keep = 1 - float(np.float32(case.rate))
        self._last_mask: Array | None = None
        self.plans = (device.prepare(case, scratch_limit, lambda _: True),)
        x, dy, y, dx = (Tensor(name, case.dtype, (case.elements,)) for name in ("x", "dy", "y", "dx"))
        self.inputs, self.outputs = (x, dy), (y, dx)

    def round(self, check: Literal["anchor", "repeat"], seed: int) -> Round:
        patterns = {tensor.name: DensePattern(derive(seed, tensor.name)) for tensor in self.inputs}
        return Round(check, self.plans[0], seed, patterns, 2 / self._keep)

    def confirm_answer(self, current: Round, operands: Operands) -> None:
        dtype, everywhere = self._case.dtype, np.arange(self._case.elements)
        bits = {
            name: self._device.read(slots.payload()).view(bit_type(dtype))
            for name, slots in operands.expected.items()
        }
        kept = to_values(bits["y"], dtype) != 0  # no input is zero
        # The scale is rounded twice in fp32, since the rate is a float, and then the product is rounded.
        error = 2 * FORMATS[dtype].roundoff + 4 * FORMATS["fp32"].roundoff
        for source, result in (("x", "y"), ("dy", "dx")):
            right = pattern_values(current.patterns[source], dtype, everywhere) * kept / self._keep
            require_close(
                self._device,
                operands.expected[result],
                everywhere,
                bits[result],
                right,
                error * np.abs(right),
            )
        _require_share("keep-rate", kept, self._keep)
        if self._last_mask is not None:
            _require_share("seed", kept == self._last_mask, self._keep**2 + (1 - self._keep) ** 2)
        self._last_mask = kept
