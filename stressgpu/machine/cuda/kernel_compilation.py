"""Compiles stressgpu's own kernels for this GPU when they are first needed."""

import contextlib
import functools
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import cupy
from cupy.cuda import nvrtc

from stressgpu.machine.cuda import kernel_sources
from stressgpu.machine.cuda.error_translation import CUDA_ERRORS
from stressgpu.machine.errors import UnavailableError

_NO_BINARY = 209
_COMPILING = ThreadPoolExecutor(3)
_compilers: dict[str, Future[None]] = {}


@functools.cache
def _module(file: str) -> Any:
    return cupy.RawModule(code=kernel_sources.source(file), options=kernel_sources.OPTIONS)


def compile_ahead() -> None:
    """Starts compiling the kernels in background threads. Errors appear later, when a kernel is needed."""

    def compile_quietly(file: str) -> None:
        with contextlib.suppress(Exception):
            _module(file).compile()

    for file in map(kernel_sources.FILE_OF_KERNEL.__getitem__, ("fill", "contract", "sweep")):
        if file not in _compilers:
            _compilers[file] = _COMPILING.submit(compile_quietly, file)


@functools.cache
def kernel(name: str) -> Any:
    if ahead := _compilers.get(file := kernel_sources.FILE_OF_KERNEL[name]):
        ahead.result()
    try:
        return _module(file).get_function(name)
    except CUDA_ERRORS as error:
        # If NVRTC does not know this GPU, CuPy compiles for the newest GPU that it knows.
        if error.status == _NO_BINARY and int(cupy.cuda.Device().compute_capability) > max(
            nvrtc.getSupportedArchs()
        ):
            raise UnavailableError("this GPU needs a newer NVRTC than CuPy has found") from None
        raise
    except (cupy.cuda.compiler.CompileException, RuntimeError, OSError) as error:
        raise UnavailableError(f"CuPy cannot compile kernels here: {error}") from None
