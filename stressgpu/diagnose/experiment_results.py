"""One fault's experiments, added up, and the test of whether a change made it go away."""

import math
from dataclasses import dataclass, field

from stressgpu.model.events import ExperimentRan, InvestigationStarted
from stressgpu.model.experiments import PART_TESTS, SETUP_CHANGES, Change, Outcome
from stressgpu.model.report import Experiment

SIGNIFICANCE = 0.01
# A change of set-up that passes blames the software by itself, with no second line of evidence.
_SIGNIFICANCE_FOR_SETUP = 0.001


def chance_of_no_failure(failures: int, tries: int, control_tries: int) -> float:
    """Fisher's exact test, one-sided: the chance that every failure fell to the baseline by luck."""
    return math.prod((tries - taken) / (tries + control_tries - taken) for taken in range(failures))


@dataclass
class ExperimentResult:
    """Every try with one thing changed."""

    first: ExperimentRan
    tries: int = 0
    failures: int = 0
    calls: int = 0
    checked_calls: int = 0
    places: list[str] = field(default_factory=list)
    problem: str | None = None
    baseline_failures_before: int = 0  # its first try

    @property
    def change(self) -> Change:
        return self.first.change


class InvestigationResults:
    def __init__(self, opened: InvestigationStarted) -> None:
        self.number, self.fault, self._controls = opened.inquiry, opened.fault, max(1, opened.controls)
        self.arms: dict[tuple[Change, str], ExperimentResult] = {}

    def add(self, tried: ExperimentRan) -> None:
        arm = self.arms.setdefault((tried.change, tried.subject), ExperimentResult(tried))
        if not arm.tries:
            arm.baseline_failures_before = sum(baseline.failures for baseline in self.changing("nothing"))
        arm.tries += tried.tries
        arm.failures += tried.failures
        arm.calls += tried.calls
        arm.checked_calls += tried.checked_calls
        arm.places += tried.places
        arm.problem = tried.problem or arm.problem

    def changing(self, *changes: Change) -> list[ExperimentResult]:
        return [arm for arm in self.arms.values() if arm.change in changes]

    def having(self, outcome: Outcome, *changes: Change) -> list[ExperimentResult]:
        return [arm for arm in self.changing(*changes) if self.outcome(arm) == outcome]

    @property
    def unchanged(self) -> list[ExperimentResult]:
        return self.changing("again", "nothing")

    @property
    def came_back(self) -> bool:
        return any(arm.failures for arm in self.unchanged)

    @property
    def sometimes_passed(self) -> bool:
        return any(arm.failures < arm.tries for arm in self.unchanged)

    def p(self, arm: ExperimentResult) -> float | None:
        """By tries and by calls, whichever is the weaker: a change must not pass just for doing less."""
        baseline = self.arms.get(("nothing", ""))
        if (
            baseline is None
            or arm.failures
            or not arm.tries
            or arm.change in ("again", "nothing", *PART_TESTS)
        ):
            return None
        if baseline.failures == arm.baseline_failures_before:
            return 1.0  # the fault may have gone before this change was ever tried
        by_tries = chance_of_no_failure(baseline.failures, baseline.tries, arm.tries)
        by_calls = chance_of_no_failure(baseline.failures, baseline.calls, arm.calls)
        # Other work has calls of another size, so it is given equal time instead.
        return by_tries if arm.change == "no-cudnn" else max(by_tries, by_calls)

    def outcome(self, arm: ExperimentResult) -> Outcome:
        if arm.failures:
            return "fails"
        if arm.change in PART_TESTS and arm.tries:
            return "passes"
        level = _SIGNIFICANCE_FOR_SETUP if arm.change in SETUP_CHANGES else SIGNIFICANCE
        if (p := self.p(arm)) is not None and p < level / self._controls:
            return "passes"
        return "not-run" if arm.problem else "undecided"

    def sentence(self, arm: ExperimentResult) -> str:
        start, outcome = arm.first.description[:1].upper() + arm.first.description[1:], self.outcome(arm)
        if outcome == "not-run" or not arm.tries:
            return f"{start}: not run, since {arm.problem or 'there was no time'}."
        if arm.change in PART_TESTS:
            seen = "a fault" if arm.failures else f"no fault in {arm.checked_calls:,} checked calls"
            return f"{start}: {seen}."
        p = self.p(arm)
        weight = "" if p is None else f" (p = {p:.2g})" if outcome == "passes" else ", which could be luck"
        return f"{start}: {arm.failures} of {arm.tries} tries failed{weight}."

    def experiments(self) -> list[Experiment]:
        return [
            Experiment(
                inquiry=self.number,
                change=arm.change,
                description=arm.first.description,
                gpu=arm.first.gpu,
                outcome=self.outcome(arm),
                failures=arm.failures,
                tries=arm.tries,
                calls=arm.calls,
                p=self.p(arm),
                problem=arm.problem,
            )
            for arm in self.arms.values()
        ]
