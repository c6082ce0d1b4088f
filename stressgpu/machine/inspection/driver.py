"""The kernel module, its device nodes, and the libcuda that the loader supplies."""

import ctypes
import os
import re
import time
from collections.abc import Sequence
from pathlib import Path

from stressgpu.machine.cudnn_copies import matches
from stressgpu.machine.inspection.file_access import exists, mapped_files, text_of
from stressgpu.model.installation import Driver, LibraryFile

_VERSION = re.compile(r"(?<!\d)\d{3,}\.\d+(?:\.\d+)?")
_MODULES = ("nvidia", "nvidia_uvm", "nouveau")
_CONTROL_NODES = ("dev/nvidiactl", "dev/nvidia-uvm")
_STUB_LIBRARY = 34  # CUresult


def _version_in(text: str) -> str | None:
    return found[0] if (found := _VERSION.search(text)) else None


def _kernel_version(root: Path) -> str | None:
    """A container may be shown either file."""
    banner = (text_of(root / "proc/driver/nvidia/version") or "").partition("\n")[0]
    return _version_in(text_of(root / "sys/module/nvidia/version") or banner)


def _modules(root: Path) -> tuple[str, ...] | None:
    loaded = {line.partition(" ")[0] for line in (text_of(root / "proc/modules") or "").splitlines()}
    # A sandbox shows an empty list, whatever the real kernel has loaded.
    return tuple(name for name in _MODULES if name in loaded) if loaded else None


def _missing_nodes(root: Path) -> tuple[str, ...]:
    missing = tuple(f"/{node}" for node in _CONTROL_NODES if not exists(root / node))
    return missing if matches(root, "dev/nvidia[0-9]*") else (*missing, "/dev/nvidia0")


def _barred_nodes(root: Path) -> tuple[str, ...]:
    def barred(nodes: list[Path]) -> list[Path]:
        return [node for node in nodes if exists(node) and not os.access(node, os.R_OK | os.W_OK)]

    nodes, gpus = barred(matches(root, *_CONTROL_NODES)), matches(root, "dev/nvidia[0-9]*")
    # A scheduler bars the GPUs of other jobs, so one open GPU is enough.
    if barred(gpus) == gpus:
        nodes += gpus
    return tuple(f"/dev/{node.name}" for node in nodes if node.name.isascii())


def _ask_library() -> tuple[str | None, int | None, bool]:
    """Its path, its CUDA version, and whether it is a stub. This one call needs no cuInit."""
    version = ctypes.c_int()
    try:
        status = ctypes.CDLL("libcuda.so.1").cuDriverGetVersion(ctypes.byref(version))
    except (OSError, AttributeError, UnicodeDecodeError):  # the last, if the loader's complaint is not UTF-8
        return None, None, False
    path = next(iter(mapped_files("libcuda.so")), "libcuda.so.1")
    return path, version.value or None, status == _STUB_LIBRARY or Path(path).parent.name == "stubs"


def _is_compat(library: Path, libraries: Sequence[LibraryFile]) -> bool:
    """A container runtime may mount the package's file in the system's folder, under the same name."""
    namesakes = (Path(file.path) for file in libraries if Path(file.path).name == library.name)
    return any("compat" in part for path in (library, *namesakes) for part in path.parent.parts[-2:])


def _has_slept() -> bool:
    """Only the first of these clocks runs during a suspend."""
    return time.clock_gettime(time.CLOCK_BOOTTIME) - time.clock_gettime(time.CLOCK_MONOTONIC) > 1


def describe(root: Path, libraries: Sequence[LibraryFile], cards: int | None) -> Driver:
    kernel_version, modules, wsl = _kernel_version(root), _modules(root), exists(root / "dev/dxg")
    loaded = not wsl and (kernel_version is not None or "nvidia" in (modules or ()))
    library, cuda_version, stub = _ask_library()
    return Driver(
        kernel_version=kernel_version,
        library=library,
        library_version=_version_in(Path(library).name) if library else None,
        cuda_version=cuda_version,
        cards=None if wsl else cards,
        modules=modules,
        missing_nodes=_missing_nodes(root) if loaded else (),
        barred_nodes=_barred_nodes(root),
        slept=_has_slept(),
        stub=stub,
        compat=library is not None and _is_compat(Path(library), libraries),
        wsl=wsl,
    )
