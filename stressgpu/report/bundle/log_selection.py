"""Finds the logs in a run folder, and selects the part of each log that may go into a bundle."""

import contextlib
import os
import re
from pathlib import Path

NVIDIA_SMI, KERNEL_LOG = "logs/nvidia-smi.txt", "logs/kernel.txt"

# The first line that `session.system_logs` and `triage.cudnn_log_capture` write. Other files are the user's.
HEADING = re.compile(r"Captured [\d,]+ s after the run's last event|# stressgpu ran ")
_MAX_HEADING_LENGTH = 1000

# A command line can contain line breaks, so a list of processes ends only at a known next heading.
_PROCESSES = re.compile(
    r"^([ \t]*(?:Accounted )?Processes)[ \t\r]*$.*?"
    r"(?=^    Capabilities\r?$|^GPU [0-9A-Fa-f]{4,8}:\S+\r?$|\Z)",
    re.MULTILINE | re.DOTALL,
)


def without_processes(query: str) -> str:
    """Removes the process lists from the output of `nvidia-smi -q`, because they show command lines."""
    return _PROCESSES.sub(r"\1 : left out by stressgpu\n", query)


def _is_captured(path: Path) -> bool:
    """Whether stressgpu wrote this file. A symbolic link is refused: it could point to a private file."""
    with contextlib.suppress(OSError):
        if path.is_file() and not (path.is_symlink() or path.parent.is_symlink()):
            with path.open(encoding="utf-8", errors="replace") as file:
                return bool(HEADING.match(file.readline(_MAX_HEADING_LENGTH)))
    return False


def named_like_logs(folder: Path) -> list[Path]:
    """Returns the files that have the name of a log, whoever wrote them."""
    paths = [folder / NVIDIA_SMI, folder / KERNEL_LOG, *sorted(folder.glob("logs/cudnn-*.log"))]
    return list(filter(os.path.lexists, paths))


def logs_in(folder: Path) -> dict[str, Path]:
    """Returns the logs that stressgpu captured, keyed by their path within the folder."""
    return {f"logs/{path.name}": path for path in named_like_logs(folder) if _is_captured(path)}


def excerpt(path: Path, max_bytes: int) -> tuple[str, int]:
    """Returns the log's start and end in whole lines, and the number of bytes removed between them.

    The end gets most of `max_bytes`, because the failing call is there.
    """
    with path.open("rb") as file:
        size = os.fstat(file.fileno()).st_size
        if size <= max_bytes:
            kept, cut = file.read(max_bytes), 0
        else:
            start = file.read(max_bytes // 4).rpartition(b"\n")[0]
            file.seek(size - 3 * max_bytes // 4)
            end = file.read(max_bytes).partition(b"\n")[2]
            cut = size - len(start) - len(end)
            kept = start + f"\n\n[stressgpu left out {cut:,} bytes here]\n\n".encode() + end
    text = kept.decode(errors="replace")
    if NVIDIA_SMI.endswith(path.name):
        # Drop the end too, because it could start inside a list of processes.
        return without_processes(text.partition("\n[stressgpu left out")[0]), cut
    return text, cut
