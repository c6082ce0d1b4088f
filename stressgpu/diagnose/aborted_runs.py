"""A run that did not reach its end: what it was doing, and what a reboot soon afterwards suggests."""

import shlex
from collections.abc import Iterator

from stressgpu.diagnose.evidence import Evidence
from stressgpu.diagnose.suggested_commands import option, repeated_options, without_out
from stressgpu.model.events import Rebooted, TrialStarted
from stressgpu.model.report import Finding, Notice
from stressgpu.model.trials import DOCTOR, TRIAGE

# A server with eight GPUs can spend ten minutes in its firmware.
CLOSELY_SECONDS = 15 * 60
_CONFIRMING_MINUTES = 10


def _length(seconds: float) -> str:
    if seconds < 1:
        return f"{1000 * seconds:.0f} ms"
    return f"{seconds:.0f} s" if seconds < 120 else f"{seconds / 60:.0f} min"


def _phase(trial: TrialStarted) -> str:
    conditions = trial.conditions
    details = (
        f"period {_length(conditions.period)}" if conditions.period else "",
        f"{conditions.processes} processes" if conditions.processes > 1 else "",
    )
    return f"`{trial.workload}`" + (f" ({', '.join(filter(None, details))})" if any(details) else "")


def _places(evidence: Evidence, uuids: list[str | None]) -> str:
    numbers = [str(gpu.index) for gpu in evidence.survey.gpus if gpu.uuid in uuids]
    gpus = f"GPU{'s' * (len(numbers) > 1)} {', '.join(numbers)}" if numbers else ""
    return " and ".join(filter(None, (gpus, "the host" if None in uuids else ""))) or "a GPU"


def _running(evidence: Evidence) -> list[TrialStarted]:
    trials = evidence.last_trials.values()
    return [trial for trial in trials if evidence.workload_counters[trial.gpu, trial.workload].running_since]


def _last_work(evidence: Evidence) -> list[TrialStarted]:
    """On the GPUs, if they had any: what was running, or else what had just run."""
    running = [trial for trial in _running(evidence) if trial.gpu]
    latest = [trial for trial in evidence.last_trials.values() if trial.gpu]
    return running or latest or list(evidence.last_trials.values())


def _listed(evidence: Evidence, trials: list[TrialStarted]) -> str:
    phases: dict[str, list[str | None]] = {}
    for trial in sorted(trials, key=lambda trial: trial.gpu is None):
        phases.setdefault(_phase(trial), []).append(trial.gpu)
    return "; ".join(f"{phase} on {_places(evidence, uuids)}" for phase, uuids in phases.items())


def _at_the_end(evidence: Evidence) -> str:
    if not evidence.last_trials:
        return "The journal shows no work begun."
    running = _running(evidence)
    between = [trial for trial in _last_work(evidence) if trial not in running]
    when = f"{_length(max(1, evidence.last_time - evidence.started.time))} in"
    sentences = [f"Running at its last event, {when}: {_listed(evidence, running)}."] if running else []
    if between:
        sentences.append(f"Last to have run: {_listed(evidence, between)}.")
    return " ".join(sentences)


def _sudden_reboot(evidence: Evidence) -> Rebooted | None:
    reboot = evidence.rebooted
    if reboot is None or evidence.ended or reboot.shut_down:
        return None
    return reboot if 0 <= reboot.seconds_later <= CLOSELY_SECONDS else None


def _silent_stop(evidence: Evidence) -> Notice:
    if evidence.still_running:
        message = f"The run is still going, so this is only how it stands. {_at_the_end(evidence)}"
        return Notice(None, message, "Wait for it to end.")
    message, step = f"The run stopped without a word. {_at_the_end(evidence)}", "Run it again, to its end."
    if evidence.rebooted and evidence.rebooted.shut_down:
        message += " The machine was later shut down in good order."
    elif evidence.rebooted is None and evidence.last_trials:
        step += " If the machine went down by itself, suspect its power supply: `last -x` lists the reboots."
    return Notice(None, message, step)


def reasons_not_to_pass(evidence: Evidence) -> Iterator[Notice]:
    """Each holds for every GPU."""
    match evidence.ended.how if evidence.ended else None:
        case None:
            yield _silent_stop(evidence)
        case "bug":
            step = "Report it, with the bundle that `stressgpu report RUN --bundle` makes."
            yield Notice(None, "A bug in stressgpu stopped the run.", step)
        case "interrupted":
            yield Notice(None, "The run was interrupted.", "Run it again, to its end.")
        case "fail-fast":
            yield Notice(None, "The run stopped at its first fault.", "Run it again, to its end.")
    if damage := evidence.damage:
        which = (
            f"line {damage.line}" if damage.lines == 1 else f"{damage.lines:,} lines, from line {damage.line}"
        )
        message = f"The journal is damaged: {which} cannot be read, and may have told of a fault."
        yield Notice(None, message, "Use an intact copy of the journal, or run again.")


def _confirming_command(evidence: Evidence) -> str:
    started = evidence.started
    if started.traits.replays_target and started.arguments:
        return shlex.join(["stressgpu", *without_out(started.arguments)])
    names = dict.fromkeys(trial.workload for trial in _last_work(evidence))
    # Naming `shapes` would turn it into a hunt, with other cases.
    named = started.traits.validates_hardware and names and not names.keys() & {"shapes", DOCTOR, TRIAGE}
    options = f" --workloads {','.join(names)}" if named else ""
    if option(started.arguments, "--gpus") and evidence.survey.gpus:
        options += f" --gpus {','.join(dict.fromkeys(str(gpu.index) for gpu in evidence.survey.gpus))}"
    options += repeated_options(started.arguments, "--cudnn", "--simulate")
    return f"stressgpu burn{options} --minutes {_CONFIRMING_MINUTES} --seed {started.seed}"


def gpus_running_at_reboot(evidence: Evidence) -> set[str | None]:
    """The host and the GPUs that were at work, if the machine went down under them."""
    return {None, *(trial.gpu for trial in _last_work(evidence))} if _sudden_reboot(evidence) else set()


def reboot_finding(evidence: Evidence) -> Finding | None:
    if (reboot := _sudden_reboot(evidence)) is None:
        return None
    shutdown = (
        "The run got no signal to stop, as a shutdown would have sent."
        if reboot.shut_down is None
        else "The system recorded no shutdown before it."
    )
    return Finding(
        cause="power",
        side="hardware",
        confidence="possible",
        gpu=None,
        evidence=[
            f"The machine started again {_length(max(1, reboot.seconds_later))} after the run's last event.",
            shutdown,
            _at_the_end(evidence),
            "A power supply that trips does this. So do a power cut, a kernel panic and the reset button.",
        ],
        next_step=(
            f"Save your work, and run `{_confirming_command(evidence)}`. If the machine goes down again, but "
            "not with a lower power limit (`sudo nvidia-smi -pl WATTS`), blame the supply or its cables."
        ),
    )
