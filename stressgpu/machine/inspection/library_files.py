"""Every cuDNN, CUDA runtime, cuBLAS and driver library within reach, found without loading any."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from stressgpu.machine.cudnn_copies import (
    folders_within_reach,
    import_folders,
    loader_folders,
    matches,
    prefixes,
)
from stressgpu.machine.inspection.file_access import encodable, exists, real, text_of
from stressgpu.machine.inspection.wheels import Wheel, version_of
from stressgpu.model.installation import Driver, LibraryFile, LibraryName, Origin
from stressgpu.model.machine import CudnnCopy

Sites = Mapping[Path, Sequence[Wheel]]

_NAMES: dict[str, LibraryName] = {"cudnn": "cudnn", "cudart": "cudart", "cublas": "cublas", "cuda": "cuda"}
_FILE = re.compile(r"lib(cudnn|cudart|cublas|cuda)((?<=cudnn)_\w+)?\.so(?:\.(\d+(?:\.\d+)*))?")
_WITHIN_A_SITE = ("nvidia/*/lib", "torch/lib")
_WITHIN_A_PREFIX = ("lib", "lib/stubs", "targets/*/lib", "targets/*/lib/stubs", "cuda-compat")
_SYSTEM_DRIVERS = (
    "usr/local/cuda*/lib64/stubs", "usr/local/cuda*/compat", "usr/local/cuda*/compat/lib*",
    "usr/lib/*-linux-gnu/stubs", "usr/local/nvidia/lib*", "usr/lib/wsl/lib",
)  # fmt: skip
_ALWAYS_SEARCHED = ("usr/lib/*-linux-gnu", "usr/lib64", "usr/lib", "lib/*-linux-gnu", "lib64", "lib")
_CONDA_PACKAGES = {"cudnn": ("libcudnn", "cudnn"), "cudart": ("cuda-cudart",), "cublas": ("libcublas",)}


def _environments(copy: CudnnCopy | None) -> list[Path]:
    """Those of the shell and of stressgpu, and the one that holds the copy under test."""
    above = Path(copy.library).parents if copy else ()
    return prefixes() + [folder for folder in above if matches(folder, "conda-meta", "pyvenv.cfg")][:1]


def site_folders(copy: CudnnCopy | None) -> list[Path]:
    folders = import_folders()
    folders += [
        site for prefix in _environments(copy) for site in matches(prefix, "lib/python*/site-packages")
    ]
    files = _preloaded() + ([Path(copy.library)] if copy else [])
    # A wheel's libraries lie in SITE/nvidia/NAME/lib, wherever it was installed.
    for folder in map(real, loader_folders() + [file.parent for file in files]):
        folders += [folder.parents[2]] if folder.match("nvidia/*/lib") else []
    return list(dict.fromkeys(map(real, folders)))


def _preloaded() -> list[Path]:
    """The loader searches for a name with no slash, so that one is found with its folder."""
    return [Path(entry) for entry in re.split("[: ]", os.environ.get("LD_PRELOAD", "")) if "/" in entry]


def _configured_folders(root: Path) -> list[Path]:
    files = matches(root, "etc/ld.so.conf", "etc/ld.so.conf.d/*.conf")
    lines = (line.strip() for file in files for line in (text_of(file) or "").splitlines())
    return [root / line.lstrip("/") for line in lines if line.startswith("/") and line.isprintable()]


def _libraries_in(*folders: Path) -> list[Path]:
    """Sub-libraries are left out: their cuDNN stands for them."""
    files = (file for folder in dict.fromkeys(folders) for file in matches(folder, "libcu*.so*"))
    return [file for file in files if (named := _FILE.fullmatch(file.name)) and not named[2]]


def _conda_version(name: str, prefix: Path) -> str | None:
    patterns = (f"conda-meta/{package}-[0-9]*-*.json" for package in _CONDA_PACKAGES.get(name, ()))
    return next((encodable(record.name.split("-")[-2]) for record in matches(prefix, *patterns)), None)


def _describe(file: Path, name: LibraryName, origin: Origin | None, sites: Sites, named: bool) -> LibraryFile:
    numbered = _FILE.fullmatch(file.name)
    number = numbered[3] if numbered else None
    site = next((site for site in sites if file.parent in matches(site, *_WITHIN_A_SITE)), None)
    conda = next((folder for folder in file.parents[:4] if exists(folder / "conda-meta")), None)
    place: Origin
    if site:
        version, place = version_of(file, site, sites[site]), "wheel"
    elif conda:
        version, place = _conda_version(name, conda), "conda"
    else:
        version, place = None, "named" if named else "system"
    # The driver's own version has three digits: libcuda.so.1 and libcuda.so.1.1 say nothing.
    if name == "cuda" and number and len(number.partition(".")[0]) < 3:
        number = None
    return LibraryFile(name=name, path=encodable(file), origin=origin or place, version=version or number)


def within_reach(copy: CudnnCopy | None, sites: Sites, root: Path) -> tuple[LibraryFile, ...]:
    """Each file once, however many links lead to it, under the origin that the loader would favour."""
    chosen = [Path(file) for file in (copy.library, *copy.cublas)] if copy else []
    folders = [file.parent for file in chosen]
    folders += [folder for site in sites for folder in matches(site, *_WITHIN_A_SITE)]
    folders += [folder for prefix in _environments(copy) for folder in matches(prefix, *_WITHIN_A_PREFIX)]
    folders += folders_within_reach(root) + matches(root, *_SYSTEM_DRIVERS) + _configured_folders(root)
    candidates: tuple[tuple[Origin | None, list[Path]], ...] = (
        ("LD_PRELOAD", _preloaded()),
        ("LD_LIBRARY_PATH", _libraries_in(*loader_folders())),
        (None, _libraries_in(*map(real, folders))),
    )
    found: dict[Path, LibraryFile] = {}
    for origin, files in candidates:
        for file in files:
            if (named := _FILE.fullmatch(file.name)) and exists(file) and (target := real(file)) not in found:
                found[target] = _describe(target, _NAMES[named[1]], origin, sites, target in chosen)
    return tuple(found.values())


def clean_loader_path(driver: Driver, root: Path) -> str | None:
    if (setting := os.environ.get("LD_LIBRARY_PATH")) is None:
        return None
    always_searched = set(map(real, matches(root, *_ALWAYS_SEARCHED)))

    def stays(folder: Path) -> bool:
        files = [file for file in matches(folder, "libcu*.so*") if _FILE.fullmatch(file.name)]
        has_the_driver = not driver.stub and any(encodable(real(file)) == driver.library for file in files)
        # The system's folder often holds both the driver and a cuDNN, and the loader finds it unaided.
        return not files or (has_the_driver and real(folder) not in always_searched)

    return encodable(":".join(entry for entry in setting.split(":") if stays(Path(entry))))
