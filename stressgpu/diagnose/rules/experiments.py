"""Rules that find a fault's cause from the experiments that triage ran on it.

Hardware and software both need positive evidence, so a rule returns None unless it has all that it requires.
To add a rule, write a method whose docstring states that evidence, and list it in `ExperimentRules._rules`.
"""

import shlex
from collections.abc import Callable, Collection
from dataclasses import replace

from stressgpu.diagnose.evidence import Evidence
from stressgpu.diagnose.experiment_results import ExperimentResult, InvestigationResults
from stressgpu.diagnose.installation_checks import HIDING_KERNELS
from stressgpu.diagnose.rule_result import RuleResult, hardware
from stressgpu.diagnose.rules.experiment_facts import ExperimentFacts
from stressgpu.diagnose.rules.installation import RESTART_THE_DRIVER, is_start_up
from stressgpu.model.experiments import SETUP_CHANGES

_Rule = Callable[[], RuleResult | None]

_REPORT_TO_NVIDIA = (
    "Send this run's report.md and bundle.zip to NVIDIA, at https://developer.nvidia.com/nvidia_bug/add."
)


class ExperimentRules:
    """Applies the rules to one investigation.

    `suspected` is the cause that the installation rules give for the fault, if any.
    `faulty` holds the GPUs that are already diagnosed as faulty, and None if the host is.
    """

    def __init__(
        self,
        investigation: InvestigationResults,
        evidence: Evidence,
        suspected: RuleResult | None,
        faulty: Collection[str | None],
    ) -> None:
        self._investigation, self._fault, self._evidence = investigation, investigation.fault, evidence
        self._suspected, self._faulty = suspected, faulty
        self._facts = ExperimentFacts(investigation, evidence)

    def conclude(self) -> RuleResult | None:
        """Returns the explanation from the first rule that has its evidence, or None."""
        return next(filter(None, (rule() for rule in self._rules())), None)

    def _rules(self) -> list[_Rule]:
        """Returns the rules that may be applied to this fault, in order of priority."""
        if self._fault.component == "cpu":
            return [self._faulty_cpu]
        first: list[_Rule] = [self._faulty_setup, self._suspected_installation_problem]
        setup_is_possible = self._facts.undecided(*SETUP_CHANGES) or self._facts.passed(*SETUP_CHANGES)
        known_fault_is_possible = None in self._faulty or self._fault.gpu in self._faulty
        # The other rules hold only if neither the setup nor a known hardware fault can be the cause.
        if setup_is_possible or known_fault_is_possible:
            return first
        # A failure to initialise or allocate is never evidence against the hardware.
        if is_start_up(self._fault):
            return [*first, self._stuck_driver, self._cudnn_bug]
        return [*first, self._faulty_link, self._unstable_power, self._faulty_gpu, self._cudnn_bug]

    def _faulty_cpu(self) -> RuleResult | None:
        """Diagnoses the CPU (`host-fault`).

        Requires one of these, because a bug in a numerical library would fail every time and on every core:
        - the work passes on the other cores (certain);
        - the same inputs give different results (likely).
        """
        facts = self._facts
        if other_cores_passed := facts.passed("core"):
            return hardware("host-fault", True, *facts.sentences(other_cores_passed))
        if facts.results_vary:
            sentence = "One CPU core gave different results for the same exact calculation. No GPU was used."
            return hardware("host-fault", False, sentence, *facts.sentences())
        return None

    def _faulty_setup(self) -> RuleResult | None:
        """Diagnoses the loader path, the JIT cache or an environment variable (certain).

        Requires both of these:
        - the work passes when that part of the setup is changed;
        - the installation rules suspect a cause too, or no identical GPU passes or may still pass.
          A GPU that passes in the unchanged setup suggests that the setup is not the cause.
        """
        facts, suspected = self._facts, self._suspected
        fixes = facts.passed(*SETUP_CHANGES)
        if not fixes or (not suspected and facts.may_pass_on_identical_gpu):
            return None
        cause, step = self._setup_cause_and_step(fixes[0])
        installation_evidence = suspected.evidence if suspected and suspected.cause == cause else ()
        sentences = installation_evidence + facts.sentences(fixes)
        return RuleResult(cause, "certain", sentences, step, fixes[0].first.setup)

    def _setup_cause_and_step(self, fix: ExperimentResult) -> tuple[str, str]:
        """Returns the cause and the next step for a change of setup that made the work pass."""
        variable, suspected = fix.first.subject, self._suspected
        if fix.change == "loader":
            if suspected and suspected.cause.startswith(("library", "driver-mismatch")):
                return suspected.cause, suspected.next_step
            names = [name for name in ("LD_PRELOAD", "LD_LIBRARY_PATH") if name in self._evidence.variables]
            where = " and ".join(names) or "the loader path"
            return "library-mismatch", f"Remove the other CUDA libraries from {where}."
        if fix.change == "cache" or variable.startswith("CUDA_CACHE"):
            cache = self._evidence.installation.cache
            folder = shlex.quote(cache.path) if cache else "~/.nv/ComputeCache"
            command = f"mv {folder} {folder}.old"
            return "jit-cache", f"Rename the JIT cache, so that the driver creates a new one: `{command}`."
        cause = "arch-unsupported" if variable in HIDING_KERNELS else "application-bug"
        return cause, f"Run `unset {variable}`."

    def _suspected_installation_problem(self) -> RuleResult | None:
        """Keeps the cause that the installation rules found, with its confidence.

        Requires only that they found one. Adds the baseline, and the experiments that could not be completed.
        """
        if not self._suspected:
            return None
        not_completed = (result for result in self._investigation.arms.values() if result.problem)
        sentences = self._suspected.evidence + self._facts.sentences(not_completed)
        return replace(self._suspected, evidence=sentences)

    def _stuck_driver(self) -> RuleResult | None:
        """Diagnoses a driver that can no longer start any work (`driver-state`, likely).

        Requires all of these:
        - the work fails on another GPU too;
        - the fault occurs without cuDNN;
        - the test of the host passes;
        - no GPU has given a checked result in this run.
        """
        facts = self._facts
        other_gpu_failed, healthy_host = facts.failed("gpu"), facts.healthy_parts("host")
        any_gpu_worked = self._evidence.has_worked(None)
        if not (other_gpu_failed and facts.occurs_without_cudnn and healthy_host) or any_gpu_worked:
            return None
        sentences = (
            "No work can start on any GPU, although the driver still reports the GPUs' readings.",
            *facts.sentences(other_gpu_failed, facts.failed("no-cudnn"), healthy_host),
        )
        return RuleResult("driver-state", "likely", sentences, RESTART_THE_DRIVER)

    def _faulty_link(self) -> RuleResult | None:
        """Diagnoses the GPU's PCIe or NVLink connection (`pcie`).

        Requires all of these:
        - a transfer delivered wrong data, and does not fail on another GPU;
        - the tests of both ends pass: the SMs, the GPU memory and the host;
        - for a transfer between GPUs, the link replayed packets. An IOMMU or ACS setting can corrupt
          those transfers on healthy hardware.

        Also requires one of these:
        - the link replayed packets (certain);
        - the transfer passes on an identical GPU (certain);
        - the same transfer gives different results, and no experiment on another GPU is undecided (likely).
        """
        facts, case = self._facts, self._fault.case
        if not (case and case.component == "link" and self._fault.mismatch) or facts.failed("gpu"):
            return None
        replays = self._evidence.telemetry[self._fault.gpu or ""].summary().pcie_replays
        healthy_ends = facts.healthy_parts("multiprocessors", "memory", "host")
        if not healthy_ends or (case.needs_peer and not replays):
            return None
        other_gpu_passed = facts.passed_on_identical_gpu
        certain = bool(replays or other_gpu_passed)
        if not (certain or (facts.results_vary and not facts.undecided("gpu"))):
            return None
        counted = (f"The PCIe link replayed (resent) {replays:,} packets after errors.",) if replays else ()
        return hardware("pcie", certain, *counted, *facts.sentences(other_gpu_passed, healthy_ends))

    def _unstable_power(self) -> RuleResult | None:
        """Diagnoses the power supply (`power`): certain for a wrong result, and otherwise likely.

        Requires both of these:
        - the work passes under a steady load, or with the other GPUs idle;
        - the fault occurs without cuDNN. A race condition in cuDNN could also depend on the load.
        """
        facts = self._facts
        easier_load_passed = facts.passed("steady", "alone")
        if not (easier_load_passed and facts.occurs_without_cudnn):
            return None
        certain = self._fault.mismatch is not None
        return hardware("power", certain, *facts.sentences(easier_load_passed, facts.failed("no-cudnn")))

    def _faulty_gpu(self) -> RuleResult | None:
        """Diagnoses the GPU itself. `_gpu_cause` chooses the cause.

        Requires all of these:
        - the work does not fail on another GPU, and the test of the host passes;
        - no experiment with a steady load, or with the other GPUs idle, is undecided;
        - the work is not a transfer, and the unchanged work made at least one checked call;
        - the work passes on an identical GPU, or else nothing points to the libraries: no other version
          passes or may still pass, and the error does not occur on every GPU.

        Also requires one of these:
        - the work passes on an identical GPU (certain if the fault also occurs without cuDNN);
        - results are wrong without cuDNN, and no preloaded library can be the reason (likely);
        - the work passes under a light load, and a computation without cuDNN fails (likely).
        """
        facts, fault = self._facts, self._fault
        if facts.failed("gpu") or not facts.healthy_parts("host") or facts.undecided("steady", "alone"):
            return None
        if fault.component == "link" or not any(each.checked_calls for each in self._investigation.unchanged):
            return None
        other_gpu_passed, light_load_passed = facts.passed_on_identical_gpu, facts.passed("light")
        library_is_possible = facts.passed("copy") or facts.undecided("copy") or facts.occurs_on_every_gpu
        if library_is_possible and not other_gpu_passed:
            return None
        failed_without_cudnn = facts.failed("no-cudnn")
        # Such a computation repeats bit for bit, unless a preloaded library changes it.
        computes_without_cudnn = fault.component == "compute" and fault.library != "cudnn"
        preload_is_possible = "LD_PRELOAD" in self._evidence.variables and not facts.failed("loader")
        wrong_without_cudnn = not preload_is_possible and (
            any(result.places for result in failed_without_cudnn)
            or (computes_without_cudnn and facts.results_vary)
        )
        depends_on_load = light_load_passed and (computes_without_cudnn or failed_without_cudnn)
        if not (other_gpu_passed or wrong_without_cudnn or depends_on_load):
            return None
        sentences = facts.sentences(other_gpu_passed, failed_without_cudnn, light_load_passed)
        if wrong_without_cudnn:
            sentences = ("The GPU gave wrong results in work that does not use cuDNN.", *sentences)
        return hardware(self._gpu_cause(), bool(other_gpu_passed and facts.occurs_without_cudnn), *sentences)

    def _gpu_cause(self) -> str:
        """Returns the cause for a GPU that is diagnosed as faulty: heat, power, memory or computation."""
        fault = self._fault
        if self._facts.passed("light") and self._evidence.telemetry[fault.gpu or ""].ran_hot:
            return "thermal"
        if fault.conditions.period is not None and not self._investigation.came_back:
            return "power"
        return "gpu-memory-fault" if fault.component == "memory" else "gpu-compute-fault"

    def _cudnn_bug(self) -> RuleResult | None:
        """Diagnoses cuDNN (`cudnn-bug`).

        Requires all of these:
        - the fault is in cuDNN's work, and no identical GPU passes or may still pass;
        - equally heavy work without cuDNN passes, and so do the tests of the SMs, GPU memory and host.

        Also requires one of these:
        - the work passes with another cuDNN version;
        - the work fails on another GPU too, and the fault is a wrong result or another algorithm or API
          passes. Without that second condition, the driver could be the cause;
        - another algorithm or API passes, and the same values are always wrong. The first half alone is
          never enough, because another algorithm can also avoid one faulty tensor core.

        The result is certain with two of these: another version passes, another GPU fails, the same values
        are always wrong.
        """
        facts = self._facts
        if not self._fault.in_cudnn or facts.may_pass_on_identical_gpu:
            return None
        passed_without_cudnn = facts.passed("no-cudnn")
        healthy_parts = facts.healthy_parts("multiprocessors", "memory", "host")
        if not (passed_without_cudnn and healthy_parts):
            return None
        other_version_passed, other_gpu_failed = facts.passed("copy"), facts.failed("gpu")
        other_algorithm_passed, same_values = (
            facts.passed("engine", "api"),
            facts.same_values_are_always_wrong,
        )
        if not (
            other_version_passed
            or (other_gpu_failed and (self._fault.mismatch or other_algorithm_passed))
            or (other_algorithm_passed and same_values)
        ):
            return None
        sentences = facts.sentences(
            other_version_passed,
            other_gpu_failed,
            other_algorithm_passed,
            facts.passed("one-process"),
            passed_without_cudnn,
            healthy_parts,
        )
        if same_values:
            sentences = ("The same values were wrong every time, in different buffers.", *sentences)
        step = "Try another cuDNN version with `stressgpu burn --cudnn PATH`."
        if other_version_passed:
            path = other_version_passed[0].first.subject
            files = self._evidence.installation.libraries
            versions = dict.fromkeys(file.version for file in files if file.path == path and file.version)
            sentences += tuple(f"The cuDNN that passed is {version}." for version in versions)
            command = f"stressgpu burn --cudnn {shlex.quote(path)}"
            step = f"Use the cuDNN that passed. Test it first with `{command}`."
        certain = bool(other_version_passed) + bool(other_gpu_failed) + same_values >= 2
        return RuleResult(
            "cudnn-bug", "certain" if certain else "likely", sentences, f"{step} {_REPORT_TO_NVIDIA}"
        )
