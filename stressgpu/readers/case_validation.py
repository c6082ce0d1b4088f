"""Says why a case could run on no GPU at all. Whether it fits a given one is another question."""

from collections.abc import Iterator

from stressgpu.model.cases import (
    ConvCase,
    CpuCase,
    DropoutCase,
    GemmCase,
    ListedCase,
    MemoryCase,
    RamCase,
    RnnCase,
)

MOST_LAYERS = 1024
MOST_SEQUENCES = 65536

_LARGEST = 2**31 - 1
_LEGACY_ALGORITHMS = {"conv-forward": 8, "conv-backward-data": 6, "conv-backward-filter": 7}


def _out_of_range(least: int, **named: int | tuple[int, ...]) -> Iterator[str]:
    for name, sizes in named.items():
        for size in sizes if isinstance(sizes, tuple) else (sizes,):
            if size < least:
                yield f"`{name}` has {size}, and the least is {least}"
            elif size > _LARGEST:
                yield f"`{name}` is beyond the 32-bit limit of {_LARGEST:,}"


def _bad_rate(name: str, rate: float) -> Iterator[str]:
    # cuDNN takes a float, and scales by 1 / (1 - rate).
    if not 0 <= rate < 1 - 2**-25:
        yield f"`{name}` is {rate:g}, and must be at least 0 and below 1"


def _convolution(case: ConvCase) -> Iterator[str]:
    rank = len(case.input)
    if rank not in (4, 5):
        yield f"`input` has {rank} sizes, and needs 4 or 5: N, C, then two or three spatial ones"
    for name in ("filter", "padding", "stride", "dilation"):
        if (given := len(getattr(case, name))) != (needed := rank if name == "filter" else rank - 2):
            yield f"`{name}` has {given} sizes, and an input of {rank} needs {needed}"
    yield from _out_of_range(1, input=case.input, filter=case.filter, groups=case.groups)
    yield from _out_of_range(1, stride=case.stride, dilation=case.dilation)
    yield from _out_of_range(0, padding=case.padding)
    channels, (filters, inward) = case.input[1], case.filter[:2]
    for name, count in (("input", channels), ("output", filters)):
        if count % case.groups:
            yield f"{count} {name} channels do not divide into {case.groups} groups"
    if inward * case.groups != channels:
        yield f"the input has {channels} channels, and the filter takes {inward * case.groups}"
    for size, taps, pad, gap in zip(
        case.input[2:], case.filter[2:], case.padding, case.dilation, strict=True
    ):
        if (span := gap * (taps - 1) + 1) > size + 2 * pad:
            yield f"the filter spans {span}, which is larger than the padded input's {size + 2 * pad}"
    yield from _out_of_range(1, output=case.output)
    if case.dtype == "int32" or (case.dtype == "int8" and case.op != "conv-forward"):
        yield f"cuDNN has no {case.op} in {case.dtype}"
    if case.engine is None:
        return
    yield from _out_of_range(0, engine=case.engine.index, knobs=tuple(knob for knob, _ in case.engine.knobs))
    if any(abs(value) >= 2**63 for _, value in case.engine.knobs):
        yield "a knob's value is beyond 64 bits"
    if case.api == "legacy" and case.engine.knobs:
        yield "a legacy algorithm has no knobs"
    if case.api == "legacy" and case.engine.index >= (count := _LEGACY_ALGORITHMS[case.op]):
        yield f"there is no algorithm {case.engine.index}: those of {case.op} are 0 to {count - 1}"


def _rnn(case: RnnCase) -> Iterator[str]:
    yield from _out_of_range(1, input_size=case.input_size, hidden_size=case.hidden_size, layers=case.layers)
    if case.layers > MOST_LAYERS:
        yield f"{case.layers} layers are over the limit of {MOST_LAYERS}"
    if not 1 <= len(case.lengths) <= MOST_SEQUENCES:
        yield f"`lengths` has {len(case.lengths)} sequences, and needs from 1 to {MOST_SEQUENCES}"
    yield from _out_of_range(1, lengths=case.lengths, output=case.hidden_size * case.directions)
    if list(case.lengths) != sorted(case.lengths, reverse=True):
        yield "`lengths` must be sorted, longest first"
    yield from _bad_rate("dropout", case.dropout)


def _reasons(case: ListedCase) -> Iterator[str]:
    """Only the first may be taken: each check relies on those before it."""
    if isinstance(case, RnnCase | DropoutCase) and case.dtype in ("int8", "int32"):
        yield f"cuDNN has no {case.op} in {case.dtype}"
    match case:
        case ConvCase():
            yield from _convolution(case)
        case RnnCase():
            yield from _rnn(case)
        case DropoutCase():
            yield from _out_of_range(1, elements=case.elements)
            yield from _bad_rate("rate", case.rate)
        case GemmCase():
            yield from _out_of_range(1, m=case.m, n=case.n, k=case.k)
            if case.dtype == "int32":
                yield "cuBLAS has no gemm in int32"
        case MemoryCase() if not 0 < case.share <= 1:
            yield f"`share` is {case.share:g}, and must be above 0 and at most 1"
        case RamCase() if not 8 <= case.bytes < 2**63:
            yield "`bytes` must be at least 8, and fit in 64 bits"
        case CpuCase():
            yield from _out_of_range(0, core=case.core or 0, spared=case.spared or 0)
            if case.core is not None and case.core == case.spared:
                yield f"core {case.core} is both tested and spared"


def why_invalid(case: ListedCase) -> str | None:
    return next(_reasons(case), None)
