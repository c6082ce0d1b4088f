"""What the rules share: short ways to make a check, and to write versions, sizes and lists."""

import re
from collections.abc import Iterable

from stressgpu.model.machine import GIB, MIB
from stressgpu.model.report import Check

_MOST_LISTED = 5


def ok(name: str, message: str, gpu: str | None = None) -> Check:
    return Check(name=name, status="ok", message=message, gpu=gpu)


def note(name: str, message: str, next_step: str, gpu: str | None = None) -> Check:
    return Check(name=name, status="note", message=message, next_step=next_step, gpu=gpu)


def warning(name: str, message: str, next_step: str, gpu: str | None = None) -> Check:
    return Check(name=name, status="warning", message=message, next_step=next_step, gpu=gpu)


def unknown(name: str, message: str, next_step: str = "", gpu: str | None = None) -> Check:
    return Check(name=name, status="unknown", message=message, next_step=next_step, gpu=gpu)


def numbers(version: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", version)))


def cuda_name(number: int) -> str:
    return f"CUDA {number // 1000}.{number % 1000 // 10}"


def size(count: int) -> str:
    return f"{count / GIB:.1f} GiB" if count >= GIB else f"{count // MIB} MiB"


def listed(items: Iterable[str]) -> str:
    names = list(items)
    if len(names) > _MOST_LISTED + 1:
        names[_MOST_LISTED:] = [f"{len(names) - _MOST_LISTED} more"]
    return " and ".join(filter(None, (", ".join(names[:-1]), *names[-1:])))
