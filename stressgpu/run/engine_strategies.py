"""The strategies that decide on which of cuDNN's engines a case runs. A trial's conditions select one."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import cast

from stressgpu.machine.errors import OwnLimitError, UnsupportedError, refusals_as_unsupported
from stressgpu.model.cases import Case, TensorCase
from stressgpu.model.events import WarningIssued
from stressgpu.model.trials import EngineStrategy
from stressgpu.run.error_recorder import ErrorRecorder
from stressgpu.verify.work_meter import WorkMeter


@dataclass(frozen=True)
class CaseRunner:
    """What a strategy needs from the worker."""

    errors: ErrorRecorder
    new_meter: Callable[[Case], WorkMeter]
    run: Callable[[Case, WorkMeter], None]
    on_other_engines: Callable[[TensorCase], list[TensorCase]]  # the case on each engine except its own
    trial_until: float


def _own_engine(runner: CaseRunner, case: Case) -> None:
    """Runs the case as it is."""
    if not runner.errors.context_lost:
        meter = runner.new_meter(case)
        with runner.errors.watching(meter):
            runner.run(case, meter)


def _variants(runner: CaseRunner, case: Case) -> list[TensorCase]:
    """Returns the case on each other engine. If listing them fails, records the error and returns none."""
    with runner.errors.watching(runner.new_meter(case)), refusals_as_unsupported():
        return runner.on_other_engines(cast(TensorCase, case))
    return []


def _every_engine(runner: CaseRunner, case: Case) -> None:
    """Runs the case on each engine in turn, until the trial's time ends."""
    for number, variant in enumerate(_variants(runner, case)):
        if number and time.monotonic() >= runner.trial_until:
            break
        _own_engine(runner, variant)


def _other_engine(runner: CaseRunner, case: Case) -> None:
    """Runs the case on the first other engine that is not skipped."""
    for variant in _variants(runner, case):
        skips = runner.errors.skips
        _own_engine(runner, variant)
        if runner.errors.skips == skips:
            break


def _nearest_engine(runner: CaseRunner, case: Case) -> None:
    """Runs the case, or a fallback if cuDNN refuses it. A fallback may not have the fault."""
    candidates, refusals = (case, *case.fallbacks), list[str]()
    for candidate in candidates:
        meter = runner.new_meter(candidate)
        meter.requested_case = case
        with runner.errors.watching(meter):
            try:
                runner.run(candidate, meter)
            except UnsupportedError as refusal:
                if isinstance(refusal, OwnLimitError) or candidate is candidates[-1]:
                    raise
                refusals.append(str(refusal))
                continue
            if candidate.chosen_engine != case.chosen_engine:
                message = f"{case.label} ran on an engine that cuDNN chose instead, because {refusals[0]}."
                step = "Use `--cudnn` to select the cuDNN that your program uses."
                meter.sink.emit(WarningIssued(gpu=meter.gpu, message=message, next_step=step))
        return


ENGINE_STRATEGIES: dict[EngineStrategy, Callable[[CaseRunner, Case], None]] = {
    "own": _own_engine,
    "every": _every_engine,
    "other": _other_engine,
    "nearest": _nearest_engine,
}
