"""Finds a C++ compiler, and the headers and libraries that go with a copy of cuDNN. It loads none."""

import os
import re
import shlex
import shutil
from collections.abc import Iterator
from pathlib import Path

from stressgpu.machine.cudnn_copies import import_folders, matches, prefixes
from stressgpu.machine.errors import UnavailableError
from stressgpu.model.machine import CudnnCopy

_INCLUDES = ("include", "include/*-linux-gnu", "targets/*/include")
_LIBRARIES = ("lib", "lib64", "lib/*-linux-gnu", "targets/*/lib")
_WHEELS = ("cudnn", "cuda_runtime", "cuda_nvcc", "cu1[0-9]")
_TOOLKITS = ("usr/local/cuda", "usr/local/cuda-*", "opt/cuda", "usr/local", "usr")
_CRT = "crt/host_defines.h"


def compiler() -> list[str]:
    """Returns the compiler's command: $CXX if it is set, or else the first compiler that is installed."""
    chosen = shlex.split(os.environ.get("CXX", ""))
    for command in [chosen] if chosen else [["g++"], ["c++"], ["clang++"]]:
        if shutil.which(command[0]):
            return command
    raise UnavailableError(
        f"the compiler in CXX, {chosen[0]}, was not found" if chosen else "g++ is not installed"
    )


def roots(copy: CudnnCopy, system: Path = Path("/")) -> list[Path]:
    """Returns the folders that may have an include and a lib folder, nearest to the cuDNN copy first."""
    near = list(Path(copy.library).parents)[1:3]
    wheels = [*near[1:], *(folder / "nvidia" for folder in import_folders())]
    beside, *elsewhere = [matches(folder, *_WHEELS) for folder in wheels] or [[]]
    toolkits = [Path(home) for name in ("CUDA_HOME", "CUDA_PATH") if (home := os.environ.get(name))]
    found = [*near, *beside, *toolkits, *(wheel for some in elsewhere for wheel in some), *prefixes()]
    return list(dict.fromkeys([*found, *matches(system, *_TOOLKITS)]))


def options(copy: CudnnCopy, cuda_major: int, pinned: bool, places: list[Path]) -> list[str]:
    """Returns the compiler's options that follow the source file.

    With `pinned`, the copy's own sub-libraries are linked too, with an RPATH. Unlike a RUNPATH, it has
    priority over LD_LIBRARY_PATH, so no other copy is loaded. Otherwise the loader chooses, as it does for
    the user's program.
    """
    runtime_root, runtime_headers, runtime = _runtime(cuda_major, places)
    cudnn_headers = (
        f for f in _folders(places, "cudnn.h") if _defined(f, "cudnn_version.h", "CUDNN_MAJOR") == 9
    )
    if (cudnn := next(cudnn_headers, None)) is None:
        raise UnavailableError(f"no cuDNN 9 headers were found (pip install nvidia-cudnn-cu{cuda_major})")
    if (crt := next(_folders([runtime_root, *places], _CRT), None)) is None:
        wheel = "nvidia-cuda-nvcc-cu12" if cuda_major == 12 else "nvidia-cuda-crt"
        raise UnavailableError(f"CUDA's {_CRT} was not found (pip install {wheel})")
    library = Path(copy.library)
    parts = [*map(Path, copy.cublas), *matches(library.parent, "libcudnn_*.so.9")] if pinned else []
    linked = [library, *parts, runtime]
    return [
        # A toolkit's folder may hold an older cuDNN's headers too, and cuDNN's folder another toolkit's.
        *("-include", str(cudnn / "cudnn.h")),
        *(f"-I{folder}" for folder in dict.fromkeys([runtime_headers, cudnn, crt])),
        "-Wl,--no-as-needed,--disable-new-dtags,--allow-shlib-undefined",
        *map(str, linked),
        *(
            word
            for file in dict.fromkeys(f.parent for f in linked)
            for word in ("-Xlinker", f"-rpath={file}")
        ),
    ]


def _runtime(major: int, places: list[Path]) -> tuple[Path, Path, Path]:
    """Returns the CUDA runtime's root, headers and library. All three must have the same major version."""
    for root in places:
        libraries = matches(root, *(f"{folder}/libcudart.so.{major}" for folder in _LIBRARIES))
        for folder in _folders([root], "cuda_runtime_api.h") if libraries else ():
            if _defined(folder, "cuda_runtime_api.h", "CUDART_VERSION") // 1000 == major:
                return root, folder, libraries[0]
    wheel = "nvidia-cuda-runtime-cu12" if major == 12 else "nvidia-cuda-runtime"
    raise UnavailableError(f"this cuDNN needs the CUDA {major} runtime and its headers (pip install {wheel})")


def _folders(places: list[Path], header: str) -> Iterator[Path]:
    for root in places:
        yield from (folder for folder in matches(root, *_INCLUDES) if os.access(folder / header, os.R_OK))


def _defined(folder: Path, header: str, macro: str) -> int:
    """Returns the number that a header defines for a macro, or 0 if it defines none."""
    try:
        text = (folder / header).read_text(errors="replace")
    except OSError:
        return 0
    found = re.search(rf"#\s*define\s+{macro}\s+(\d+)", text)
    return int(found[1]) if found else 0
