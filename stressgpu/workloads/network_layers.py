"""Functions that build the cases for typical layers of real networks."""

from typing import Any

from stressgpu.model.cases import AnyConv, ConvBackwardData, ConvBackwardFilter, ConvForward, Rebuild, RnnCase
from stressgpu.model.dtypes import DType

DIRECTIONS: tuple[type[AnyConv], ...] = (ConvForward, ConvBackwardData, ConvBackwardFilter)
FLOAT_TYPES: tuple[DType, ...] = ("bf16", "fp16", "tf32", "fp32", "fp64")


def convolution(
    direction: type[AnyConv],
    dtype: DType,
    input: tuple[int, ...],
    filters: int,
    kernel_size: int = 3,
    stride: int = 1,
    dilation: int = 1,
    groups: int = 1,
    **rest: Any,
) -> AnyConv:
    """Returns a convolution with the same parameters along every spatial axis, and "same" padding."""
    axes = len(input) - 2
    return direction(
        dtype=dtype,
        input=input,
        filter=(filters, input[1] // groups, *(kernel_size,) * axes),
        padding=(dilation * (kernel_size // 2),) * axes,
        stride=(stride,) * axes,
        dilation=(dilation,) * axes,
        groups=groups,
        **rest,
    )


def ragged(batch: int, steps: int) -> tuple[int, ...]:
    """Returns sequence lengths that fall evenly from `steps` to about a quarter of it."""
    return tuple(steps - sequence * steps * 3 // (4 * batch) for sequence in range(batch))


def first_convolution(seed: int, rebuild: Rebuild = "nothing") -> AnyConv:
    """Returns an early layer of a text recogniser, whose images are 32 pixels high."""
    return convolution(ConvForward, "fp32", (16, 32, 32, 100), 64, seed=seed, rebuild=rebuild)


def first_lstm(seed: int, rebuild: Rebuild = "nothing") -> RnnCase:
    return RnnCase(
        dtype="fp32",
        cell="lstm",
        input_size=64,
        hidden_size=64,
        lengths=ragged(8, 12),
        layers=2,
        bidirectional=True,
        dropout=0.25,
        rebuild=rebuild,
        seed=seed,
    )
