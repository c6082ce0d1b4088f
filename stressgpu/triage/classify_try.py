"""Decides whether one try counts as a failure like the investigated fault, as a pass, or not at all."""

from msgspec.structs import replace

from stressgpu.diagnose.rules.installation import is_start_up
from stressgpu.machine.buffers import MAX_RECORDED
from stressgpu.model.events import ExperimentRan
from stressgpu.model.experiments import SETUP_CHANGES, Change
from stressgpu.model.faults import Fault
from stressgpu.run.trial_outcome import TrialOutcome
from stressgpu.triage.experiments import ExperimentPlan

# These experiments run software that is not under test, so their faults are not evidence against the machine.
_OTHER_SOFTWARE: tuple[Change, ...] = (*SETUP_CHANGES, "copy", "engine", "api")


def _location(fault: Fault) -> str | None:
    """Describes where the wrong values were.

    If there are very many, chance decides which are recorded, so their number is used instead of an offset.
    """
    wrong = fault.mismatch
    if wrong is None:
        return None
    return (
        f"{wrong.wrong} of {wrong.tensor}"
        if wrong.wrong > MAX_RECORDED
        else f"{wrong.tensor} at {wrong.offset}"
    )


def _is_similar(fault: Fault, original: Fault) -> bool:
    """Returns whether two faults are similar.

    Any later call can report a kernel's failure, so a fault with a CUDA error may have another status.
    """
    same_status = fault.status == original.status or fault.cuda_error is not None
    return fault.kind == original.kind and same_status and is_start_up(fault) == is_start_up(original)


class TryScorer:
    """Turns the outcome of each try of one investigation into events for the journal."""

    def __init__(self, investigation: int, fault: Fault) -> None:
        self._number, self._fault = investigation, fault

    def new_faults(self, experiment: ExperimentPlan, outcome: TrialOutcome) -> list[Fault]:
        """Returns the try's faults that must be recorded as separate faults."""
        return [] if experiment.change in _OTHER_SOFTWARE else list(filter(self._is_new, outcome.faults))

    def _is_new(self, fault: Fault) -> bool:
        """Returns False for a repeat of the investigated fault, which only its experiment counts."""
        wrong = fault.mismatch
        locates_faulty_part = wrong is not None and (wrong.buffer_fails_pattern_test or wrong.sm is not None)
        known = (self._fault.gpu, self._fault.kind, self._fault.in_cudnn or self._fault.algorithm)
        return (
            bool(locates_faulty_part) or (fault.gpu, fault.kind, fault.in_cudnn or fault.algorithm) != known
        )

    def score(self, experiment: ExperimentPlan, outcome: TrialOutcome) -> ExperimentRan:
        """Returns the event for one try. It has a `problem`, and no tries, if the try does not count."""
        faults, original = outcome.faults, self._fault
        if experiment.change == "no-cudnn" and not is_start_up(original):
            faults = [fault for fault in faults if not is_start_up(fault)]
        elif experiment.change in (*_OTHER_SOFTWARE, "gpu"):
            faults = [fault for fault in faults if _is_similar(fault, original)]
        if outcome.faults and not faults:
            return self.empty_event(
                experiment,
                problem=f"it failed with a different error: {outcome.faults[0].detail.rstrip('.')}",
            )
        if not (faults or outcome.checked_calls):
            return self.empty_event(experiment, problem=outcome.skip_reason)
        return replace(
            self.empty_event(experiment),
            tries=1,
            failures=int(bool(faults)),
            calls=max(1, outcome.calls),
            checked_calls=outcome.checked_calls,
            places=tuple(filter(None, map(_location, faults[:1]))),
        )

    def empty_event(self, experiment: ExperimentPlan, problem: str | None = None) -> ExperimentRan:
        """Returns an event that names the experiment, and counts no tries."""
        return ExperimentRan(
            inquiry=self._number,
            change=experiment.change,
            description=experiment.description,
            gpu=experiment.gpu.uuid if experiment.gpu else None,
            subject=experiment.subject,
            setup=experiment.trial.conditions.setup if experiment.change in SETUP_CHANGES else None,
            problem=problem,
        )
