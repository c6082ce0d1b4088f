"""The interface of an oracle: the object that chooses a case's inputs, and knows the right outputs."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from stressgpu.machine.buffers import Tolerance
from stressgpu.machine.protocols import ExecutionPlan
from stressgpu.model.cases import TensorCase
from stressgpu.model.tensors import Tensor
from stressgpu.reference.bit_patterns import Source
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
    patterns: Mapping[str, Source]
    limit: float | None  # no right output is larger than this. With None, `confirm_answer` checks the range
    needs_first_output: bool = False  # an anchor's answer depends on a random mask, which a call reveals
    case: TensorCase | None = None  # a case that has only this round's kind of inputs, to report a fault with


class Oracle(ABC):
    inputs: Sequence[Tensor]
    outputs: Sequence[Tensor]
    plans: Sequence[ExecutionPlan]  # the case's own comes first
    # The kinds of rounds, each of which runs once. Then the last is repeated, with an occasional anchor.
    # Any kind other than "anchor" is a repeat.
    checks: Sequence[str]

    @abstractmethod
    def round(self, kind: str, seed: int) -> Round:
        """Returns the inputs of one round."""

    def reuse_first_anchor(self) -> None:  # noqa: B027 (optional)
        """Makes later anchors use the first one's inputs and answer, so that it is computed only once."""

    def start_reference(self, current: Round) -> None:  # noqa: B027 (optional)
        """Starts the CPU's part of `confirm_answer` early, so that it runs while the GPU is working."""

    def write_answer(self, current: Round, operands: Operands) -> Mapping[str, Tolerance]:
        """Writes an anchor's answer to `operands.expected`, and returns each output's tolerance."""
        raise NotImplementedError

    @abstractmethod
    def confirm_answer(self, current: Round, operands: Operands) -> Mapping[str, Tolerance] | None:
        """Checks `operands.expected` on the CPU, as far as that is possible.

        For a repeat, it may return the tolerances of the outputs whose bits do not repeat.
        """

    def mark_undefined(self, operands: Operands) -> None:  # noqa: B027 (optional)
        """Poisons the elements of `operands.expected` that the last confirmed round leaves undefined."""


def check_of(kind: str) -> Literal["anchor", "repeat"]:
    return "anchor" if kind == "anchor" else "repeat"
