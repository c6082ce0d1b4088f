"""Runs bench's trials within the test's own process."""

from stressgpu.model.events import TimingSamples
from stressgpu.run.case_executor import Executor
from stressgpu.run.worker_messages import Work
from stressgpu.workloads import bench
from tests.support.devices import Tape


def trial_named(name):
    return next(trial for trial in bench.one_process() if name in dict(trial.timing.names).values())


def execute(machine, trials, haste=0.0):
    """Gives the tape, and its timings by name."""
    tape, gpu = Tape(), machine.inventory().gpus[0]
    executor = Executor(machine, tape)
    for trial in trials:
        executor.run(Work(gpu, bench.for_pass(trial, 1, 1, haste)), lambda: None)
    executor.close()
    return tape, {event.name: event for event in tape.events if isinstance(event, TimingSamples)}
