"""The user's own job: its command, how it ended, and how many of its calls were recorded and checked."""

import shlex

from stressgpu.model.jobs import Job
from stressgpu.model.report import Report, Verdict
from stressgpu.report.document import BulletList, Field, FieldList, Section
from stressgpu.report.wording import counted


def _calls(job: Job) -> str:
    counts = job.counts
    checked = f", {counts.checked_calls:,} checked, {counts.repeated_calls:,} run twice" * job.checked
    in_graphs = f", {counts.calls_in_cuda_graphs:,} in CUDA graphs whose replays were not seen"
    recorded = f"{counted(counts.calls, 'cuDNN call')} recorded"
    return recorded + checked + in_graphs * bool(counts.calls_in_cuda_graphs)


def outcome(job: Job, verdict: Verdict) -> str:
    """Returns a sentence about a job in which no fault was found."""
    if job.exit_code:
        how = f"of {job.signal}" if job.signal else f"with exit code {job.exit_code}"
        return f"The job {'died' if job.signal else 'ended'} {how}, with no sign of a GPU problem."
    if verdict != "pass":
        return f"{verdict.upper()}: the job was not fully checked ({_calls(job)})."
    return f"No fault was found ({_calls(job)})."


def section(report: Report) -> Section:
    if (job := report.job) is None:
        return Section("job", "The job", [])
    fields = [
        Field("Command", shlex.join(job.command), literal=True),
        Field("Exit code", "none was recorded" if job.exit_code is None else str(job.exit_code)),
        Field("Calls", f"{_calls(job)}, in {counted(job.counts.processes, 'process', 'processes')}"),
    ]
    if any(case.data_folder for case in report.cases):
        text = "`tensors/` has the job's own data from the failing call. It is not in the bundle"
        fields.append(Field("Saved tensors", text))
    return Section("job", "The job", [FieldList(fields), BulletList.of(job.notes)])
