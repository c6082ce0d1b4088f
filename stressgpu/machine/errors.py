"""The exceptions that a Device raises."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass


@dataclass
class CallFailedError(Exception):
    """A library call returned a failing status."""

    call: str
    status: str
    number: int | None = None
    last_error: str = ""  # the library's own explanation
    notes: tuple[str, ...] = ()  # for a destroy call: when it failed, and which others failed after it

    def __str__(self) -> str:
        notes = f" ({'; '.join(self.notes)})" if self.notes else ""
        return f"{self.call} returned {self.status}{notes}"

    @property
    def means_unsupported(self) -> bool:
        """Whether the status means that the library does not support the requested work.

        cuDNN's statuses 3005 to 3009 are also named NOT_SUPPORTED, but they mean a broken installation.
        A destroy call requests no work, so its failure is always a fault.
        """
        if "Destroy" in self.call:
            return False
        if self.status.startswith("CUDNN_") and self.number is not None:
            return 3000 <= self.number < 4000 and not 3005 <= self.number <= 3009
        return self.status == "CUBLAS_STATUS_NOT_SUPPORTED"

    @property
    def may_mean_no_memory(self) -> bool:
        """Whether too little free memory could explain the status.

        cuDNN reports a failed allocation as INTERNAL_ERROR, and often does not mention memory.
        """
        if self.status.startswith("CUDNN_") and self.number in (4000, 4003, 4004):
            return True
        mentions_memory = re.search("out.of.memory|MemoryAllocation", self.last_error, re.IGNORECASE)
        cublas_statuses = ("CUBLAS_STATUS_ALLOC_FAILED", "CUBLAS_STATUS_NOT_INITIALIZED")
        return bool(mentions_memory) or self.status in cublas_statuses


class UnsupportedError(Exception):
    """This GPU or library does not support the case."""


class OwnLimitError(UnsupportedError):
    """cuDNN supports the case, but stressgpu has too little memory for it or cannot check its result."""


class OutOfMemoryError(Exception):
    """Too little memory is free."""


class UnavailableError(Exception):
    """Something that the work needs is missing or cannot be loaded."""


@contextmanager
def refusals_as_unsupported() -> Iterator[None]:
    """Turns a NOT_SUPPORTED status into UnsupportedError.

    Use this only during set-up. The same status from work that has already run once is a fault.
    """
    try:
        yield
    except CallFailedError as failure:
        if failure.means_unsupported:
            raise UnsupportedError(str(failure)) from None
        raise
