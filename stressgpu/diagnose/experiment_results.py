"""The results of the experiments on one fault, and the significance test of whether a change removed it."""

import math
from dataclasses import dataclass, field

from stressgpu.model.events import ExperimentRan, InvestigationStarted
from stressgpu.model.experiments import PART_TESTS, SETUP_CHANGES, Change, Outcome
from stressgpu.model.report import Experiment

SIGNIFICANCE = 0.01
# Stricter, because a change of setup that passes gives a software verdict without any other evidence.
_SIGNIFICANCE_FOR_SETUP = 0.001
_UNCHANGED: tuple[Change, ...] = ("again", "nothing")  # the search for the fault, and the baseline


def fisher_p_value(failures: int, tries: int, changed_tries: int) -> float:
    """Returns the probability that chance put every failure in the baseline (one-sided Fisher exact test).

    The baseline had `failures` in `tries`. The experiment had no failure in `changed_tries`.
    """
    return math.prod((tries - taken) / (tries + changed_tries - taken) for taken in range(failures))


def describe_experiment(event: ExperimentRan) -> str:
    """Returns the text that users see for an experiment, starting in lower case.

    The search and the baseline both run the unchanged work, and old journals describe them almost alike.
    Their text therefore comes from `change`, and not from the stored description.
    """
    if event.change == "nothing":
        return "baseline (nothing changed)"
    if event.change == "again":
        load = " with the other GPUs under load" if event.subject else ""
        return f"the same work{load}, repeated until its first failure"
    return event.description


@dataclass
class ExperimentResult:
    """The totals of all tries of one experiment."""

    first: ExperimentRan  # the experiment's first event, which says what was changed
    tries: int = 0
    failures: int = 0
    calls: int = 0
    checked_calls: int = 0
    places: list[str] = field(default_factory=list)  # the position of the wrong values in each failure
    problem: str | None = None  # why no more tries were possible
    baseline_failures_before: int = 0  # how often the baseline had failed before the first try

    @property
    def change(self) -> Change:
        return self.first.change


class InvestigationResults:
    """Adds up the experiments on one fault, and decides the outcome of each."""

    def __init__(self, started: InvestigationStarted) -> None:
        self.number, self.fault = started.inquiry, started.fault
        self._comparisons = max(1, started.controls)  # for the Bonferroni correction
        self.arms: dict[tuple[Change, str], ExperimentResult] = {}  # by change and subject

    def add(self, event: ExperimentRan) -> None:
        result = self.arms.setdefault((event.change, event.subject), ExperimentResult(event))
        if not result.tries:
            result.baseline_failures_before = sum(baseline.failures for baseline in self.changing("nothing"))
        result.tries += event.tries
        result.failures += event.failures
        result.calls += event.calls
        result.checked_calls += event.checked_calls
        result.places += event.places
        result.problem = event.problem or result.problem

    def changing(self, *changes: Change) -> list[ExperimentResult]:
        """Returns the experiments that made one of these changes."""
        return [result for result in self.arms.values() if result.change in changes]

    def having(self, outcome: Outcome, *changes: Change) -> list[ExperimentResult]:
        """Returns the experiments that made one of these changes and had this outcome."""
        return [result for result in self.changing(*changes) if self.outcome(result) == outcome]

    @property
    def unchanged(self) -> list[ExperimentResult]:
        """The experiments that ran the unchanged work: the search for the fault, and the baseline."""
        return self.changing(*_UNCHANGED)

    @property
    def came_back(self) -> bool:
        """Whether the unchanged work failed again during triage."""
        return any(result.failures for result in self.unchanged)

    @property
    def sometimes_passed(self) -> bool:
        """Whether the unchanged work passed in at least one try."""
        return any(result.failures < result.tries for result in self.unchanged)

    def p_value(self, result: ExperimentResult) -> float | None:
        """Compares an experiment that never failed with the baseline. Returns None for any other experiment.

        It counts by tries and by calls, and returns the larger p-value, so that an experiment cannot pass
        only because it did less work.
        """
        baseline = self.arms.get(("nothing", ""))
        is_compared = result.change not in (*_UNCHANGED, *PART_TESTS)
        if baseline is None or result.failures or not result.tries or not is_compared:
            return None
        if baseline.failures == result.baseline_failures_before:
            return 1.0  # the fault may have stopped before this experiment started
        by_tries = fisher_p_value(baseline.failures, baseline.tries, result.tries)
        by_calls = fisher_p_value(baseline.failures, baseline.calls, result.calls)
        # Work without cuDNN has calls of another size, so it gets equal time instead of equal calls.
        return by_tries if result.change == "no-cudnn" else max(by_tries, by_calls)

    def outcome(self, result: ExperimentResult) -> Outcome:
        """Returns the outcome. A change passes only if it differs significantly from the baseline."""
        if result.failures:
            return "fails"
        if result.change in PART_TESTS and result.tries:
            return "passes"
        level = _SIGNIFICANCE_FOR_SETUP if result.change in SETUP_CHANGES else SIGNIFICANCE
        if (p := self.p_value(result)) is not None and p < level / self._comparisons:
            return "passes"
        return "not-run" if result.problem else "undecided"

    def sentence(self, result: ExperimentResult) -> str:
        """Returns one sentence of evidence: the experiment and its result."""
        description = describe_experiment(result.first)
        return f"{description[:1].upper()}{description[1:]}: {self._describe_result(result)}."

    def _describe_result(self, result: ExperimentResult) -> str:
        outcome = self.outcome(result)
        if outcome == "not-run" or not result.tries:
            return f"not run, because {result.problem or 'there was not enough time'}"
        if result.change in PART_TESTS:
            return (
                "found a fault" if result.failures else f"no fault in {result.checked_calls:,} checked calls"
            )
        count = f"failed in {result.failures:,} of {result.tries:,} {'try' if result.tries == 1 else 'tries'}"
        if (p := self.p_value(result)) is None:
            return count
        if outcome == "passes":
            return f"{count}, so this change avoids the fault (p = {p:.2g})"
        return f"{count}, which could be chance"

    def experiments(self) -> list[Experiment]:
        """Returns the report's entry for each experiment."""
        return [
            Experiment(
                inquiry=self.number,
                change=result.change,
                description=describe_experiment(result.first),
                gpu=result.first.gpu,
                outcome=self.outcome(result),
                failures=result.failures,
                tries=result.tries,
                calls=result.calls,
                p=self.p_value(result),
                problem=result.problem,
            )
            for result in self.arms.values()
        ]
