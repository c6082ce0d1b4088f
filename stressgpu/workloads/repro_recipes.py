"""The recipes of `repro`: the cuDNN calls of five well-known bug reports, at typical sizes."""

from collections.abc import Iterator
from dataclasses import dataclass

from stressgpu.model.cases import (
    AnyConv,
    ConvBackwardData,
    ConvBackwardFilter,
    ConvForward,
    DropoutCase,
    HandleCase,
    ListedCase,
    RnnCase,
)
from stressgpu.workloads.network_layers import convolution

_BATCH = 64


@dataclass(frozen=True)
class Recipe:
    symptom: str
    cases: tuple[ListedCase, ...]
    conditions: str  # the values of `--under` to suggest
    kills: bool = False  # every second process is killed with calls in flight


def _layer(
    shape: tuple[int, ...],
    filters: int,
    direction: type[AnyConv] = ConvForward,
    kernel_size: int = 3,
    stride: int = 1,
) -> AnyConv:
    """Returns a convolution that creates new descriptors for each call, as a framework does."""
    return convolution(direction, "fp32", shape, filters, kernel_size, stride, rebuild="descriptors")


def _lstm(
    input_size: int,
    hidden: int,
    steps: int,
    layers: int = 1,
    dropout: float = 0.0,
    bidirectional: bool = False,
) -> RnnCase:
    return RnnCase(
        dtype="fp32",
        cell="lstm",
        input_size=input_size,
        hidden_size=hidden,
        lengths=(steps,) * _BATCH,
        layers=layers,
        bidirectional=bidirectional,
        dropout=dropout,
        rebuild="descriptors",
    )


def _text_recogniser() -> Iterator[ListedCase]:
    layers = ((1, 32, 100, 64), (64, 16, 50, 128), (128, 8, 25, 256), (256, 8, 25, 256), (256, 4, 26, 512))
    for *image, filters in (*layers, (512, 4, 26, 512)):
        yield _layer((_BATCH, *image), filters)
    for input_size in (512, 256):
        yield _lstm(input_size, 256, steps=26, bidirectional=True)


def _ct_scan_network() -> Iterator[ListedCase]:
    cube = (128, 128, 128)
    yield _layer((1, 1, *cube), 24)
    for direction in (ConvForward, ConvBackwardData, ConvBackwardFilter):
        yield _layer((1, 24, *cube), 24, direction)


def _language_model() -> Iterator[ListedCase]:
    steps = 72
    yield _lstm(400, 1152, steps)
    yield DropoutCase(dtype="fp32", elements=steps * _BATCH * 1152, rate=0.3)
    yield _lstm(1152, 1152, steps)
    yield _lstm(1152, 400, steps)


RECIPES = {
    "relaunch": Recipe(
        "A text recogniser (CRNN) runs once, and later launches fail in the first convolution",
        tuple(_text_recogniser()),
        "clean,memory-held",
        kills=True,
    ),
    "conv3d": Recipe(
        "INTERNAL_ERROR in the first 3-D convolution of a CT-scan network",
        tuple(_ct_scan_network()),
        "clean,cold-cache",
    ),
    "lstm-dropout": Recipe(
        "EXECUTION_FAILED from cudnnSetDropoutDescriptor, as an LSTM with dropout is set up",
        (DropoutCase(dtype="fp32", elements=16 * _BATCH * 128, rate=0.5), _lstm(128, 128, 16, 2, 0.5)),
        "clean,no-kernel-image",
    ),
    "awd-lstm": Recipe(
        "EXECUTION_FAILED intermittently, while training a 400-1152-1152-400 LSTM with dropout",
        tuple(_language_model()),
        "clean,contention,hot",
    ),
    "create-handle": Recipe(
        "INTERNAL_ERROR from cudnnCreate, before a ResNet-50's first convolution",
        (HandleCase(), _layer((32, 3, 224, 224), 64, kernel_size=7, stride=2)),
        "clean,memory-held,fork",
    ),
}
