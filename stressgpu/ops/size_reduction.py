"""Helpers for making one size of a case smaller, while keeping the alignment that tensor cores need."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, TypeVar

_CaseT = TypeVar("_CaseT", covariant=True)

_TENSOR_CORE_MULTIPLE = 8


def half(size: int, multiple: int) -> int:
    """Returns about half of `size`. If `size` is a multiple of `multiple`, the result is too."""
    return max(multiple, size // (2 * multiple) * multiple) if size % multiple == 0 else max(1, size // 2)


@dataclass(frozen=True)
class Size(Generic[_CaseT]):
    """One size of a case, such as the batch size, that shrinking may reduce."""

    current: int
    minimum: int
    case_with: Callable[[int], _CaseT]  # returns the case with this size changed

    def reduced_to(self, fraction: float) -> _CaseT | None:
        """Returns the case with that fraction of this size, or None if the size would not become smaller."""
        size = max(self.minimum, int(self.current * fraction))
        if size > _TENSOR_CORE_MULTIPLE and self.current % _TENSOR_CORE_MULTIPLE == 0:
            size = max(self.minimum, size - size % _TENSOR_CORE_MULTIPLE)
        return self.case_with(size) if size < self.current else None
