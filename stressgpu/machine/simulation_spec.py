"""What an operation tells the simulator, so that the simulator can imitate cuDNN or cuBLAS."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from stressgpu.model.cases import Engine, TensorCase
from stressgpu.reference.bit_patterns import Array

# The only two engines of the simulated cuDNN.
PLAIN_ENGINE, TENSOR_CORE_ENGINE = Engine(0), Engine(1)


@dataclass(frozen=True, kw_only=True)
class Simulation:
    case: TensorCase  # with its engine chosen
    calls: tuple[str, ...]  # the library functions that one launch calls
    calls_per_batch: tuple[str, ...] = ()  # the functions that are called once before a batch of launches
    compute: Callable[[Mapping[str, Array], int], Mapping[str, Array]]  # from inputs and a seed to outputs
    tensor_cores: bool
    repeatable: bool = True
    details: object = None  # see `ExecutionPlan.details`
