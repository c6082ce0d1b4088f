"""The RNN operation. It joins the parts in this folder behind the common interface."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np
from msgspec.structs import replace

from stressgpu.machine.protocols import Device, ExecutionPlan, Numerics
from stressgpu.machine.simulation_spec import Simulation
from stressgpu.model.cases import RnnCase
from stressgpu.model.machine import Gpu
from stressgpu.model.repro import Reproducer
from stressgpu.ops.library_operation import OUTPUT_COPIES, LibraryOperation
from stressgpu.ops.logged_call import LoggedCall
from stressgpu.ops.operation import TextMention
from stressgpu.ops.rnn import from_log, reference, template_values, validation
from stressgpu.ops.rnn.oracle import RnnOracle
from stressgpu.ops.size_reduction import Size, half
from stressgpu.reference.bit_patterns import Array
from stressgpu.verify.oracle import Oracle

if TYPE_CHECKING:
    from stressgpu.machine.cuda.library_handles import LibraryHandles

MAX_FLOPS = 4 * 10**12  # because the CPU computes the whole answer
_SLOW_CPU_FLOPS_PER_SECOND = 2 * 10**9
# Frameworks create a dropout descriptor only for an RNN.
_WORDS = r"(?<![a-z])(?:lstm|gru|rnn)s?(?![a-z])|cudnn(?:rnn|lstm|gru)|dropoutdescriptor"


class Rnn(LibraryOperation[RnnCase]):
    name, case_type, plural = "rnn", RnnCase, "RNNs"
    compute_calls = from_log.COMPUTE_CALLS
    mentions = (TextMention("RNN", _WORDS, "lstm-dropout", recipe_if_intermittent="awd-lstm"),)

    @classmethod
    def from_log(cls, call: LoggedCall) -> RnnCase:
        return from_log.read_case(call)

    def problems(self) -> Iterator[str]:
        return validation.problems(self.case)

    @property
    def operand_bytes(self) -> int:
        inputs, outputs = self.case.operands(self.case.weights)
        return sum(tensor.bytes for tensor in inputs + OUTPUT_COPIES * outputs)

    def why_too_large_to_check(self, gpu: Gpu) -> str | None:
        if (flops := self.case.flops) > MAX_FLOPS:
            return f"it takes {flops:.1e} operations, and the CPU can check an RNN of up to {MAX_FLOPS:.0e}"
        return None

    @property
    def reference_seconds(self) -> float:
        return min(self.case.flops, MAX_FLOPS) / _SLOW_CPU_FLOPS_PER_SECOND

    def halved(self) -> RnnCase | None:
        case = self.case
        if max(case.hidden_size, case.input_size) > 8:
            return replace(case, hidden_size=half(case.hidden_size, 8), input_size=half(case.input_size, 8))
        if len(case.lengths) > 2:
            return replace(case, lengths=case.lengths[::2])
        shorter = tuple(-(-length // 2) for length in case.lengths)
        return replace(case, lengths=shorter) if case.lengths[0] > 2 else None

    def shrinkable_sizes(self) -> Sequence[Size[RnnCase]]:
        case, lengths = self.case, self.case.lengths
        return [
            Size(len(lengths), 1, lambda size: replace(case, lengths=lengths[:size])),
            Size(
                lengths[0], 1, lambda size: replace(case, lengths=tuple(min(size, each) for each in lengths))
            ),
            Size(case.layers, 1, lambda size: replace(case, layers=size)),
            Size(case.hidden_size, 1, lambda size: replace(case, hidden_size=size)),
            Size(case.input_size, 1, lambda size: replace(case, input_size=size)),
        ]

    def oracle(self, device: Device, scratch_limit: int) -> Oracle:
        return RnnOracle(
            device, self.case, lambda case: device.prepare(Rnn(case), scratch_limit, lambda _: True)
        )

    def cuda_plan(
        self, handles: "LibraryHandles", scratch_limit: int, accept: Callable[[Numerics], bool]
    ) -> ExecutionPlan:
        from stressgpu.ops.rnn import cuda

        return cuda.prepare(handles.cudnn(), self.case)

    def simulation(self) -> Simulation:
        case, layout = self.case, reference.packed_layout(self.case)

        def compute(inputs: Mapping[str, Array], seed: int) -> Mapping[str, Array]:
            draws = np.random.default_rng(seed).random((case.layers, *inputs["dy"].shape))
            return reference.training_step(case, layout, inputs, (draws >= case.dropout) / (1 - case.dropout))

        return Simulation(
            case=case,
            calls=("cudnnRNNForward", "cudnnRNNBackwardData_v8", "cudnnRNNBackwardWeights_v8"),
            compute=compute,
            tensor_cores=case.dtype not in ("fp32", "fp64"),
            details=layout,
        )

    def template_values(self, reproducer: Reproducer) -> dict[str, object]:
        return template_values.for_reproducer(reproducer, self.case)
