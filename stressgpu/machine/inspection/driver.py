"""Describes the NVIDIA driver: its kernel module, its device nodes, and the libcuda that gets loaded."""

import ctypes
import os
import re
import time
from collections.abc import Sequence
from pathlib import Path

from stressgpu.machine.cudnn_copies import matches
from stressgpu.machine.inspection.file_access import exists, mapped_files, try_read_text
from stressgpu.model.installation import Driver, LibraryFile

_VERSION = re.compile(r"(?<!\d)\d{3,}\.\d+(?:\.\d+)?")
_MODULES = ("nvidia", "nvidia_uvm", "nouveau")
_CONTROL_NODES = ("dev/nvidiactl", "dev/nvidia-uvm")
_CUDA_ERROR_STUB_LIBRARY = 34


def _version_in(text: str) -> str | None:
    return found[0] if (found := _VERSION.search(text)) else None


def _kernel_version(root: Path) -> str | None:
    """Returns the kernel module's version from /sys or /proc. A container may have only one of them."""
    banner = (try_read_text(root / "proc/driver/nvidia/version") or "").partition("\n")[0]
    return _version_in(try_read_text(root / "sys/module/nvidia/version") or banner)


def _modules(root: Path) -> tuple[str, ...] | None:
    """Returns which of the GPU kernel modules are loaded, or None if that is unknown."""
    loaded = {line.partition(" ")[0] for line in (try_read_text(root / "proc/modules") or "").splitlines()}
    # A sandbox shows an empty list, even if the real kernel has modules loaded.
    return tuple(name for name in _MODULES if name in loaded) if loaded else None


def _missing_nodes(root: Path) -> tuple[str, ...]:
    missing = tuple(f"/{node}" for node in _CONTROL_NODES if not exists(root / node))
    return missing if matches(root, "dev/nvidia[0-9]*") else (*missing, "/dev/nvidia0")


def _inaccessible_nodes(root: Path) -> tuple[str, ...]:
    """Returns the device nodes that CUDA needs, but that this user may not read and write."""

    def denied(nodes: list[Path]) -> list[Path]:
        return [node for node in nodes if exists(node) and not os.access(node, os.R_OK | os.W_OK)]

    nodes, gpus = denied(matches(root, *_CONTROL_NODES)), matches(root, "dev/nvidia[0-9]*")
    # A scheduler denies access to other jobs' GPUs, so one accessible GPU is enough.
    if denied(gpus) == gpus:
        nodes += gpus
    return tuple(f"/dev/{node.name}" for node in nodes if node.name.isascii())


def _query_libcuda() -> tuple[str | None, int | None, bool]:
    """Loads libcuda, and returns its path, its CUDA version and whether it is a stub. Needs no cuInit."""
    version = ctypes.c_int()
    try:
        status = ctypes.CDLL("libcuda.so.1").cuDriverGetVersion(ctypes.byref(version))
    except (OSError, AttributeError, UnicodeDecodeError):  # the loader's error message may not be UTF-8
        return None, None, False
    path = next(iter(mapped_files("libcuda.so")), "libcuda.so.1")
    return (
        path,
        version.value or None,
        status == _CUDA_ERROR_STUB_LIBRARY or Path(path).parent.name == "stubs",
    )


def _is_forward_compatibility_library(library: Path, libraries: Sequence[LibraryFile]) -> bool:
    """Also checks files of the same name, since a container runtime may mount one in the system's folder."""
    same_name = (Path(file.path) for file in libraries if Path(file.path).name == library.name)
    return any("compat" in part for path in (library, *same_name) for part in path.parent.parts[-2:])


def _was_suspended() -> bool:
    """True if the machine was suspended since boot: CLOCK_BOOTTIME counts that time, unlike MONOTONIC."""
    return time.clock_gettime(time.CLOCK_BOOTTIME) - time.clock_gettime(time.CLOCK_MONOTONIC) > 1


def describe(root: Path, libraries: Sequence[LibraryFile], gpu_count: int | None) -> Driver:
    kernel_version, modules, wsl = _kernel_version(root), _modules(root), exists(root / "dev/dxg")
    loaded = not wsl and (kernel_version is not None or "nvidia" in (modules or ()))
    library, cuda_version, stub = _query_libcuda()
    return Driver(
        kernel_version=kernel_version,
        library=library,
        library_version=_version_in(Path(library).name) if library else None,
        cuda_version=cuda_version,
        cards=None if wsl else gpu_count,
        modules=modules,
        missing_nodes=_missing_nodes(root) if loaded else (),
        barred_nodes=_inaccessible_nodes(root),
        slept=_was_suspended(),
        stub=stub,
        compat=library is not None and _is_forward_compatibility_library(Path(library), libraries),
        wsl=wsl,
    )
