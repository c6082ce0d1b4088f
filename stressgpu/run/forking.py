"""Ties a process's life to its parent's, and continues a worker in a forked child."""

import ctypes
import os
import signal

_PR_SET_PDEATHSIG = 1


def die_with(parent: int) -> bool:
    """Asks the kernel to kill this process when its parent ends. Returns False if it has already ended."""
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    return os.getppid() == parent


def continue_in_a_child() -> None:
    """Forks, and returns only in the child. The parent waits, then ends with the child's status or signal."""
    parent = os.getpid()
    if (child := os.fork()) == 0:
        if not die_with(parent):
            os._exit(0)
        return
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    if status < 0:
        os.kill(parent, -status)
    os._exit(abs(status))
