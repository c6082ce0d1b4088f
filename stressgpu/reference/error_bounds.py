"""Which inputs give exact sums, and how far a rounded result may stray."""

import math

from stressgpu.model.cases import ConvCase, RnnCase
from stressgpu.model.dtypes import FORMATS, NumberFormat
from stressgpu.model.tensors import IntegerPattern

_LARGEST_OPERAND = 127
# With sums of magnitudes this far below the limit on average, the chance of one reaching it is under 1e-19.
_MEAN_LOAD = 0.375
# Winograd's transforms magnify rounding errors up to some 32-fold; this allows 8 deviations of that.
_TRANSFORM_GROWTH = 256
FEW_ELEMENTS = 16


def integer_pattern(terms: int, limit: int, seed: int) -> IntegerPattern:
    """As large and as dense as they can be while every sum of magnitudes stays within `limit`."""
    if terms <= limit:
        return IntegerPattern(seed, min(_LARGEST_OPERAND, math.isqrt(limit // terms)), 1.0)
    return IntegerPattern(seed, 1, math.sqrt(_MEAN_LOAD * limit / terms))


def transform_error(number: NumberFormat, terms: int) -> float:
    """The error allowed to FFT and Winograd, as a share of a typical output."""
    stored = max(number.roundoff, number.operand_error / 2)
    return _TRANSFORM_GROWTH * (stored + math.sqrt(terms) * number.sum_roundoff)


def transform_can_be_checked(case: ConvCase, terms: int) -> bool:
    """A tolerance near the size of the outputs would pass anything, and Winograd's 5x5 tile needs one."""
    return case.filter[2:] != (5, 5) and transform_error(FORMATS[case.dtype], terms) <= 0.25


def rounding_spread(number: NumberFormat, terms: int) -> float:
    """16 deviations of a sum's roundings, plus the drift of truncated sums, as a share of its terms' norm."""
    random = 16 * (number.roundoff + number.operand_error + math.sqrt(terms) * number.sum_roundoff)
    on_tensor_cores = number.multiplied_bits <= 10
    return random + (terms * number.sum_roundoff if on_tensor_cores else 0.0)


def relative_tolerance(case: RnnCase) -> float:
    """As a share of an output's largest element.

    The weights are small enough that errors fade from step to step, so they add up over layers and over
    the longest sum, but not over time.
    """
    number = FORMATS[case.dtype]
    longest = max(sum(case.lengths), case.gates * case.hidden_size, case.input_size)
    stored = number.roundoff + number.operand_error / 2
    return 8 * math.sqrt(case.layers) * (stored + math.sqrt(longest) * number.sum_roundoff)


def least_scale(elements: int) -> float:
    """A few sums may all happen to cancel, and then the largest says nothing of the size of their terms."""
    return 0.25 if elements < FEW_ELEMENTS else 0.0


def weight_exponent(case: RnnCase) -> int:
    return -math.ceil(math.log2(max(case.input_size, case.hidden_size * case.directions)) / 2)


def rnn_output_limit(case: RnnCase) -> float:
    """The largest outputs are weight gradients: sums over every row, of terms near 1."""
    return 64 * math.sqrt(sum(case.lengths) + 16) / (1 - case.dropout)


def share_spread(chance: float, draws: int) -> float:
    """A fair generator strays this far less than once in 1e13 masks, by Bernstein's bound, however small."""
    variance = chance * (1 - chance)
    return 8 * math.sqrt(variance / draws) + 64 / 3 / draws if variance else 0.0
