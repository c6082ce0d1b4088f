"""The `rnn` workload: training steps of small LSTMs and GRUs in every type, and of networks of real size."""

from collections.abc import Iterator
from typing import Literal

from msgspec.structs import replace

from stressgpu.model.cases import RnnCase
from stressgpu.model.dtypes import FORMATS, DType
from stressgpu.model.machine import Gpu
from stressgpu.model.seeds import derive
from stressgpu.model.trials import Trial
from stressgpu.workloads.base import Workload, WorkloadSettings
from stressgpu.workloads.network_layers import FLOAT_TYPES, ragged

_CELLS: tuple[Literal["lstm", "gru"], ...] = ("lstm", "gru")
_SMALL_SHARE, _LARGE_SHARE, _TIMED_SHARE, _ALONE_SHARE = 0.35, 0.4, 0.17, 0.08
# The CPU needs up to 11 s and 1 GB to compute a large network's right answer. So a short burn has only the
# timed network, and a very short one, or a host with little RAM, leaves out the two largest.
_MIN_SECONDS_FOR_ALL, _MIN_SECONDS_FOR_LARGEST = 20, 10
_LARGEST_NETWORKS = 2


def large_networks(gpu: Gpu, seed: int) -> list[RnnCase]:
    """Returns the three layers of a language model, the largest first, and a speech recogniser's GRU."""
    # PyTorch lets cuDNN use TF32 for an RNN in fp32.
    dtype: DType = "tf32" if gpu.capability >= FORMATS["tf32"].since_capability else "fp32"
    layers = [
        RnnCase(dtype=dtype, cell="lstm", input_size=inputs, hidden_size=hidden, lengths=(72,) * 64)
        for inputs, hidden in ((1152, 1152), (400, 1152), (1152, 400))
    ]
    speech = RnnCase(
        dtype="fp16" if gpu.capability >= 70 else "fp32",
        cell="gru",
        input_size=256,
        hidden_size=512,
        lengths=ragged(32, 100),
        layers=2,
        bidirectional=True,
        dropout=0.2,
    )
    return [
        replace(case, seed=derive(seed, "large", number)) for number, case in enumerate([*layers, speech])
    ]


def _small_networks(settings: WorkloadSettings) -> Iterator[RnnCase]:
    for number, dtype in enumerate((*FLOAT_TYPES, "fp32")):
        turn = number + settings.round
        yield RnnCase(
            dtype=dtype,
            cell=_CELLS[turn % 2],
            input_size=96,
            hidden_size=192,
            lengths=ragged(32, 24) if turn % 3 else (24,) * 16,
            layers=2 + (turn % 4 == 3),
            bidirectional=turn % 4 in (1, 2),
            dropout=0.3,
            rebuild="descriptors" if turn % 6 >= 3 else "nothing",
            seed=derive(settings.seed, number),
        )


def _trials(settings: WorkloadSettings) -> Iterator[Trial]:
    small, seconds = tuple(_small_networks(settings)), settings.seconds
    networks = large_networks(settings.gpu, settings.seed)
    has_largest = settings.has_spare_ram and seconds >= _MIN_SECONDS_FOR_LARGEST
    timed, *large = networks if has_largest else networks[_LARGEST_NETWORKS:]
    share = _SMALL_SHARE + _LARGE_SHARE
    if seconds >= _MIN_SECONDS_FOR_ALL:
        yield Trial(workload="rnn", cases=tuple(large), seconds=_LARGE_SHARE * seconds)
        share = _SMALL_SHARE
    yield Trial(workload="rnn", cases=small, seconds=share * seconds)
    yield Trial(workload="rnn", cases=(timed,), seconds=_TIMED_SHARE * seconds, stage="speed")
    yield Trial(workload="rnn", cases=small[:2], seconds=_ALONE_SHARE * settings.run_seconds, stage="final")


WORKLOAD = Workload("rnn", 8, _trials)
