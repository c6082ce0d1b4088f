"""Seeded random convolutions and RNNs. Asked for by name, it hunts for library bugs."""

import math
import random
from collections.abc import Iterator

from stressgpu.model.cases import AnyConv, ConvForward, RnnCase, TensorCase
from stressgpu.model.trials import Conditions, Trial
from stressgpu.workloads.base import Workload, WorkloadSettings
from stressgpu.workloads.network_layers import DIRECTIONS, FLOAT_TYPES, convolution

_CASES_PER_SECOND = 60  # more than any GPU gets through
_MOST_CASES = 4000
_LARGE_EVERY = 12


def _convolution(draw: random.Random, odd: bool) -> AnyConv:
    def channels() -> int:
        return draw.randint(1, 67) if odd else draw.choice((8, 16, 32, 64, 96, 128))

    axes, groups = draw.choice((2, 2, 2, 3)), draw.choice((1, 1, 1, 2, 4))
    taps = tuple(draw.choice((1, 2, 3, 4, 5, 7) if odd and axes == 2 else (1, 3, 3, 5)) for _ in range(axes))
    dilation = tuple(draw.choice((1, 1, 1, 2)) for _ in range(axes))
    reach = [gap * (size - 1) + 1 for size, gap in zip(taps, dilation, strict=True)]
    space = (least + draw.randint(1, 56 if axes == 2 else 14) for least in reach)
    inward = channels()
    return draw.choice(DIRECTIONS)(
        dtype=draw.choice(FLOAT_TYPES),
        input=(draw.randint(1, 16), groups * inward, *space),
        filter=(groups * channels(), inward, *taps),
        padding=tuple(draw.randint(0, least // 2) for least in reach),
        stride=tuple(draw.choice((1, 1, 2, 3) if odd else (1, 1, 2)) for _ in range(axes)),
        dilation=dilation,
        groups=groups,
        layout=draw.choice(("nchw", "nhwc")),
        api=draw.choice(("legacy", "graph")),
        seed=draw.getrandbits(48),
    )


def _very_large(draw: random.Random) -> AnyConv:
    """Around 2**31 elements, where 32-bit offsets overflow."""
    channels, height, width = draw.choice((8, 16, 32)), draw.randint(500, 1300), draw.randint(500, 1300)
    depth = math.ceil(2**31 * draw.uniform(0.6, 1.2) / (channels * height * width))
    input = (1, channels, depth, height, width) if draw.random() < 0.5 else (depth, channels, height, width)
    layout, api = draw.choice(("nchw", "nhwc")), draw.choice(("legacy", "graph"))
    dtype = draw.choice(FLOAT_TYPES[:2])
    return convolution(ConvForward, dtype, input, channels, layout=layout, api=api, seed=draw.getrandbits(48))


def _rnn(draw: random.Random, odd: bool) -> RnnCase:
    def size() -> int:
        return draw.randint(1, 130) if odd else draw.choice((16, 32, 64, 128))

    lengths = (draw.randint(1, 16) for _ in range(draw.randint(1, 16)))
    return RnnCase(
        dtype=draw.choice(FLOAT_TYPES),
        cell=draw.choice(("lstm", "gru")),
        input_size=size(),
        hidden_size=size(),
        lengths=tuple(sorted(lengths, reverse=True)),
        layers=draw.randint(1, 3),
        bidirectional=draw.random() < 0.5,
        seed=draw.getrandbits(48),
    )


def _cases(setting: WorkloadSettings) -> Iterator[TensorCase]:
    draw, hunting = random.Random(setting.seed), setting.named
    for number in range(1, min(_MOST_CASES, 8 + round(_CASES_PER_SECOND * setting.seconds))):
        odd = hunting and draw.random() < 0.7
        if hunting and number % _LARGE_EVERY == _LARGE_EVERY - 1:
            yield _very_large(draw)
        else:
            yield _rnn(draw, odd) if number % 4 == 0 else _convolution(draw, odd)


def _trials(setting: WorkloadSettings) -> Iterator[Trial]:
    conditions = Conditions(every_engine=setting.named)
    cases = tuple(_cases(setting))
    yield Trial(
        workload="shapes", cases=cases, seconds=setting.seconds, conditions=conditions, open_ended=True
    )


WORKLOAD = Workload("shapes", 4, _trials)
