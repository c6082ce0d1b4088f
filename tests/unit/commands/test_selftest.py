"""The positions at which `selftest` injects faults exist in the case that really runs."""

import math

from stressgpu.commands.selftest import ELEMENTS
from stressgpu.model.trials import Trial
from stressgpu.ops.registry import operation_for
from stressgpu.verify.gpu_limits import usable_bytes
from stressgpu.workloads.network_layers import first_convolution
from tests.support.devices import open_device


def test_every_position_is_inside_the_tensors_on_the_small_simulated_gpu():
    device, case = open_device("simulated"), first_convolution(0)
    trial = Trial(workload="conv", cases=(case,))
    fitted = operation_for(case).fit_to_trial(device.gpu, trial, usable_bytes(device)).case
    assert min(math.prod(fitted.input), math.prod(fitted.output)) >= ELEMENTS
