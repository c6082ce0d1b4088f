"""The finding for faults that no rule explains: what was tried, and which step could find the cause."""

from collections.abc import Iterator, Sequence

from stressgpu.diagnose.damage import needs_search_for_writer
from stressgpu.diagnose.evidence import Evidence
from stressgpu.diagnose.experiment_results import InvestigationResults
from stressgpu.diagnose.other_versions import download_command, library_name
from stressgpu.diagnose.rule_result import RuleResult
from stressgpu.diagnose.rules.groups import step_for_unexplained_group
from stressgpu.diagnose.rules.installation import RESTART_THE_DRIVER, is_start_up
from stressgpu.diagnose.suggested_commands import as_typed, repeated_options, workloads_option
from stressgpu.model.faults import Fault

_RESET_STEP = (
    "Run `sudo nvidia-bug-report.sh`, and then reboot the machine to reset the GPU. If this happens again "
    "with another driver version, contact the seller."
)
_RESTART_THEN_MOVE_THE_GPU = (
    f"{RESTART_THE_DRIVER} If the fault still occurs after a reboot, test the GPU in another machine."
)


def _repeat_command(
    faults: Sequence[Fault], evidence: Evidence, kept_options: Sequence[str] = ("--gpus", "--cudnn")
) -> str:
    """Returns the command that runs the failing work again, and starts triage at the first fault."""
    started = evidence.started
    options = f"--fail-fast --seed {started.seed}"
    options += repeated_options(started.arguments, *kept_options, "--simulate")
    if target := evidence.replays.target:
        failed = (row for row in evidence.replays.table() if row.failures and not row.provoked)
        conditions = ",".join(dict.fromkeys(row.condition for row in failed)) or "clean"
        return f"stressgpu repro {as_typed(target)} --under {conditions} {options}"
    if not any(map(needs_search_for_writer, faults)):  # any earlier workload may have been the writer
        options += workloads_option(
            started.traits, started.arguments, (fault.workload for fault in faults if fault.workload)
        )
    return f"stressgpu burn {options}"


def _most_informative(investigations: Sequence[InvestigationResults]) -> InvestigationResults:
    return next((each for each in investigations if each.came_back), investigations[0])


def _describe_experiments(investigations: Sequence[InvestigationResults]) -> Iterator[str]:
    """Yields the results of one investigation. In one list, those of several would seem to disagree."""
    if not investigations:
        return
    investigation = _most_informative(investigations)
    if len(investigations) > 1:
        case = investigation.fault.case
        yield (
            f"Triage examined {len(investigations)} faults, and the report lists all of its experiments. "
            f"The following results are for {f'the case {case.label}' if case else 'one of them'}."
        )
    # If the fault did not occur again, one sentence replaces all the experiments that were not run.
    for result in investigation.arms.values():
        if result.tries or (investigation.came_back and result.change != "nothing"):
            yield investigation.sentence(result)
    if not investigation.came_back:
        yield "The fault did not occur again, so no experiment could show what fixes it."


def _next_step(
    faults: Sequence[Fault], investigations: Sequence[InvestigationResults], evidence: Evidence
) -> str:
    """Returns the step that is most likely to find the cause."""
    command, fault = _repeat_command(faults, evidence), faults[0]
    if fault.kind == "telemetry":
        return f"{_RESET_STEP} Then run `{command}`."
    if fault.gpu is None and fault.mismatch is None and fault.case is None:
        return _RESTART_THEN_MOVE_THE_GPU
    gpu = evidence.gpu(fault.gpu)
    if gpu and gpu.display and "LaunchTimeout" in fault.detail:
        return f"The display watchdog stopped a kernel. Stop the desktop session, and run `{command}`."
    if not investigations or not evidence.started.traits.runs_full_triage:
        return f"Run `{command}`, which has time to find the cause by experiment."
    investigation = _most_informative(investigations)
    undecided = {each.change for each in investigation.experiments() if each.outcome == "undecided"}
    if undecided and not (evidence.ended and evidence.ended.how in ("finished", "fail-fast")):
        return f"The run stopped before triage had finished. Run `{command}`, and let it finish."
    if undecided - {"again", "nothing"}:
        return f"Triage ran out of time. Run `{command} --triage-minutes 30`."
    if not investigation.came_back:
        return (
            f"Run a longer test, which starts triage as soon as the fault occurs: `{command} --minutes 120`."
        )
    if step := step_for_unexplained_group(investigation):
        return step
    if fault.gpu is None:
        return (
            "The fault occurs on every CPU core, so NumPy may be the cause. "
            "Reinstall it with `pip install --force-reinstall numpy`."
        )
    if fault.component == "link":
        return f"Disable the IOMMU and PCIe ACS, or move the GPU to another slot. Then run `{command}`."
    if fault.libraries and not any(each.tries for each in investigation.changing("copy")):
        return (
            f"Download another {library_name(fault)} version, and let triage compare it with this one: "
            f"`{download_command(fault, evidence)}; {command}`."
        )
    if passed := investigation.having("passes", "copy"):
        return (
            f"The work passed with {passed[0].first.subject}. Install that version in a new environment, "
            f"and run `{command} --minutes 120` there. If a fault occurs there too, suspect the hardware."
        )
    if is_start_up(fault):
        return _RESTART_THEN_MOVE_THE_GPU
    if investigation.having("fails", "gpu"):
        return f"The fault occurs on more than one GPU. Install another driver version, and run `{command}`."
    command = _repeat_command(faults, evidence, kept_options=())
    return (
        f"Move the GPU to another machine, and run `{command}` there to see whether the fault moves with it."
    )


def unexplained(
    faults: Sequence[Fault],
    investigations: Sequence[InvestigationResults],
    evidence: Evidence,
    host_is_broken: bool,
) -> RuleResult:
    """Returns the explanation for faults whose cause is not known."""
    if host_is_broken:
        sentence = (
            "The host's CPU or RAM is faulty. That could cause this fault, and makes experiments unreliable."
        )
        return RuleResult("unexplained", "possible", (sentence,), "Fix the host, and run the burn again.")
    sentences = tuple(_describe_experiments(investigations)) or ("No experiment was run on this fault.",)
    return RuleResult("unexplained", "possible", sentences, _next_step(faults, investigations, evidence))
