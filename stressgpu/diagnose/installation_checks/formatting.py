"""Parses version numbers, and formats versions, sizes and lists for messages."""

import re
from collections.abc import Iterable

from stressgpu.model.machine import GIB, MIB

_MAX_LISTED = 5


def numbers(version: str) -> tuple[int, ...]:
    """Returns the numbers in a version, such as (9, 10, 2) for "9.10.2"."""
    return tuple(map(int, re.findall(r"\d+", version)))


def cuda_name(number: int) -> str:
    """Returns the name of a CUDA version number, such as "CUDA 12.9" for 12090."""
    return f"CUDA {number // 1000}.{number % 1000 // 10}"


def size(count: int) -> str:
    """Formats a number of bytes in GiB or MiB."""
    return f"{count / GIB:.1f} GiB" if count >= GIB else f"{count // MIB} MiB"


def listed(items: Iterable[str]) -> str:
    """Joins items as "a, b and c". A long list ends with "and N more"."""
    names = list(items)
    if len(names) > _MAX_LISTED + 1:
        names[_MAX_LISTED:] = [f"{len(names) - _MAX_LISTED} more"]
    return " and ".join(filter(None, (", ".join(names[:-1]), *names[-1:])))
