"""Lists of nodes as Slurm and pdsh write them, such as `gpu[001-128],spare1`."""

import math
import re
from collections.abc import Iterable

from ClusterShell.NodeSet import RESOLVER_NOGROUP, NodeSet, NodeSetException
from ClusterShell.RangeSet import RangeSet

from stressgpu.model.errors import UsageError
from stressgpu.model.fleet_jobs import NODE_NAME

MOST_NODES = 100_000
_PATTERN = re.compile(r"(?:[^\[\],\s]|\[[^\[\]]*\]|[\[\]])+")
_PLAIN = re.compile(r"(?:[\w.-]|\[\d+(?:-\d+)?(?:,\s*\d+(?:-\d+)?)*\])+", re.ASCII)
_NUMBERED = re.compile(r"(.*\D)(\d{1,18})")
_RANGE = re.compile(r"(\d{1,30})(?:-(\d{1,30}))?")


def _size(pattern: str) -> int:
    """Without listing them, which for a slip such as `gpu[1-1000000000]` would fill the memory."""
    return math.prod(
        sum(abs(int(last or first) - int(first)) + 1 for first, last in _RANGE.findall(ranges))
        for ranges in re.findall(r"\[(.*?)\]", pattern, re.DOTALL)
    )


def expand(option: str, text: str) -> list[str]:
    """Commas, spaces and line breaks all separate."""
    patterns = _PATTERN.findall(text.removeprefix("\ufeff"))
    if not patterns:
        raise UsageError(f"{option} needs at least one node, as in 'gpu[001-128]'")
    if sum(map(_size, patterns)) > MOST_NODES:
        raise UsageError(f"{option} names more than {MOST_NODES:,} nodes")
    names: list[str] = []
    for pattern in patterns:
        try:
            plain = _PLAIN.fullmatch(pattern)  # ClusterShell would take !, & and ^ for operators
            found = list(NodeSet(pattern, resolver=RESOLVER_NOGROUP)) if plain else []
        except (NodeSetException, ValueError) as error:
            raise UsageError(f"{option}: cannot read {pattern!r}: {error}") from None
        if not found or not all(re.match(NODE_NAME, name) for name in found):
            raise UsageError(f"{option}: {pattern!r} is not a node's name, or a range such as 'gpu[001-128]'")
        names += found
    return list(dict.fromkeys(names))


def fold(names: Iterable[str]) -> str:
    """By the last number alone, which every Slurm reads. A folder's odd name is listed as it is."""
    numbers: dict[tuple[str, bool], list[str]] = {}
    for name in dict.fromkeys(names):
        numbered = re.match(NODE_NAME, name) and _NUMBERED.fullmatch(name)
        stem, number = numbered.groups() if numbered else (name, "")
        numbers.setdefault((stem, bool(number)), []).append(number)
    return ",".join(
        f"{stem}[{RangeSet.fromlist(each)}]" if each[1:] else stem + each[0]
        for (stem, _), each in numbers.items()
    )
