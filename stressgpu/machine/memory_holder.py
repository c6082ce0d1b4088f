"""Allocates a GPU's free memory, to imitate another program that uses the same GPU."""

from stressgpu.machine.buffers import Buffer
from stressgpu.machine.errors import OutOfMemoryError
from stressgpu.machine.protocols import Device

_SMALLEST_BLOCK_DIVISOR = 256


def hold_all_but(device: Device, leave: int) -> list[Buffer]:
    """Allocates all but `leave` bytes. The memory stays allocated while the caller keeps the buffers."""
    held: list[Buffer] = []
    smallest, size = device.gpu.process_bytes // _SMALLEST_BLOCK_DIVISOR, device.free_bytes() - leave
    while size >= smallest:
        try:
            held.append(device.allocate(size))
        except OutOfMemoryError:  # the free memory is fragmented
            size //= 2
        else:
            size = min(size, device.free_bytes() - leave)
    return held
