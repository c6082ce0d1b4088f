"""Finds and describes the work that was running when a run's journal ended."""

from stressgpu.diagnose.evidence import Evidence
from stressgpu.model.events import TrialStarted


def format_duration(seconds: float) -> str:
    if seconds < 1:
        return f"{1000 * seconds:.0f} ms"
    return f"{seconds:.0f} s" if seconds < 120 else f"{seconds / 60:.0f} min"


def _running_trials(evidence: Evidence) -> list[TrialStarted]:
    trials = evidence.last_trials.values()
    return [trial for trial in trials if evidence.workload_counters[trial.gpu, trial.workload].running_since]


def last_trials(evidence: Evidence) -> list[TrialStarted]:
    """Returns the trials that were running on GPUs, or else each GPU's latest trial, or else the host's."""
    running = [trial for trial in _running_trials(evidence) if trial.gpu]
    latest = [trial for trial in evidence.last_trials.values() if trial.gpu]
    return running or latest or list(evidence.last_trials.values())


def _describe_workload(trial: TrialStarted) -> str:
    conditions = trial.conditions
    details = (
        f"period {format_duration(conditions.period)}" if conditions.period else "",
        f"{conditions.processes} processes" if conditions.processes > 1 else "",
    )
    return f"`{trial.workload}`" + (f" ({', '.join(filter(None, details))})" if any(details) else "")


def _describe_devices(evidence: Evidence, uuids: list[str | None]) -> str:
    indices = [str(gpu.index) for gpu in evidence.discovery.gpus if gpu.uuid in uuids]
    gpus = f"GPU{'s' * (len(indices) > 1)} {', '.join(indices)}" if indices else ""
    return " and ".join(filter(None, (gpus, "the host" if None in uuids else ""))) or "a GPU"


def _describe_trials(evidence: Evidence, trials: list[TrialStarted]) -> str:
    devices: dict[str, list[str | None]] = {}
    for trial in sorted(trials, key=lambda trial: trial.gpu is None):
        devices.setdefault(_describe_workload(trial), []).append(trial.gpu)
    return "; ".join(f"{work} on {_describe_devices(evidence, uuids)}" for work, uuids in devices.items())


def describe_last_work(evidence: Evidence) -> str:
    """Returns sentences that say what was running, or had just finished, at the journal's last event."""
    if not evidence.last_trials:
        return "The journal shows that no work had started."
    sentences = []
    if running := _running_trials(evidence):
        elapsed = format_duration(max(1, evidence.last_time - evidence.started.time))
        work = _describe_trials(evidence, running)
        sentences.append(f"Running at the last recorded event, {elapsed} after the start: {work}.")
    if finished := [trial for trial in last_trials(evidence) if trial not in running]:
        sentences.append(f"The last work to finish: {_describe_trials(evidence, finished)}.")
    return " ".join(sentences)
