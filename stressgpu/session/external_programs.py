"""Runs one of the system's programs, any of which can block for ever on a lost GPU."""

import contextlib
import os
import signal
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

_MOST_OUTPUT_BYTES = 8 * 2**20
_PARTING_SECONDS = 0.5


def ask(command: Sequence[str], seconds: float, folder: Path | None = None) -> tuple[str, str | None]:
    """Gives the end of what it printed, and what went wrong, if anything did."""
    with tempfile.TemporaryFile() as output:
        try:
            process = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                cwd=folder,
                env=os.environ | {"LC_ALL": "C"},
                start_new_session=True,
            )
        except OSError as error:
            missing = isinstance(error, FileNotFoundError)
            return "", "is not installed" if missing else f"would not start: {error.strerror}"
        try:
            problem = f"exited with status {status}" if (status := process.wait(seconds)) else None
        except subprocess.TimeoutExpired:
            problem = f"gave no answer within {seconds:g} s"
        finally:
            if process.returncode is None:
                # One that is stuck in the driver is left to it.
                with contextlib.suppress(OSError, subprocess.TimeoutExpired):
                    os.killpg(process.pid, signal.SIGKILL)
                    process.wait(_PARTING_SECONDS)
        output.seek(max(0, os.fstat(output.fileno()).st_size - _MOST_OUTPUT_BYTES))
        return output.read(_MOST_OUTPUT_BYTES).decode(errors="replace"), problem
