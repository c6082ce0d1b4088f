"""Prepares an RNN on a real GPU. Only a worker imports this module."""

from stressgpu import _core
from stressgpu.machine.cuda.cudnn_plan import CudnnPlan, rebuild_mode
from stressgpu.model.cases import RnnCase
from stressgpu.ops.rnn.reference import WeightLayout


def prepare(handle: _core.Handle, case: RnnCase) -> CudnnPlan:
    """Returns a plan whose `details` is the layout that cuDNN chose for the weights."""
    sizes = (case.input_size, case.hidden_size, case.layers)
    spec = _core.RnnSpec(
        case.dtype, case.cell == "lstm", *sizes, case.bidirectional, case.dropout, case.lengths
    )
    elements, matrices, biases = _core.rnn_weight_layout(handle, spec)
    layout = WeightLayout(elements, tuple(matrices), tuple(biases))
    return CudnnPlan(_core.rnn_loop(handle, spec, rebuild_mode(case)), case, details=layout)
