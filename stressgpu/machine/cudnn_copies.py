"""Finds copies of cuDNN on disk, without loading any."""

import glob
import os
import re
import sys
from collections.abc import Iterable
from pathlib import Path

from stressgpu.model.errors import UsageError
from stressgpu.model.machine import CudnnCopy

_WHEEL = "nvidia/cudnn/lib"
_WITHIN_A_PREFIX = (f"lib/python*/site-packages/{_WHEEL}", _WHEEL, "cudnn/lib", "lib", "lib64")
_SYSTEM = ("usr/lib/*-linux-gnu", "usr/lib64", "usr/lib", "usr/local/lib", "usr/local/cuda*/lib64")
_NAME = re.compile(r"libcudnn\.so\.(\d+)")


def matches(folder: Path, *patterns: str) -> list[Path]:
    """Returns the paths that match. Unlike Path.glob, it ignores an unreadable or invalid folder."""
    found = (glob.glob(pattern, root_dir=folder) for pattern in patterns)  # noqa: PTH207
    return [path for names in found for path in sorted(folder / name for name in names)]


def _libraries_in(folders: Iterable[Path], major: str = "9") -> list[Path]:
    return [
        file for folder in folders for file in sorted(folder.glob(f"libcudnn.so.{major}")) if file.is_file()
    ]


def _folders_of(prefix: Path) -> list[Path]:
    return [prefix, *matches(prefix, *_WITHIN_A_PREFIX)]


def _copy_at(library: Path) -> CudnnCopy:
    """Returns the copy with this main library. Links are resolved, to find the sub-libraries' folder."""
    library = library.resolve()
    folder = library.parent
    for place in (folder.parent.parent / "cublas/lib", folder.parent.parent / "cu13/lib", folder):
        for cublas in sorted(place.glob("libcublas.so.[0-9][0-9]"), reverse=True):
            cublas_lt = cublas.with_name(cublas.name.replace("cublas", "cublasLt"))
            if cublas_lt.exists():
                return CudnnCopy(str(library), (str(cublas_lt), str(cublas)))
    return CudnnCopy(str(library))


def import_folders() -> list[Path]:
    return [Path(entry) for entry in sys.path if entry]


def loader_folders() -> list[Path]:
    return [Path(entry) for entry in os.environ.get("LD_LIBRARY_PATH", "").split(":") if entry]


def prefixes() -> list[Path]:
    """Returns the environments that are active in the user's shell, and the one that runs stressgpu."""
    active = os.environ.get("VIRTUAL_ENV"), os.environ.get("CONDA_PREFIX")
    return [Path(prefix) for prefix in (*active, sys.prefix, sys.base_prefix) if prefix]


def search_folders(root: Path = Path("/")) -> list[Path]:
    """Returns the folders where a cuDNN may be installed, starting with stressgpu's own environment."""
    folders = [folder / _WHEEL for folder in import_folders()] + loader_folders()
    folders += [folder for prefix in prefixes() for folder in _folders_of(prefix)]
    folders += matches(root, *_SYSTEM)
    return [folder for folder in folders if os.access(folder, os.R_OK | os.X_OK)]


def installed_copies() -> list[CudnnCopy]:
    """Returns every copy of cuDNN 9 that can be found, starting with stressgpu's own."""
    return list(dict.fromkeys(map(_copy_at, _libraries_in(search_folders()))))


def named_copy(path: Path) -> CudnnCopy:
    """Returns the copy given to --cudnn, as a library, its folder, or an environment that has one."""
    if not os.access(path, os.R_OK):
        raise UsageError(f"--cudnn {path}: no such file or folder, or it cannot be read")
    folders = _folders_of(path)
    found = [path] if path.is_file() else _libraries_in(folders) or _libraries_in(folders, "*")
    if not found:
        raise UsageError(f"--cudnn {path}: it holds no libcudnn.so.9")
    named = _NAME.match(found[0].resolve().name)
    if named and named[1] != "9":
        raise UsageError(f"--cudnn {path}: this is cuDNN {named[1]}; only cuDNN 9 is supported")
    return _copy_at(found[0])
