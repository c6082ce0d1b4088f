"""Writes a simulated cuDNN API log."""

import os
from pathlib import Path

from stressgpu.model.cases import TensorCase


def log_call(call: str, case: TensorCase) -> None:
    destination = os.environ.get("CUDNN_LOGDEST_DBG", "stderr")
    if os.environ.get("CUDNN_LOGLEVEL_DBG") == "3" and destination not in ("stdout", "stderr"):
        with Path(destination.replace("%i", str(os.getpid()))).open("a") as log:
            log.write(f"SIMULATED: {call} called for {case.label}\n")
