"""What to say of faults that no rule explains: what was tried, and the experiment that would settle it."""

from collections.abc import Sequence

from stressgpu.diagnose.evidence import Evidence
from stressgpu.diagnose.experiment_results import InvestigationResults
from stressgpu.diagnose.explanation import Explanation
from stressgpu.diagnose.rules.installation import RESTART_THE_DRIVER, is_start_up
from stressgpu.diagnose.suggested_commands import as_typed, carried_over
from stressgpu.model.faults import Fault
from stressgpu.model.trials import DOCTOR, TRIAGE

_MOVE_THE_CARD = "see whether it follows the card to another machine"


def _again(faults: Sequence[Fault], evidence: Evidence, same: Sequence[str] = ("--gpus", "--cudnn")) -> str:
    started = evidence.started
    options = f"--fail-fast --seed {started.seed}" + carried_over(started.arguments, *same, "--simulate")
    if target := evidence.replays.target:
        rows = (row for row in evidence.replays.table() if row.failures and not row.provoked)
        under = ",".join(dict.fromkeys(row.condition for row in rows)) or "clean"
        return f"stressgpu repro {as_typed(target)} --under {under} {options}"
    names = list(dict.fromkeys(fault.workload for fault in faults if fault.workload))
    # Naming `shapes` would turn it into a hunt, with other cases.
    if names and not {"shapes", DOCTOR, TRIAGE} & set(names) and started.traits.validates_hardware:
        options += f" --workloads {','.join(names)}"
    return f"stressgpu burn {options}"


def _next_step(
    faults: Sequence[Fault], investigations: Sequence[InvestigationResults], evidence: Evidence
) -> str:
    again, fault = _again(faults, evidence), faults[0]
    if fault.gpu is None and fault.mismatch is None and fault.case is None:
        return f"{RESTART_THE_DRIVER} If it persists after a reboot, {_MOVE_THE_CARD}."
    gpu = evidence.gpu(fault.gpu)
    if gpu and gpu.display and "LaunchTimeout" in fault.detail:
        return f"The display's watchdog ended a kernel. Stop the desktop, and run `{again}`."
    if not investigations or not evidence.started.traits.runs_full_triage:
        return f"Run `{again}`, which leaves triage time for its experiments."
    investigation = investigations[0]
    undecided = {each.change for each in investigation.experiments() if each.outcome == "undecided"}
    if undecided and not (evidence.ended and evidence.ended.how in ("finished", "fail-fast")):
        return f"The run stopped before triage had finished. Run `{again}`, to its end."
    if undecided - {"again", "nothing"}:
        return f"Triage ran out of time. Run `{again} --triage-minutes 30`."
    if not investigation.came_back:
        return f"A longer run can catch it again, and triage it at once: `{again} --minutes 120`."
    if fault.gpu is None:
        return "Every core errs alike, so try another NumPy: `pip install --force-reinstall numpy`."
    if fault.component == "link":
        return f"Switch off the IOMMU and ACS, or try another slot, and run `{again}`."
    if fault.in_cudnn and investigation.having("not-run", "copy"):
        again = _again(faults, evidence, same=["--gpus"])
        return (
            f"Install another version of cuDNN in a new environment, and run `{again} --cudnn ENVIRONMENT`."
        )
    if is_start_up(fault):
        return f"{RESTART_THE_DRIVER} If it persists after a reboot, {_MOVE_THE_CARD}."
    if investigation.having("fails", "gpu"):
        return f"It is not one card's alone. Install another version of the driver, and run `{again}`."
    return f"To settle it, {_MOVE_THE_CARD}, with `{_again(faults, evidence, same=())}` there."


def unexplained(
    faults: Sequence[Fault],
    investigations: Sequence[InvestigationResults],
    evidence: Evidence,
    host_is_broken: bool,
) -> Explanation:
    if host_is_broken:
        sentence = "The host is faulty, which could cause this, and makes any experiment on it worthless."
        return Explanation("unexplained", "possible", (sentence,), "Mend the host, and burn again.")
    sentences: list[str] = []
    for investigation in investigations:
        # Where the fault never came back there was nothing to compare, and one sentence says so.
        arms = [
            arm
            for arm in investigation.arms.values()
            if arm.tries or (investigation.came_back and arm.change != "nothing")
        ]
        sentences += map(investigation.sentence, arms)
        if not investigation.came_back:
            sentences.append("The fault did not come back, so no change could be shown to cure it.")
    said = tuple(dict.fromkeys(sentences)) or ("No experiment was run on it.",)
    return Explanation("unexplained", "possible", said, _next_step(faults, investigations, evidence))
