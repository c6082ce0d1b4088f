"""The GPUs that a text names, and what it says of their memory and heat."""

import re

from stressgpu.explainer.reading.text_search import Passage
from stressgpu.model.machine import GIB, MIB
from stressgpu.model.text_facts import MemoryReading, NamedGpu

_MOST_CARDS, _MOST_READINGS = 4, 16
_VARIANT = r"(?: ?(?:ti|super)\b){0,2}"
# Compute capabilities. Where names overlap, the longer comes first.
_MODELS = (
    (rf"rtx ?50[5-9]0{_VARIANT}|rtx pro \d?[05]00", 120),
    (r"gb10", 121),
    (r"g?b300", 103),
    (r"g?b200|b100", 100),
    (r"g?h[128]00|h20", 90),
    (rf"rtx ?40[5-9]0{_VARIANT}|rtx ?\d[05]00 ada|l40s?|(?:nvidia|tesla) l(?:4|20)", 89),
    (rf"rtx ?30[5-9]0{_VARIANT}|(?:rtx ?)?a[2456][05]00|a10g|a40|(?:nvidia|tesla) a(?:10|16|2)", 86),
    (r"a[18]00|(?:nvidia|tesla) a30", 80),
    (rf"(?:rtx ?20[678]|gtx ?16[356])0{_VARIANT}|titan rtx|quadro (?:rtx ?|t)\d000|(?:nvidia|tesla) t4", 75),
    (r"g?v100s?|titan v", 70),
    (rf"gtx? ?10[35678]0{_VARIANT}|titan x(?:p| \(?pascal\)?)|tesla p40?|quadro p\d{{3,4}}|mx ?[123]50", 61),
    (r"g?p100", 60),
    (r"gtx ?9[56]0m", 50),
    (rf"gtx ?9[5-8]0m?{_VARIANT}|gtx titan x|tesla m[46]0|quadro m[2456]000", 52),
    (rf"gtx ?750{_VARIANT}|(?:gtx|geforce) ?(?:8[456]|9[34])0mx?|quadro m\d{{3,4}}m?", 50),
    (r"k80", 37),
    (rf"tesla k[24]0\w?|gtx ?780{_VARIANT}|gtx titan black", 35),
    (rf"gtx ?(?:6[5-9]|7[67])0m?{_VARIANT}", 30),
    # People leave out the letters.
    (r"50[67]0 ?ti|(?:(?<=gpu: )|(?<=\ba ))50[6-9]0", 120),
    (r"40[678]0 ?ti|(?:(?<=gpu: )|(?<=\ba ))40[6-9]0", 89),
    (r"30[5-9]0 ?ti|(?:(?<=gpu: )|(?<=\ba ))30[6-9]0", 86),
    (r"2080 ?ti", 75),
    (r"10[578]0 ?ti", 61),
)  # fmt: skip
_ANY_MODEL = rf"(?<![\w./=-])(?:{'|'.join(f'({model})' for model, _ in _MODELS)})(?![\w/]|\.\w)"
_CAPABILITY = (
    r"major: (\d{1,2}) minor: (\d)\b",
    r"(?<!minimum )(?<!required )compute ?capability:? (\d{1,2})\.(\d)\b",
    r"(?:with cuda capability sm_|is of cuda capability )(\d{1,2})\.?(\d)\b",
)
_UNITS = {"bytes": 1, "kib": 1024, "mib": MIB, "gib": GIB}
_SIZE = r"(\d{1,12}(?:\.\d{1,6})?) ?(bytes|[kmg]ib)"
_TEMPERATURE = (
    r"(?:%|n/a|err!) (\d{2,3})c p\d",  # nvidia-smi's table
    r"gpu current temp ?: (\d{2,3}) c",
    # In prose. The limits that `nvidia-smi -q` lists come after a colon, and so are left out.
    r"(?<!cpu )\b(?:temps?|temperatures?|reading|reach\w*|hits?|at|up to|about|around|above|over|climbs?)"
    r"(?: (?!cpu)[a-z]+){0,6} (?:\d\d-)?(\d{2,3}) ?(?:° ?c?|degrees\b|c\b)",
)


def cards(passage: Passage) -> tuple[NamedGpu, ...]:
    named: dict[int, NamedGpu] = {}
    for found in passage.all(_ANY_MODEL):
        capability = _MODELS[(found.lastindex or 1) - 1][1]
        named.setdefault(capability, NamedGpu(name=passage.quote(found), capability=capability))
    if len(named) <= 1 and (stated := passage.first(*_CAPABILITY)):
        name = next((card.name for card in named.values()), "unnamed GPU")
        return (NamedGpu(name=name, capability=int(stated[1] + stated[2])),)
    return tuple(named.values())[:_MOST_CARDS]


def _bytes(found: re.Match[str], group: int) -> int:
    return int(float(found[group]) * _UNITS[found[group + 1]])


def memory(passage: Passage) -> tuple[MemoryReading, ...]:
    sizes = [(_bytes(row, 1), _bytes(row, 3)) for row in passage.all(rf"\| {_SIZE} / {_SIZE} \|")]
    in_full = rf"fb memory usage total ?: {_SIZE} (?:reserved ?: (\d{{1,12}}) mib )?used ?: {_SIZE}"
    sizes = sizes or [
        (int(row[3] or 0) * MIB + _bytes(row, 4), _bytes(row, 1)) for row in passage.all(in_full)
    ]
    readings = [MemoryReading(free_bytes=total - used, total_bytes=total) for used, total in sizes]
    return tuple(each for each in readings if 0 <= each.free_bytes <= each.total_bytes > 0)[:_MOST_READINGS]


def memory_at_failure(passage: Passage) -> MemoryReading | None:
    if found := passage.first(rf"memory usage: {_SIZE} free, {_SIZE} total"):  # XLA
        return MemoryReading(free_bytes=_bytes(found, 1), total_bytes=_bytes(found, 3))
    if found := passage.first(
        rf"total capaci?ty of {_SIZE} of which {_SIZE} is free",  # PyTorch
        rf"{_SIZE} total capacity; [^;]{{0,40}}; {_SIZE} free",
    ):
        return MemoryReading(free_bytes=_bytes(found, 3), total_bytes=_bytes(found, 1))
    return None


def celsius(passage: Passage) -> int | None:
    readings = (int(found[1]) for pattern in _TEMPERATURE for found in passage.all(pattern))
    return max((reading for reading in readings if reading < 130), default=None)
