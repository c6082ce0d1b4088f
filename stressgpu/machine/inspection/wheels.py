"""What pip's records say of the wheels that cuDNN's work depends on."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from stressgpu.machine.cudnn_copies import matches
from stressgpu.machine.inspection.file_access import encodable, text_of
from stressgpu.model.installation import WheelConflict

_FAMILIES = ("nvidia_cudnn", "nvidia_cublas", "nvidia_cuda_runtime", "nvidia_cuda_nvrtc", "cupy")


class Wheel(NamedTuple):
    name: str
    version: str
    sizes: dict[str, str]  # of its shared libraries, by path within the environment


def installed_in(site: Path) -> list[Wheel]:
    wheels = []
    for folder in matches(site, *(f"{family}*.dist-info" for family in _FAMILIES)):
        name, _, version = encodable(folder.stem).partition("-")
        rows = (line.split(",") for line in (text_of(folder / "RECORD") or "").splitlines())
        # Wheels share an __init__.py or a header without harm.
        sizes = {row[0]: row[-1] for row in rows if row[0].endswith(".so") or ".so." in row[0]}
        wheels.append(Wheel(name.replace("_", "-"), version, sizes))
    return wheels


def version_of(file: Path, site: Path, wheels: Sequence[Wheel]) -> str | None:
    """Where several wheels wrote the file, its size may tell which was last."""
    path = str(file.relative_to(site))
    owners = [wheel for wheel in wheels if path in wheel.sizes]
    if len(owners) > 1:
        owners = [wheel for wheel in owners if wheel.sizes[path] == str(file.stat().st_size)]
    versions = {wheel.version for wheel in owners}
    return versions.pop() if len(versions) == 1 else None


def clashes(site: Path, wheels: Sequence[Wheel]) -> list[WheelConflict]:
    owners: defaultdict[str, list[str]] = defaultdict(list)
    for wheel in wheels:
        for path in wheel.sizes:
            owners[path].append(f"{wheel.name}=={wheel.version}")
    groups = [set(names) for names in owners.values() if len(names) > 1]
    widest = {tuple(sorted(group)) for group in groups if not any(group < other for other in groups)}
    return [WheelConflict(folder=encodable(site), wheels=group) for group in sorted(widest)]
