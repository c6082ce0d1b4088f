"""Decides what one try counts as: a failure like the one under inquiry, a pass, or neither."""

from msgspec.structs import replace

from stressgpu.diagnose.rules.installation import is_start_up
from stressgpu.machine.buffers import MOST_RECORDED
from stressgpu.model.events import ExperimentRan
from stressgpu.model.experiments import SETUP_CHANGES, Change
from stressgpu.model.faults import Fault
from stressgpu.run.trial_runner import Attempt
from stressgpu.triage.experiments import ExperimentPlan

# These run software that is not under test, so their faults are no evidence against the machine.
_OTHER_SOFTWARE: tuple[Change, ...] = (*SETUP_CHANGES, "copy", "engine", "api")


def _place(fault: Fault) -> str | None:
    """Which of very many wrong values gets recorded is chance, so their number stands for their place."""
    wrong = fault.mismatch
    if wrong is None:
        return None
    return (
        f"{wrong.wrong} of {wrong.tensor}"
        if wrong.wrong > MOST_RECORDED
        else f"{wrong.tensor} at {wrong.offset}"
    )


def _is_alike(fault: Fault, ours: Fault) -> bool:
    """A kernel's failure surfaces in any later call, so over a CUDA error the status may differ."""
    same_status = fault.status == ours.status or fault.cuda_error is not None
    return fault.kind == ours.kind and same_status and is_start_up(fault) == is_start_up(ours)


class Score:
    def __init__(self, investigation: int, fault: Fault) -> None:
        self._number, self._fault = investigation, fault

    def news(self, experiment: ExperimentPlan, attempt: Attempt) -> list[Fault]:
        """The faults to journal in their own right."""
        return [] if experiment.change in _OTHER_SOFTWARE else list(filter(self._is_news, attempt.faults))

    def _is_news(self, fault: Fault) -> bool:
        """A return of the fault under inquiry is counted in its experiment, and not again as a fault."""
        wrong = fault.mismatch
        names_a_part = wrong is not None and (wrong.buffer_fails_pattern_test or wrong.sm is not None)
        known = (self._fault.gpu, self._fault.kind, self._fault.in_cudnn or self._fault.algorithm)
        return bool(names_a_part) or (fault.gpu, fault.kind, fault.in_cudnn or fault.algorithm) != known

    def tried(self, experiment: ExperimentPlan, attempt: Attempt) -> ExperimentRan:
        faults, ours = attempt.faults, self._fault
        if experiment.change == "no-cudnn" and not is_start_up(ours):
            faults = [fault for fault in faults if not is_start_up(fault)]
        elif experiment.change in (*_OTHER_SOFTWARE, "gpu"):
            faults = [fault for fault in faults if _is_alike(fault, ours)]
        if attempt.faults and not faults:
            return self.event(
                experiment, problem=f"it failed in another way: {attempt.faults[0].detail.rstrip('.')}"
            )
        if not (faults or attempt.checked_calls):
            return self.event(experiment, problem=attempt.skip_reason)
        return replace(
            self.event(experiment),
            tries=1,
            failures=int(bool(faults)),
            calls=max(1, attempt.calls),
            checked_calls=attempt.checked_calls,
            places=tuple(filter(None, map(_place, faults[:1]))),
        )

    def event(self, experiment: ExperimentPlan, problem: str | None = None) -> ExperimentRan:
        return ExperimentRan(
            inquiry=self._number,
            change=experiment.change,
            description=experiment.description,
            gpu=experiment.gpu.uuid if experiment.gpu else None,
            subject=experiment.subject,
            setup=experiment.trial.conditions.setup if experiment.change in SETUP_CHANGES else None,
            problem=problem,
        )
