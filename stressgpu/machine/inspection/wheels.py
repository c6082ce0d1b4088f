"""Reads pip's records of the CUDA wheels: their versions, and the files that several wheels installed."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from stressgpu.machine.cudnn_copies import matches
from stressgpu.machine.inspection.file_access import try_read_text, valid_utf8
from stressgpu.model.installation import WheelConflict

_NAME_PREFIXES = ("nvidia_cudnn", "nvidia_cublas", "nvidia_cuda_runtime", "nvidia_cuda_nvrtc", "cupy")


class Wheel(NamedTuple):
    name: str
    version: str
    sizes: dict[str, str]  # the size of each shared library, by its path within site-packages


def installed_in(site: Path) -> list[Wheel]:
    wheels = []
    for folder in matches(site, *(f"{prefix}*.dist-info" for prefix in _NAME_PREFIXES)):
        name, _, version = valid_utf8(folder.stem).partition("-")
        rows = (line.split(",") for line in (try_read_text(folder / "RECORD") or "").splitlines())
        # Only libraries matter: two wheels can share an __init__.py or a header without harm.
        sizes = {row[0]: row[-1] for row in rows if row[0].endswith(".so") or ".so." in row[0]}
        wheels.append(Wheel(name.replace("_", "-"), version, sizes))
    return wheels


def version_of(file: Path, site: Path, wheels: Sequence[Wheel]) -> str | None:
    """Returns the version of the wheel that installed `file`. If several did, the file's size decides."""
    path = str(file.relative_to(site))
    owners = [wheel for wheel in wheels if path in wheel.sizes]
    if len(owners) > 1:
        owners = [wheel for wheel in owners if wheel.sizes[path] == str(file.stat().st_size)]
    versions = {wheel.version for wheel in owners}
    return versions.pop() if len(versions) == 1 else None


def conflicts(site: Path, wheels: Sequence[Wheel]) -> list[WheelConflict]:
    """Returns each group of wheels that installed the same library, unless a larger group includes it."""
    owners: defaultdict[str, list[str]] = defaultdict(list)
    for wheel in wheels:
        for path in wheel.sizes:
            owners[path].append(f"{wheel.name}=={wheel.version}")
    groups = [set(names) for names in owners.values() if len(names) > 1]
    largest = {tuple(sorted(group)) for group in groups if not any(group < other for other in groups)}
    return [WheelConflict(folder=valid_utf8(site), wheels=group) for group in sorted(largest)]
