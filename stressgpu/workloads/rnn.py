"""The `rnn` workload: training steps of LSTMs and GRUs, small enough for the CPU to compute every output."""

from collections.abc import Iterator
from typing import Literal

from stressgpu.model.cases import RnnCase
from stressgpu.model.seeds import derive
from stressgpu.model.trials import Trial
from stressgpu.workloads.base import Workload, WorkloadSettings
from stressgpu.workloads.network_layers import FLOAT_TYPES, ragged

_CELLS: tuple[Literal["lstm", "gru"], ...] = ("lstm", "gru")


def _cases(settings: WorkloadSettings) -> Iterator[RnnCase]:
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
    yield Trial(workload="rnn", cases=tuple(_cases(settings)), seconds=settings.seconds)


WORKLOAD = Workload("rnn", 6, _trials)
