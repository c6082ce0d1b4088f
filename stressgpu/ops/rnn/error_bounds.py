"""The size of an RNN's weights, and how far its outputs may be from the float64 reference."""

import math

from stressgpu.model.cases import RnnCase
from stressgpu.model.dtypes import FORMATS

FEW_ELEMENTS = 16


def relative_tolerance(case: RnnCase) -> float:
    """Returns the error allowed in an output, as a fraction of that output's largest element.

    The weights are small enough that errors decay from step to step. So errors add up over the layers and
    over the longest sum, but not over time.
    """
    number = FORMATS[case.dtype]
    longest = max(sum(case.lengths), case.gates * case.hidden_size, case.input_size)
    stored = number.roundoff + number.operand_error / 2
    return 8 * math.sqrt(case.layers) * (stored + math.sqrt(longest) * number.sum_roundoff)


def least_scale(elements: int) -> float:
    """Returns a lower limit for the "largest element" of an output.

    In a very small output all the sums may cancel by chance, and then they are much smaller than their terms.
    """
    return 0.25 if elements < FEW_ELEMENTS else 0.0


def weight_exponent(case: RnnCase) -> int:
    """Returns the power of two that limits the weights: about 1 / sqrt(the width of a layer's input)."""
    return -math.ceil(math.log2(max(case.input_size, case.hidden_size * case.directions)) / 2)


def output_limit(case: RnnCase) -> float:
    """Returns a value that no right output exceeds. The largest are the weight gradients."""
    return 64 * math.sqrt(sum(case.lengths) + 16) / (1 - case.dropout)
