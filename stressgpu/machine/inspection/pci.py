"""Lists the NVIDIA GPUs that the kernel found on the PCI bus at boot. It does not access the GPUs."""

import re
from collections.abc import Iterable
from pathlib import Path

from stressgpu.machine.cudnn_copies import matches
from stressgpu.machine.inspection.file_access import resolve_links, try_read_text

_NVIDIA, _DISPLAY_CLASS = "0x10de", "0x03"
_PCI_ADDRESS = re.compile(r"([0-9a-f]{4,}:[0-9a-f]{2}:[0-9a-f]{2})\.[0-7]")


def gpu_folders(root: Path) -> list[Path] | None:
    """Returns each GPU's folder in /sys, or None if the PCI bus is hidden, as in a sandbox."""
    devices = matches(root, "sys/bus/pci/devices/*")
    found = [
        resolve_links(device)
        for device in devices
        if (try_read_text(device / "vendor") or "").startswith(_NVIDIA)
        and (try_read_text(device / "class") or "").startswith(_DISPLAY_CLASS)
    ]
    return found if devices else None


def addresses_with_bridges(folders: Iterable[Path]) -> tuple[str, ...]:
    """Returns the PCI addresses of the devices and of their upstream bridges, which are parent folders."""
    addresses = (_PCI_ADDRESS.fullmatch(part) for folder in folders for part in folder.parts)
    return tuple(sorted({address[1] for address in addresses if address}))
