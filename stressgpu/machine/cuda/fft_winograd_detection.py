"""Detects graph engines that use FFT or Winograd although cuDNN's numerical notes do not say so.

It looks only at the kernels' names, and never at the results, so a wrong result cannot hide itself this way.
"""

import re
from collections.abc import Callable
from typing import Any

from stressgpu.machine.cuda.error_translation import CUDA_ERRORS
from stressgpu.machine.errors import CallFailedError
from stressgpu.machine.protocols import ExecutionPlan
from stressgpu.model.cases import Algorithm

# A bare "fft" could be part of a mangled name: float, float, unsigned short.
_KERNELS = re.compile(r"[Ww]inograd|fft[123]d|_fft")
_WITH_DETAILS = 1  # cudaGraphDebugDotFlagsVerbose
_detected: set[Algorithm] = set()


def is_detected_transform(algorithm: Algorithm) -> bool:
    return algorithm in _detected


def describe_kernels(stream: Any, launch: Callable[[], None]) -> str:
    """Returns a text that names a launch's kernels. A stream capture records them, and runs none."""
    stream.begin_capture()
    try:
        launch()
    finally:
        graph = stream.end_capture()
    return str(graph.debug_dot_str(_WITH_DETAILS))


def detect_transform(plan: ExecutionPlan, stream: Any, launch: Callable[[], None]) -> bool:
    """Returns whether the plan's engine is an undeclared transform, and remembers the engine if it is."""
    algorithm = plan.case.algorithm
    if algorithm.api != "graph" or algorithm.engine is None or plan.numerics.transforms:
        return False
    try:
        found = _KERNELS.search(describe_kernels(stream, launch)) is not None
    except (CallFailedError, OSError, RuntimeError, *CUDA_ERRORS):
        return False
    if found:
        _detected.add(algorithm)
    return found
