"""What the checked loop needs to know about an operation."""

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

    An anchor's answer is worked out without the library. A repeat's answer is the round's first output,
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
    def round(self, check: Literal["anchor", "repeat"], seed: int) -> Round: ...

    def work_ahead(self, coming: Round) -> None:  # noqa: B027 (optional)
        """Does the CPU's part of `confirm_answer` early, if that can be done beside the GPU's work."""

    def write_answer(self, current: Round, operands: Operands) -> Mapping[str, float]:
        """Writes an anchor's answer to `operands.expected`, and returns each output's tolerance."""
        raise NotImplementedError

    @abstractmethod
    def confirm_answer(self, current: Round, operands: Operands) -> None:
        """Has the CPU check `operands.expected`, as far as it can."""
