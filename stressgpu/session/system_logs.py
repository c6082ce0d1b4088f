"""What the driver and the kernel have to say after a fault."""

import itertools
import os
import re
import shutil
import tempfile
import time
from pathlib import Path

from stressgpu.log_parsers.kernel_log import messages
from stressgpu.model.errors import UsageError
from stressgpu.report.bundle.logs import NVIDIA_SMI, without_processes
from stressgpu.session.external_programs import ask

SMI_SECONDS, _KERNEL_SECONDS, _BUG_REPORT_SECONDS = 15.0, 5.0, 600.0
_LINES_AT_EACH_END = 250
_BEFORE_THE_RUN_SECONDS, _AFTER_THE_RUN_SECONDS = 24 * 3600, 20 * 60
_TIME = re.compile(r"\d{4}-\d\d-\d\dT[\d:.,+-]+")
_BUG_REPORT = "nvidia-bug-report"


def _query() -> str:
    text, problem = ask(["nvidia-smi", "-q"], SMI_SECONDS)
    return without_processes(text) + (f"\nnvidia-smi {problem}.\n" if problem else "")


def _relevant(log: str) -> list[str]:
    """Each with its time, but without the host's name or any process's arguments."""
    lines = [
        f"{stamp[0]} {message.line}" if (stamp := _TIME.match(line)) else message.line
        for line in log.splitlines()
        for message in messages([line])
    ]
    if (more := len(lines) - 2 * _LINES_AT_EACH_END) > 0:
        lines[_LINES_AT_EACH_END:-_LINES_AT_EACH_END] = [f"[stressgpu left out {more:,} lines here]"]
    return lines


def _kernel_lines(began: float, ended: float, same_boot: bool) -> str:
    span = f"--since=@{began - _BEFORE_THE_RUN_SECONDS:.0f}", f"--until=@{ended + _AFTER_THE_RUN_SECONDS:.0f}"
    # Many systems show dmesg only to root, and only the system's journal outlives a reboot.
    commands = [["dmesg", "--time-format=iso"]] if same_boot else []
    commands.append(["journalctl", "--quiet", "--no-pager", "--output=short-iso", *span, "_TRANSPORT=kernel"])
    for command in commands:
        log, problem = ask(command, _KERNEL_SECONDS)
        if log.strip() and not problem:
            nothing = f"`{command[0]}` shows no GPU fault, machine check or PCIe error."
            return "\n".join(_relevant(log) or [nothing]) + "\n"
    return (
        "The kernel log could not be read. Try `sudo dmesg`, or after a reboot `sudo journalctl -k -b -1`.\n"
    )


def capture(folder: Path, began: float, ended: float, same_boot: bool, wanted: set[str]) -> None:
    """Only for a real run, on its own machine. Each file says when it was taken, and none is replaced."""
    reboot = "" if same_boot else ", and perhaps after a reboot"
    heading = f"Captured {max(0.0, time.time() - ended):,.0f} s after the run's last event{reboot}.\n\n"
    for name in sorted(wanted):
        if not os.path.lexists(path := folder / name):
            text = _query() if name == NVIDIA_SMI else _kernel_lines(began, ended, same_boot)
            path.parent.mkdir(exist_ok=True)
            path.write_text(heading + text, encoding="utf-8")


def collect_bug_report(folder: Path) -> Path:
    """It holds every process's command line and much else, so only its owner may read it."""
    with tempfile.TemporaryDirectory(prefix="stressgpu-", ignore_cleanup_errors=True) as scratch:
        text, problem = ask([f"{_BUG_REPORT}.sh"], _BUG_REPORT_SECONDS, Path(scratch))
        # One that hangs on a lost GPU has by then written the part that NVIDIA needs.
        made = max(Path(scratch).glob(f"{_BUG_REPORT}.log*"), default=None)
        if made is None:
            said = f", saying {text.strip().splitlines()[-1]!r}" if text.strip() else ""
            raise UsageError(f"{_BUG_REPORT}.sh {problem or 'wrote no file'}{said}")
        marks = (
            f"PRIVATE{'-partial' if problem else ''}{f'-{at}' if at > 1 else ''}" for at in itertools.count(1)
        )
        paths = (folder / made.name.replace(_BUG_REPORT, f"{_BUG_REPORT}.{mark}") for mark in marks)
        path = next(path for path in paths if not os.path.lexists(path))
        path.touch(0o600, exist_ok=False)
        return shutil.copyfile(made, path)
