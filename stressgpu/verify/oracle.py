"""The interface of an oracle: the object that chooses a case's inputs, and knows the right outputs."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from stressgpu.machine.protocols import ExecutionPlan
from stressgpu.model.tensors import Pattern, Tensor
from stressgpu.verify.operands import Operands


@dataclass(frozen=True)
class Round:
    """One set of inputs.

    An anchor's answer is computed without the library. A repeat's answer is the round's first output,
    and every later output must have the same bits.
    """

    check: Literal["anchor", "repeat"]
    plan: ExecutionPlan
    seed: int
    patterns: Mapping[str, Pattern]
    limit: float  # no right output is larger than this


class Oracle(ABC):
    inputs: Sequence[Tensor]
    outputs: Sequence[Tensor]
    plans: Sequence[ExecutionPlan]  # the case's own comes first
    checks: Sequence[Literal["anchor", "repeat"]]

    @abstractmethod
    def round(self, check: Literal["anchor", "repeat"], seed: int) -> Round:
        """Returns the inputs of one round."""

    def start_reference(self, current: Round) -> None:  # noqa: B027 (optional)
        """Starts the CPU's part of `confirm_answer` early, so that it runs while the GPU is working."""

    def write_answer(self, current: Round, operands: Operands) -> Mapping[str, float]:
        """Writes an anchor's answer to `operands.expected`, and returns each output's tolerance."""
        raise NotImplementedError

    @abstractmethod
    def confirm_answer(self, current: Round, operands: Operands) -> None:
        """Checks `operands.expected` on the CPU, as far as that is possible."""
