"""Graph engines that use FFT or Winograd although cuDNN's numerical notes do not say so.

They are told by their kernels' names, and never by their results, so no wrong answer can excuse itself.
"""

import re
from collections.abc import Callable
from typing import Any

from stressgpu.machine.cuda.error_translation import CUDA_ERRORS
from stressgpu.machine.errors import CallFailedError
from stressgpu.machine.protocols import ExecutionPlan
from stressgpu.model.cases import ConvCase

# A bare "fft" could be part of a mangled name: float, float, unsigned short.
_KERNELS = re.compile(r"[Ww]inograd|fft[123]d|_fft")
_WITH_DETAILS = 1  # cudaGraphDebugDotFlagsVerbose
_unmasked: set[tuple[str, int]] = set()


def is_unmasked(case: ConvCase, index: int) -> bool:
    return case.api == "graph" and (case.op, index) in _unmasked


def describe_kernels(stream: Any, launch: Callable[[], None]) -> str:
    """A stream capture records the kernels of a launch, and runs none."""
    stream.begin_capture()
    try:
        launch()
    finally:
        graph = stream.end_capture()
    return str(graph.debug_dot_str(_WITH_DETAILS))


def unmask(plan: ExecutionPlan, stream: Any, launch: Callable[[], None]) -> bool:
    case = plan.case
    if not isinstance(case, ConvCase) or case.api != "graph" or not case.engine or plan.numerics.transforms:
        return False
    try:
        found = _KERNELS.search(describe_kernels(stream, launch)) is not None
    except (CallFailedError, OSError, RuntimeError, *CUDA_ERRORS):
        return False
    if found:
        _unmasked.add((case.op, case.engine.index))
    return found
