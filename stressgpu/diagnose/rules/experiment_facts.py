"""The questions that the experiment rules ask about one investigation. The answers assign no cause."""

from collections.abc import Iterable

from stressgpu.diagnose.evidence import Evidence
from stressgpu.diagnose.experiment_results import ExperimentResult, InvestigationResults
from stressgpu.model.experiments import Change

_MIN_FAILURES_AT_ONE_POSITION = 4


class ExperimentFacts:
    """Answers questions about the experiments on one fault.

    Most methods return the matching experiments, so a rule can both test the list and quote it as evidence.
    """

    def __init__(self, investigation: InvestigationResults, evidence: Evidence) -> None:
        self._investigation, self._fault, self._evidence = investigation, investigation.fault, evidence

    def passed(self, *changes: Change) -> list[ExperimentResult]:
        """Returns the experiments in which the fault went away, with statistical significance."""
        return self._investigation.having("passes", *changes)

    def failed(self, *changes: Change) -> list[ExperimentResult]:
        """Returns the experiments that failed at least once."""
        return self._investigation.having("fails", *changes)

    def undecided(self, *changes: Change) -> list[ExperimentResult]:
        """Returns the experiments that have not failed, but have had too few tries to pass."""
        return self._investigation.having("undecided", *changes)

    def healthy_parts(self, *parts: Change) -> list[ExperimentResult]:
        """Returns the latest test of each part if all of them passed, and otherwise an empty list.

        A test from another investigation counts too, if it tested the same GPU or the host.
        """
        latest = {
            test.change: test
            for investigation in self._evidence.investigations.values()
            for test in investigation.changing(*parts)
            if test.first.gpu in (self._fault.gpu, None) and test.tries
        }
        passed = [test for test in latest.values() if not test.failures]
        return passed if len(passed) == len(parts) else []

    @property
    def passed_on_identical_gpu(self) -> list[ExperimentResult]:
        """The experiments that passed on an identical GPU. A pass on a different GPU proves nothing."""
        return self._on_identical_gpu(self.passed("gpu"))

    @property
    def may_pass_on_identical_gpu(self) -> bool:
        """Whether the work passed on an identical GPU, or could still pass there with more tries."""
        return bool(self._on_identical_gpu(self.passed("gpu") + self.undecided("gpu")))

    def _on_identical_gpu(self, results: list[ExperimentResult]) -> list[ExperimentResult]:
        are_identical = self._evidence.are_identical_gpus
        return [result for result in results if are_identical(self._fault.gpu, result.first.gpu)]

    @property
    def occurs_without_cudnn(self) -> bool:
        """Whether the failing work does not use cuDNN, or equally heavy work without cuDNN failed too."""
        return not self._fault.in_cudnn or bool(self.failed("no-cudnn"))

    @property
    def occurs_on_every_gpu(self) -> bool:
        """Whether the run has several GPUs, and the same error occurred on all of them."""
        gpus = {
            fault.gpu for fault in self._evidence.distinct_faults if fault.error_key == self._fault.error_key
        }
        return len(gpus) > 1 and gpus >= set(self._evidence.telemetry)

    @property
    def results_vary(self) -> bool:
        """Whether the fault is a wrong result, and the same inputs have given different results."""
        return self._fault.mismatch is not None and (
            self._investigation.sometimes_passed
            or len(set(self._wrong_positions)) > 1
            or self._fault.recurs is False
        )

    @property
    def same_values_are_always_wrong(self) -> bool:
        """Whether the wrong values had the same position in every failure, and in another buffer too."""
        positions = self._wrong_positions
        return (
            bool(self._fault.recurs)
            and len(positions) >= _MIN_FAILURES_AT_ONE_POSITION
            and len(set(positions)) == 1
        )

    @property
    def _wrong_positions(self) -> list[str]:
        return [place for result in self._investigation.unchanged for place in result.places]

    def sentences(self, *groups: Iterable[ExperimentResult]) -> tuple[str, ...]:
        """Returns one sentence for the baseline, and then one for each of the given experiments.

        If the baseline has no tries, the search for the fault is described in its place.
        """
        investigation = self._investigation
        has_baseline = any(baseline.tries for baseline in investigation.changing("nothing"))
        omitted = "again" if has_baseline else "nothing"
        results = [*investigation.unchanged, *(result for group in groups for result in group)]
        sentences = (investigation.sentence(result) for result in results if result.change != omitted)
        return tuple(dict.fromkeys(sentences))
