"""What one fault's experiments prove. Each side needs positive evidence, so most rules can say nothing."""

import shlex
from collections.abc import Callable, Collection, Iterable
from dataclasses import replace

from stressgpu.diagnose.evidence import Evidence
from stressgpu.diagnose.experiment_results import ExperimentResult, InvestigationResults
from stressgpu.diagnose.explanation import Explanation, hardware
from stressgpu.diagnose.installation_checks import HIDING_KERNELS
from stressgpu.diagnose.rules.installation import RESTART_THE_DRIVER, is_start_up
from stressgpu.model.experiments import SETUP_CHANGES, Change
from stressgpu.model.faults import Fault

_LEAST_FAILURES_IN_ONE_PLACE = 4


class ExperimentRules:
    """`suspected` is the fault's signature. `convicted` holds the bad GPUs, and None for a bad host."""

    def __init__(
        self,
        investigation: InvestigationResults,
        evidence: Evidence,
        suspected: Explanation | None,
        convicted: Collection[str | None],
    ) -> None:
        self._investigation, self._fault, self._evidence = investigation, investigation.fault, evidence
        self._suspected, self._convicted = suspected, convicted

    def draw(self) -> Explanation | None:
        if self._fault.component == "cpu":
            return self._cpu()
        if cured := self._setup():
            return cured
        if self._suspected:
            said = self._say(
                *self._investigation.unchanged,
                *(arm for arm in self._investigation.arms.values() if arm.problem),
            )
            return replace(self._suspected, evidence=self._suspected.evidence + said)
        # Until the set-up is ruled out, and while a known fault could be behind this one, nothing follows.
        if self._open(*SETUP_CHANGES) or self._passes(*SETUP_CHANGES):
            return None
        if None in self._convicted or self._fault.gpu in self._convicted:
            return None
        rules: tuple[Callable[[], Explanation | None], ...] = (
            (self._wedged, self._library) if is_start_up(self._fault)
            else (self._link, self._power, self._card, self._library)
        )  # fmt: skip
        return next(filter(None, (rule() for rule in rules)), None)

    def _passes(self, *changes: Change) -> list[ExperimentResult]:
        return self._investigation.having("passes", *changes)

    def _fails(self, *changes: Change) -> list[ExperimentResult]:
        return self._investigation.having("fails", *changes)

    def _open(self, *changes: Change) -> list[ExperimentResult]:
        return self._investigation.having("undecided", *changes)

    def _say(self, *arms: ExperimentResult) -> tuple[str, ...]:
        compared = any(arm.change == "nothing" and arm.tries for arm in arms)
        shown = (arm for arm in arms if not (arm.change == "again" and compared))
        return tuple(
            self._investigation.sentence(arm) for arm in shown if arm.tries or arm.change != "nothing"
        )

    def _story(self, *arms: Iterable[ExperimentResult]) -> tuple[str, ...]:
        return self._say(*self._investigation.unchanged, *(arm for group in arms for arm in group))

    def _sound(self, *parts: Change) -> list[ExperimentResult]:
        """The latest test of each part, if all of them passed."""
        latest = {
            arm.change: arm
            for investigation in self._evidence.investigations.values()
            for arm in investigation.changing(*parts)
            if arm.first.gpu in (self._fault.gpu, None) and arm.tries
        }
        passed = [arm for arm in latest.values() if not arm.failures]
        return passed if len(passed) == len(parts) else []

    def _twin(self, arms: list[ExperimentResult]) -> list[ExperimentResult]:
        """Another GPU's passing says something of this card only if nothing else sets them apart."""
        return [arm for arm in arms if self._evidence.are_identical_gpus(self._fault.gpu, arm.first.gpu)]

    @property
    def _is_erratic(self) -> bool:
        """The same inputs have given different results."""
        investigation, fault = self._investigation, self._fault
        moved = len({place for arm in investigation.unchanged for place in arm.places}) > 1
        return fault.mismatch is not None and (
            investigation.sometimes_passed or moved or fault.recurs is False
        )

    @property
    def _is_on_every_gpu(self) -> bool:
        struck = {
            seen.gpu for seen in self._evidence.distinct_faults if seen.error_key == self._fault.error_key
        }
        return len(struck) > 1 and struck >= set(self._evidence.cards)

    def _cpu(self) -> Explanation | None:
        """A numerical library that is simply wrong would be so every time, and on every core."""
        if follows := self._passes("core"):
            return hardware("host-fault", True, *self._story(follows))
        if self._is_erratic:
            sentence = "One core gave two answers to the same exact arithmetic, with no GPU involved."
            return hardware("host-fault", False, sentence, *self._story())
        return None

    def _setup(self) -> Explanation | None:
        cured = self._passes(*SETUP_CHANGES)
        # A twin that passes in the same set-up speaks for the set-up.
        if not cured or (not self._suspected and self._twin(self._passes("gpu") + self._open("gpu"))):
            return None
        first, suspected = cured[0].first, self._suspected
        if first.change == "loader":
            cause = "library-mismatch"
            set_here = [
                name for name in ("LD_PRELOAD", "LD_LIBRARY_PATH") if name in self._evidence.variables
            ]
            step = f"Take the other CUDA libraries out of {' and '.join(set_here) or 'the loader path'}."
        elif first.change == "cache" or first.subject.startswith("CUDA_CACHE"):
            cause, cache = "jit-cache", self._evidence.installation.cache
            folder = shlex.quote(cache.path) if cache else "~/.nv/ComputeCache"
            step = f"Put the cache aside, and the driver will make another: `mv {folder} {folder}.old`."
        else:
            cause = "arch-unsupported" if first.subject in HIDING_KERNELS else "application-bug"
            step = f"Run `unset {first.subject}`."
        if (
            suspected
            and first.change == "loader"
            and suspected.cause.startswith(("library", "driver-mismatch"))
        ):
            cause, step = suspected.cause, suspected.next_step
        facts = suspected.evidence if suspected and suspected.cause == cause else ()
        return Explanation(cause, "certain", facts + self._story(cured), step, first.setup)

    def _wedged(self) -> Explanation | None:
        others = self._fails("gpu")
        without_cudnn = not self._fault.in_cudnn or self._fails("no-cudnn")
        if others and without_cudnn and (host := self._sound("host")) and not self._evidence.has_worked(None):
            sentence = "No work starts on any GPU, though the driver still gives their readings."
            story = self._story(others, self._fails("no-cudnn"), host)
            return Explanation("driver-state", "likely", (sentence, *story), RESTART_THE_DRIVER)
        return None

    def _link(self) -> Explanation | None:
        case = self._fault.case
        if not (case and case.component == "link" and self._fault.mismatch) or self._fails("gpu"):
            return None
        replays = self._evidence.cards[self._fault.gpu or ""].summary().pcie_replays
        ends = self._sound("multiprocessors", "memory", "host")
        # An IOMMU or ACS setting garbles peer transfers on sound hardware.
        if not ends or (case.needs_peer and not replays):
            return None
        follows = self._twin(self._passes("gpu"))
        if not (replays or follows or (self._is_erratic and not self._open("gpu"))):
            return None
        counted = (f"The link replayed {replays} packets.",) if replays else ()
        return hardware("pcie", bool(replays or follows), *counted, *self._story(follows, ends))

    def _power(self) -> Explanation | None:
        eased = self._passes("steady", "alone")
        # A race in cuDNN could also depend on timing.
        beyond_cudnn = not self._fault.in_cudnn or self._fails("no-cudnn")
        if not (eased and beyond_cudnn):
            return None
        wrong_values = self._fault.mismatch is not None
        return hardware("power", wrong_values, *self._story(eased, self._fails("no-cudnn")))

    def _card(self) -> Explanation | None:
        fault, investigation = self._fault, self._investigation
        if self._fails("gpu") or self._open("steady", "alone") or not self._sound("host"):
            return None
        if fault.component == "link" or not any(arm.checked_calls for arm in investigation.unchanged):
            return None
        follows, eased, also = self._twin(self._passes("gpu")), self._passes("light"), self._fails("no-cudnn")
        # Other libraries pass, or may yet, or every card does it: the libraries are not cleared.
        if not follows and (self._passes("copy") or self._open("copy") or self._is_on_every_gpu):
            return None
        # This work repeats bit for bit, unless something has been put in its way.
        control_work = fault.component == "compute" and fault.library != "cudnn"
        interposed = "LD_PRELOAD" in self._evidence.variables and not self._fails("loader")
        wrong_without_cudnn = not interposed and (
            any(arm.places for arm in also) or (control_work and self._is_erratic)
        )
        if not (follows or wrong_without_cudnn or (eased and (control_work or also))):
            return None
        cause = "gpu-memory-fault" if fault.component == "memory" else "gpu-compute-fault"
        if eased and self._evidence.cards[fault.gpu or ""].ran_hot:
            cause = "thermal"
        elif fault.conditions.period is not None and not investigation.came_back:
            cause = "power"
        facts = ("Results were wrong with no cuDNN involved.",) if wrong_without_cudnn else ()
        certain = bool(follows and (also or not fault.in_cudnn))
        return hardware(cause, certain, *facts, *self._story(follows, also, eased))

    def _library(self) -> Explanation | None:
        """One bad tensor core also spares another algorithm, so that is never enough."""
        if not self._fault.in_cudnn or self._twin(self._passes("gpu") + self._open("gpu")):
            return None
        controls = self._passes("no-cudnn"), self._sound("multiprocessors", "memory", "host")
        copy, others, routes = self._passes("copy"), self._fails("gpu"), self._passes("engine", "api")
        # The driver could be behind a start-up failure on every GPU, and behind one that no route avoids.
        alike = others and (routes or self._fault.mismatch)
        fixed = routes and self._is_in_one_place
        if not (all(controls) and (copy or alike or fixed)):
            return None
        facts = (
            ("The same values were wrong every time, in different buffers.",) if self._is_in_one_place else ()
        )
        story = self._story(copy, others, routes, self._passes("one-process"), *controls)
        step = "Send this run's report.md and bundle.zip to NVIDIA, at https://developer.nvidia.com/nvidia_bug/add."
        if copy:
            library = shlex.quote(passed := copy[0].first.subject)
            known = (file.version for file in self._evidence.installation.libraries if file.path == passed)
            story += tuple(f"The cuDNN that passed is {version}." for version in known if version)
            step = (
                f"Use the cuDNN that passed, after trying it with `stressgpu burn --cudnn {library}`. {step}"
            )
        else:
            step = f"Try another version of cuDNN with `stressgpu burn --cudnn PATH`. {step}"
        witnesses = bool(copy) + bool(others) + self._is_in_one_place
        return Explanation("cudnn-bug", "certain" if witnesses > 1 else "likely", facts + story, step)

    @property
    def _is_in_one_place(self) -> bool:
        places = [place for arm in self._investigation.unchanged for place in arm.places]
        return (
            bool(self._fault.recurs) and len(places) >= _LEAST_FAILURES_IN_ONE_PLACE and len(set(places)) == 1
        )


def covers(investigation: InvestigationResults, explanation: Explanation, fault: Fault) -> bool:
    """Whether what was proved of one fault holds for another."""
    tried = investigation.fault
    if explanation.fix and fault.gpu is None and fault.in_cudnn:
        return fault.conditions.setup == tried.conditions.setup
    if explanation.side == "software" and tried.recurs and fault.recurs is False:
        return False  # a fault that comes every time must not hide one that comes by chance
    if explanation.fix and tried.load_key == (False, False) and not investigation.sometimes_passed:
        # What fails every time on its own will fail in company too.
        return (fault.error_key, fault.conditions.setup) == (tried.error_key, tried.conditions.setup)
    if explanation.cause != "cudnn-bug":
        return fault.error_and_conditions_key == tried.error_and_conditions_key and (
            explanation.fix is not None or fault.gpu == tried.gpu
        )
    (shared, pulsed), (was_shared, was_pulsed) = fault.load_key, tried.load_key
    if fault.error_key != tried.error_key or pulsed != was_pulsed or (was_shared and not shared):
        return False
    # A bug reaches only as far as it was shown to: one engine, one API, one operation, or everything.
    if investigation.changing("engine") and not investigation.having("fails", "engine"):
        return fault.algorithm == tried.algorithm
    if investigation.changing("api") and not investigation.having("fails", "api"):
        return fault.algorithm[:2] == tried.algorithm[:2]
    everywhere = fault.mismatch is None or (
        investigation.having("fails", "api") and fault.recurs is not False
    )
    return bool(everywhere) or fault.algorithm[:1] == tried.algorithm[:1]
