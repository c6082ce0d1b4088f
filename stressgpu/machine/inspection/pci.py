"""NVIDIA's GPUs as the kernel listed them at boot. Reading these files does not touch the cards."""

import re
from collections.abc import Iterable
from pathlib import Path

from stressgpu.machine.cudnn_copies import matches
from stressgpu.machine.inspection.file_access import real, text_of

_NVIDIA, _DISPLAY_CLASS = "0x10de", "0x03"
_FUNCTION = re.compile(r"([0-9a-f]{4,}:[0-9a-f]{2}:[0-9a-f]{2})\.[0-7]")


def cards(root: Path) -> list[Path] | None:
    """None where the bus is hidden, as in a sandbox."""
    devices = matches(root, "sys/bus/pci/devices/*")
    found = [
        real(device)
        for device in devices
        if (text_of(device / "vendor") or "").startswith(_NVIDIA)
        and (text_of(device / "class") or "").startswith(_DISPLAY_CLASS)
    ]
    return found if devices else None


def routes(folders: Iterable[Path]) -> tuple[str, ...]:
    """A device's folder lies within those of the bridges above it."""
    steps = (_FUNCTION.fullmatch(part) for folder in folders for part in folder.parts)
    return tuple(sorted({step[1] for step in steps if step}))
