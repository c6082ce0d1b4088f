"""Makes a case small enough for a GPU's free memory, and its calls short enough for a display."""

from msgspec.structs import replace

from stressgpu.machine.errors import NoRoomError, UnsupportedError
from stressgpu.machine.protocols import Device
from stressgpu.model.cases import (
    AnyConv,
    ConvBackwardData,
    ConvForward,
    DropoutCase,
    GemmCase,
    RnnCase,
    TensorCase,
)
from stressgpu.model.dtypes import FORMATS, DType
from stressgpu.model.machine import MIB, Gpu

# An output is held three times over: the answer, and two batches in flight.
OUTPUT_COPIES = 3


def usable_bytes(device: Device) -> int:
    """Free memory, less what the machine needs and what the libraries allocate for themselves."""
    return max(0, device.free_bytes() - device.gpu.reserved_bytes - device.gpu.process_bytes // 2)


def require_type(gpu: Gpu, dtype: DType) -> None:
    """Asked first, since cuDNN would answer ARCH_MISMATCH, which otherwise means a broken installation."""
    if gpu.capability < (since := FORMATS[dtype].since_capability):
        raise UnsupportedError(f"{dtype} needs compute capability {since / 10}")


def flops_limit(gpu: Gpu, dtype: DType) -> int:
    if dtype == "fp64":
        return gpu.call_flops // (8 * gpu.fp64_slowdown)
    return gpu.call_flops // (8 if dtype == "fp32" or gpu.capability < 70 else 2 if dtype == "tf32" else 1)


def operand_bytes(case: TensorCase) -> int:
    if isinstance(case, DropoutCase):
        return (2 + 2 * OUTPUT_COPIES) * case.elements * FORMATS[case.dtype].size
    if isinstance(case, RnnCase):
        inputs, outputs = case.operands(case.weights)
        return sum(tensor.bytes for tensor in inputs + OUTPUT_COPIES * outputs)
    if isinstance(case, GemmCase):
        written = "c"
    else:
        written = "y" if isinstance(case, ConvForward) else "x" if isinstance(case, ConvBackwardData) else "w"
    return sum(
        tensor.bytes * (OUTPUT_COPIES if name == written else 1) for name, tensor in case.tensors.items()
    )


def fit(case: TensorCase, room: int, flops: float) -> TensorCase:
    """Halves one size at a time. Half of the room is left for workspace."""
    while 2 * operand_bytes(case) > room or case.flops > flops:
        smaller = _halved(case)
        if smaller is None:
            if 2 * operand_bytes(case) > room:
                raise NoRoomError(f"only {room // MIB} MiB of GPU memory can be used")
            break
        case = smaller
    return case


def _half(size: int, multiple: int) -> int:
    """Keeps the alignment that tensor cores need, where the size had it."""
    return max(multiple, size // (2 * multiple) * multiple) if size % multiple == 0 else max(1, size // 2)


def _halved(case: TensorCase) -> TensorCase | None:
    if isinstance(case, DropoutCase):
        return replace(case, elements=case.elements // 2) if case.elements > 4096 else None
    if isinstance(case, GemmCase):
        largest = max(case.m, case.n, case.k)
        name = next(name for name in "mnk" if getattr(case, name) == largest)
        return replace(case, **{name: _half(largest, 16)}) if largest > 16 else None
    if isinstance(case, RnnCase):
        if max(case.hidden_size, case.input_size) > 8:
            return replace(case, hidden_size=_half(case.hidden_size, 8), input_size=_half(case.input_size, 8))
        if len(case.lengths) > 2:
            return replace(case, lengths=case.lengths[::2])
        shorter = tuple(-(-length // 2) for length in case.lengths)
        return replace(case, lengths=shorter) if case.lengths[0] > 2 else None
    return _halved_conv(case)


def _halved_conv(case: AnyConv) -> AnyConv | None:
    (batch, _, *space), (filters, inward, *taps), groups = case.input, case.filter, case.groups
    outward = filters // groups
    least = [2 * gap * (size - 1) + 2 for size, gap in zip(taps, case.dilation, strict=True)]
    widest = max(range(len(space)), key=lambda axis: space[axis] / least[axis])
    if batch > 2:
        batch //= 2
    elif space[widest] >= 2 * least[widest] and space[widest] ** 2 >= max(inward, outward):
        space[widest] //= 2
    elif max(inward, outward) > 8:
        inward, outward = (_half(size, 8) if size > 8 else size for size in (inward, outward))
    elif groups > 2:
        groups //= 2
    else:
        return None
    shapes = {"input": (batch, inward * groups, *space), "filter": (outward * groups, inward, *taps)}
    return replace(case, groups=groups, **shapes)
