"""Converts the exceptions of _core and CuPy into those of `stressgpu.machine.errors`."""

import functools
from collections.abc import Callable
from typing import ParamSpec, TypeVar

import cupy

from stressgpu import _core
from stressgpu.machine.errors import CallFailedError, OutOfMemoryError, UnavailableError

P = ParamSpec("P")
R = TypeVar("R")

CUDA_ERRORS = (cupy.cuda.runtime.CUDARuntimeError, cupy.cuda.driver.CUDADriverError)
_OUT_OF_MEMORY = 2
_TAKEN_BY_ANOTHER_PROCESS = 46


def name_of(cuda_error: Exception) -> str:
    """Returns the status name in a CuPy error, such as cudaErrorIllegalAddress."""
    return str(cuda_error).partition(":")[0]


def translated(call: str) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """Returns a decorator that converts exceptions. `call` names the CUDA call, since CuPy does not."""

    def decorate(function: Callable[P, R]) -> Callable[P, R]:
        @functools.wraps(function)
        def wrapper(*args: P.args, **kwargs: P.kwargs) -> R:
            try:
                return function(*args, **kwargs)
            except _core.StatusError as error:
                notes = tuple(getattr(error, "__notes__", ()))
                raise CallFailedError(
                    error.call, error.status, error.number, error.last_error, notes
                ) from None
            except _core.LoadError as error:
                raise UnavailableError(str(error)) from None
            except CUDA_ERRORS as error:
                if error.status == _OUT_OF_MEMORY:
                    raise OutOfMemoryError(f"{call} found too little free memory") from None
                if error.status == _TAKEN_BY_ANOTHER_PROCESS:
                    raise UnavailableError(
                        f"another process has exclusive use of the GPU, or its use is prohibited ({error})"
                    ) from None
                raise CallFailedError(call, name_of(error), error.status, str(error)) from None

        return wrapper

    return decorate
