"""Prepares dropout on a real GPU. Only a worker imports this module."""

from stressgpu import _core
from stressgpu.machine.cuda.cudnn_plan import CudnnPlan, rebuild_mode
from stressgpu.model.cases import DropoutCase


def prepare(handle: _core.Handle, case: DropoutCase) -> CudnnPlan:
    return CudnnPlan(
        _core.dropout_loop(handle, case.dtype, case.elements, case.rate, rebuild_mode(case)), case
    )
