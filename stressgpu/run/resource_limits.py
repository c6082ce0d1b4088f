"""Recognises errors that come from this process's limits or folders, and are no fault of the GPU or driver.

It imports only the standard library, because it is used before NumPy is loaded.
"""

import contextlib
import os
import re
import resource
from collections.abc import Iterator

from stressgpu.model.errors import LimitError

_MIB = 2**20
_MIN_BYTES, _MIN_BYTES_FOR_CUDA = 256 * _MIB, 4096 * _MIB
_MIN_OPEN_FILES, _MIN_OPEN_FILES_FOR_WORKERS = 16, 128
_MEMORY_LIMITS = {"ulimit -v": resource.RLIMIT_AS, "ulimit -d": resource.RLIMIT_DATA}
RAISE_MEMORY_LIMIT = (
    "Remove the limit in the shell or the job scheduler, and run again. CUDA reserves much more address "
    "space than it uses."
)
_RAISE_FILE_LIMIT = "Raise the limit on open files, for example with `ulimit -n 4096`, and run again."
_SET_TMPDIR = (
    "Set TMPDIR to a writable folder with free space. With `docker --read-only`, add `--tmpfs /tmp`."
)
# How Python, the loader, C++, OpenBLAS and cuDNN say that they got no host memory.
_NO_MEMORY = re.compile(
    r"MemoryError(?<!OutOfMemoryError)|Cannot allocate memory(?! in static TLS)|can't start new thread"
    r"|failed to map segment|cannot map zero-fill pages|bad_alloc|Memory allocation still failed"
    r"|HOST_ALLOCATION_FAILED|\"init_error\":\"CUDA_ERROR_OUT_OF_MEMORY"
)
_NEXT_STEPS = {
    "No usable temporary directory": _SET_TMPDIR,
    "No space left on device": _SET_TMPDIR,
    "Disk quota exceeded": _SET_TMPDIR,
    "Read-only file system": _SET_TMPDIR,
    "File too large": "Raise the limit on a file's size (`ulimit -f`), and run again.",
    "Too many open files": _RAISE_FILE_LIMIT,
    "Cannot allocate memory": "Stop other programs that use much memory, and run again.",
    "Resource temporarily unavailable": "Raise the limit on processes (`ulimit -u`), and run again.",
    "can't start new thread": "Raise the limit on processes (`ulimit -u`), and run again.",
}


def _memory_limits() -> list[tuple[int, str]]:
    limits = ((resource.getrlimit(kind)[0], name) for name, kind in _MEMORY_LIMITS.items())
    return [(size, name) for size, name in limits if size != resource.RLIM_INFINITY]


def memory_limit() -> str | None:
    """Describes the lowest limit on each process's memory, or returns None if there is none."""
    size, name = min(_memory_limits(), default=(0, None))
    return name and f"`{name}` limits each process to {size // _MIB:,} MiB"


def _require(open_files: int, memory_bytes: int) -> None:
    if (allowed := resource.getrlimit(resource.RLIMIT_NOFILE)[0]) < open_files:
        message = f"`ulimit -n` allows only {allowed} open files, and at least {open_files} are needed."
        raise LimitError(message, _RAISE_FILE_LIMIT)
    if any(size < memory_bytes for size, _ in _memory_limits()):
        message = f"{memory_limit()}, and at least {memory_bytes // _MIB:,} MiB are needed."
        raise LimitError(message, RAISE_MEMORY_LIMIT)


def require_for_any_command() -> None:
    """Raises LimitError if the limits are too low to load stressgpu's own libraries."""
    _require(_MIN_OPEN_FILES, _MIN_BYTES)


def require_for_workers(loads_cuda: bool) -> None:
    """Raises LimitError if the limits are certainly too low for a run."""
    _require(_MIN_OPEN_FILES_FOR_WORKERS, _MIN_BYTES_FOR_CUDA if loads_cuda else _MIN_BYTES)


def memory_error_in(text: str) -> LimitError | None:
    """Returns the error to raise if there is a limit on memory, and the text shows that memory ran out."""
    if (limit := memory_limit()) and _NO_MEMORY.search(text):
        return LimitError(f"A process could not get enough memory, because {limit}.", RAISE_MEMORY_LIMIT)
    return None


def error_in(text: str) -> LimitError | None:
    """Returns the error to raise in place of an unexpected exception, if its text shows a limit."""
    if error := memory_error_in(text):
        return error
    last_line = text.strip().rpartition("\n")[2]
    if "FileNotFoundError" in last_line and not _has_working_folder():
        return LimitError("The working folder has been deleted.", "Change to another folder, and run again.")
    for reason, step in _NEXT_STEPS.items():
        if reason in last_line:
            detail = re.sub(r"^[\w.]+: (\[Errno \d+\] )?", "", last_line)
            return LimitError(f"The operating system reported an error: {detail}.", step)
    return None


def error_for(exception: BaseException) -> LimitError | None:
    """Returns the LimitError that an exception is, or stands for. None if it has another cause."""
    if isinstance(exception, LimitError):
        return exception
    kind = MemoryError if isinstance(exception, MemoryError) else type(exception)
    is_from_system = isinstance(exception, OSError | MemoryError | RuntimeError | ImportError)
    return error_in(f"{kind.__name__}: {exception}") if is_from_system else None


@contextlib.contextmanager
def as_usage_errors() -> Iterator[None]:
    """Replaces an exception that a limit has caused with a LimitError."""
    try:
        yield
    except Exception as exception:
        if error := error_for(exception):
            raise error from None
        raise


def _has_working_folder() -> bool:
    with contextlib.suppress(FileNotFoundError):
        return bool(os.getcwd())  # noqa: PTH109 (pathlib is slow to import)
    return False
