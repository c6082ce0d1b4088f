"""Makes a convolution smaller: to fit in a GPU's memory, or to find the smallest case that still fails."""

from collections.abc import Iterator

from msgspec.structs import replace

from stressgpu.model.cases import AnyConv
from stressgpu.ops.size_reduction import Size, half


def halved(case: AnyConv) -> AnyConv | None:
    """Halves the batch size, or else a spatial size, or else the channels, or else the number of groups."""
    (batch, _, *spatial), (filters, in_channels, *filter_sizes), groups = case.input, case.filter, case.groups
    out_channels = filters // groups
    smallest = [
        2 * dilation * (size - 1) + 2 for size, dilation in zip(filter_sizes, case.dilation, strict=True)
    ]
    widest = max(range(len(spatial)), key=lambda axis: spatial[axis] / smallest[axis])
    if batch > 2:
        batch //= 2
    elif spatial[widest] >= 2 * smallest[widest] and spatial[widest] ** 2 >= max(in_channels, out_channels):
        spatial[widest] //= 2
    elif max(in_channels, out_channels) > 8:
        in_channels, out_channels = (
            half(size, 8) if size > 8 else size for size in (in_channels, out_channels)
        )
    elif groups > 2:
        groups //= 2
    else:
        return None
    return replace(
        case,
        groups=groups,
        input=(batch, in_channels * groups, *spatial),
        filter=(out_channels * groups, in_channels, *filter_sizes),
    )


def _with_size(sizes: tuple[int, ...], axis: int, size: int) -> tuple[int, ...]:
    return (*sizes[:axis], size, *sizes[axis + 1 :])


def shrinkable(case: AnyConv) -> Iterator[Size[AnyConv]]:
    """Yields the batch size, the spatial sizes, the number of groups, and the channels of one group."""
    groups, in_channels, out_channels = case.groups, case.filter[1], case.filter[0] // case.groups

    def with_channels(groups: int, in_channels: int, out_channels: int) -> AnyConv:
        filter = (groups * out_channels, in_channels, *case.filter[2:])
        return replace(
            case, groups=groups, input=_with_size(case.input, 1, groups * in_channels), filter=filter
        )

    def input_axis(axis: int, minimum: int) -> Size[AnyConv]:
        return Size(
            case.input[axis], minimum, lambda size: replace(case, input=_with_size(case.input, axis, size))
        )

    yield input_axis(0, 1)
    for axis, (filter_size, dilation) in enumerate(zip(case.filter[2:], case.dilation, strict=True), 2):
        yield input_axis(axis, dilation * (filter_size - 1) + 1)
    yield Size(groups, 1, lambda size: with_channels(size, in_channels, out_channels))
    yield Size(in_channels, 1, lambda size: with_channels(groups, size, out_channels))
    yield Size(out_channels, 1, lambda size: with_channels(groups, in_channels, size))
