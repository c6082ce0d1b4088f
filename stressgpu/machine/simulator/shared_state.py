"""The little state that all the processes of one simulated machine share."""

import mmap
import os
import time
from pathlib import Path

import numpy as np

MOST_GPUS = 16
_TIMES = ("worked_at", "busy_seconds", "changed_hands_at")
_COUNTS = ("struck", "opened", "user", "happened", "holder", "held")
_FIELDS = np.dtype([*((name, "f8") for name in _TIMES), *((name, "i8") for name in _COUNTS)])


def create_board() -> int:
    """Anonymous memory, so that a killed run leaves no file behind."""
    descriptor = os.memfd_create("stressgpu-simulator")
    os.ftruncate(descriptor, MOST_GPUS * _FIELDS.itemsize)
    return descriptor


class SharedGpuState:
    """One simulated GPU's line of the board."""

    _IDLE_AFTER = 0.1

    def __init__(self, board: int, index: int) -> None:
        self._line = np.frombuffer(mmap.mmap(board, 0), _FIELDS)[index]

    def open(self) -> int:
        """How many processes have done so."""
        self._line["opened"] += 1
        return int(self._line["opened"])

    def hold(self, size: int) -> None:
        self._line["holder"], self._line["held"] = os.getpid(), size

    @property
    def held_bytes(self) -> int:
        """By one of our own processes, while it lives."""
        return int(self._line["held"]) if Path(f"/proc/{self._line['holder']}").exists() else 0

    def first_time(self) -> bool:
        self._line["happened"] += 1
        return bool(self._line["happened"] == 1)

    @property
    def shared(self) -> bool:
        return time.monotonic() - float(self._line["changed_hands_at"]) < self._IDLE_AFTER

    def work(self, seconds: float) -> None:
        if self._line["user"] != os.getpid() and self.busy:
            self._line["changed_hands_at"] = time.monotonic()
        self._line["user"] = os.getpid()
        self._line["worked_at"] = time.monotonic() + seconds
        self._line["busy_seconds"] += seconds

    @property
    def idle_for(self) -> float:
        return time.monotonic() - float(self._line["worked_at"])

    @property
    def busy(self) -> bool:
        return self.idle_for < self._IDLE_AFTER

    @property
    def busy_seconds(self) -> float:
        return float(self._line["busy_seconds"])

    @property
    def strikes(self) -> int:
        return int(self._line["struck"])

    def strike(self) -> None:
        self._line["struck"] += 1
