"""The cases that `doctor` runs: a program's first cuDNN calls, small enough to fit wherever a handle does."""

from msgspec.structs import replace

from stressgpu.model.cases import Case, ConvForward
from stressgpu.model.trials import DOCTOR, Conditions, Trial
from stressgpu.workloads.network_layers import convolution, first_lstm, ragged


def first_calls(seed: int) -> tuple[Case, ...]:
    lstm = replace(first_lstm(seed), input_size=16, hidden_size=16, lengths=ragged(4, 6))
    return convolution(ConvForward, "fp32", (2, 16, 16, 16), 16, seed=seed), lstm


def trial(seed: int) -> Trial:
    return Trial(
        workload=DOCTOR, cases=first_calls(seed), conditions=Conditions(must_fit=True), exact_sizes=True
    )
