"""One pass of `bench` on a real GPU, held to what must be true of any."""

from statistics import median

import pytest

from stressgpu.machine.cudnn_copies import installed_copies
from stressgpu.model.events import FaultSeen, Skipped
from stressgpu.model.machine import RealSpec
from stressgpu.run.combined_call_rate import nanoseconds_per_call
from stressgpu.workloads import bench
from tests.support.bench_trials import execute

pytestmark = pytest.mark.gpu


def test_a_pass_checks_every_call_and_its_times_are_possible():
    from stressgpu.machine.cuda.machine import RealMachine

    trials = list(bench.one_process())
    tape, timed = execute(RealMachine(RealSpec(installed_copies()[0])), trials, haste=0.3)
    assert [event for event in tape.events if isinstance(event, FaultSeen)] == []
    assert tape.total("checked_calls") == tape.total("calls") > 0
    times = {
        name: median(event.nanoseconds or nanoseconds_per_call([event.batches]))
        for name, event in timed.items()
    }
    skips = [event for event in tape.events if isinstance(event, Skipped)]
    print(*(f"{name}: {time / 1000:.1f} us" for name, time in times.items()), *skips, sep="\n")

    missing = [name for trial in trials for _, name in trial.timing.names if name not in timed]
    assert len(missing) == len(skips) and all(name.startswith("resnet-3x3") for name in missing)
    assert all(100 < time < 60e9 for time in times.values())
    # Events that missed the kernels would show more than any GPU can do.
    assert all(event.flops / times[name] / 1000 < 10_000 for name, event in timed.items())
    # It has eight times the work, but would take the same time on the host.
    assert times["vgg-3x3 fwd fp16 graph"] > 3 * times["resnet-3x3 fwd fp16 graph"]
