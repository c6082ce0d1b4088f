"""Takes a GPU's free memory, as a neighbouring program would."""

from stressgpu.machine.buffers import Buffer
from stressgpu.machine.errors import NoRoomError
from stressgpu.machine.protocols import Device

_GRAINS_PER_PROCESS = 256


def hold_all_but(device: Device, leave: int) -> list[Buffer]:
    """The memory stays taken for as long as the buffers are kept."""
    held: list[Buffer] = []
    grain, size = device.gpu.process_bytes // _GRAINS_PER_PROCESS, device.free_bytes() - leave
    while size >= grain:
        try:
            held.append(device.allocate(size))
        except NoRoomError:  # it is not all in one piece
            size //= 2
        else:
            size = min(size, device.free_bytes() - leave)
    return held
