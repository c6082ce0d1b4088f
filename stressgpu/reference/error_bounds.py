"""Inputs whose sums are exact, and bounds on the rounding error of a sum."""

import math

from stressgpu.model.dtypes import NumberFormat
from stressgpu.model.tensors import IntegerPattern

_LARGEST_OPERAND = 127
# With sums of magnitudes this far below the limit on average, the chance of one reaching it is under 1e-19.
_MEAN_LOAD = 0.375
# Winograd's transforms magnify rounding errors up to some 32-fold; this allows 8 standard deviations of that.
_TRANSFORM_GROWTH = 256


def integer_pattern(terms: int, limit: int, seed: int) -> IntegerPattern:
    """Returns the largest and densest whole numbers whose sums of magnitudes stay within `limit`."""
    if terms <= limit:
        return IntegerPattern(seed, min(_LARGEST_OPERAND, math.isqrt(limit // terms)), 1.0)
    return IntegerPattern(seed, 1, math.sqrt(_MEAN_LOAD * limit / terms))


def transform_error(number: NumberFormat, terms: int) -> float:
    """Returns the error that an FFT or Winograd engine may have, as a fraction of a typical output."""
    stored = max(number.roundoff, number.operand_error / 2)
    return _TRANSFORM_GROWTH * (stored + math.sqrt(terms) * number.sum_roundoff)


def rounding_spread(number: NumberFormat, terms: int) -> float:
    """Returns the rounding error that a sum may have, as a fraction of the L2 norm of its terms.

    It is 16 standard deviations of random rounding, plus the bias of tensor cores, which truncate their sums.
    """
    random = 16 * (number.roundoff + number.operand_error + math.sqrt(terms) * number.sum_roundoff)
    on_tensor_cores = number.multiplied_bits <= 10
    return random + (terms * number.sum_roundoff if on_tensor_cores else 0.0)
