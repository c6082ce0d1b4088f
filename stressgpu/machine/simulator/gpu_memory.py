"""A simulated GPU's memory, as one process sees it. Addresses are offsets into it."""

import threading
import weakref

import numpy as np

from stressgpu.machine.buffers import ALIGNMENT, Buffer
from stressgpu.machine.errors import OutOfMemoryError
from stressgpu.reference.bit_patterns import Array


class _Allocation:
    def __init__(self, ptr: int, size: int) -> None:
        self.ptr, self.size = ptr, size


class GpuMemory:
    def __init__(self, size: int) -> None:
        self.memory = np.zeros(size, np.uint8)
        self._live: weakref.WeakSet[_Allocation] = weakref.WeakSet()
        self._lock = threading.Lock()

    def used_bytes(self) -> int:
        with self._lock:
            return sum(allocation.size for allocation in self._live)

    def allocate(self, size: int) -> Buffer:
        """Allocates the first gap that is large enough."""
        with self._lock:
            start, rounded = 0, -(-size // ALIGNMENT) * ALIGNMENT
            for taken in sorted(self._live, key=lambda allocation: allocation.ptr):
                if taken.ptr - start >= rounded:
                    break
                start = taken.ptr + taken.size
            if start + rounded > len(self.memory):
                raise OutOfMemoryError("cudaMalloc found too little free memory")
            self._live.add(allocation := _Allocation(start, rounded))
        return Buffer(allocation, 0, size)

    def view(self, buffer: Buffer) -> Array:
        return self.memory[buffer.address : buffer.address + buffer.size]
