"""What was done on one GPU, or on the host, and what is missing from it."""

import math
from collections.abc import Iterator, Sequence
from statistics import fmean

from stressgpu.diagnose.evidence import Evidence, WorkloadCounter
from stressgpu.model.faults import Fault
from stressgpu.model.machine import DEFAULT_MEMORY_SHARE, GIB
from stressgpu.model.report import Coverage, Notice, Skip, WorkloadReport
from stressgpu.model.trials import BENCH, DOCTOR, REPRO

# With no fault in N tries, one that strikes once in N / 3 had 19 chances in 20 of being seen.
_RULE_OF_THREE = -math.log(0.05)
_LEAST_MEMORY_SHARE = 0.5


def planned(evidence: Evidence, uuid: str | None) -> tuple[str, ...]:
    return evidence.started.host_workloads if uuid is None else evidence.started.gpu_workloads


def _seconds(evidence: Evidence, tally: WorkloadCounter) -> float:
    return tally.seconds + (evidence.last_time - tally.running_since if tally.running_since else 0.0)


def _workload(
    evidence: Evidence, name: str, tally: WorkloadCounter, faults: Sequence[Fault]
) -> WorkloadReport:
    report = WorkloadReport(
        name=name,
        status="ok",
        reason=None,
        seconds=round(_seconds(evidence, tally), 2),
        calls=tally.calls,
        checked_calls=tally.checked_calls,
        skipped=[Skip(skip.case, skip.reason) for skip in tally.skips],
    )
    if failed := [fault for fault in faults if fault.workload == name]:
        report.status, report.reason = "failed", failed[0].detail
    elif not tally.checked_calls:
        report.status = "skipped"
        report.reason = tally.skip_reason or next(
            (skip.reason for skip in tally.skips[::-1]), "it was never reached"
        )
    if tally.heaviest:
        report.heaviest_case, case = tally.heaviest
        report.tflops = (
            float(f"{case.flops / case.seconds / 1e12:.4g}") if case.flops and case.seconds else None
        )
        report.watts = round(fmean(case.watts), 1) if case.watts else None
    moved = ((label, case) for label, case in tally.steady.items() if case.bytes and case.seconds)
    report.gigabytes_per_second = {label: round(case.bytes / case.seconds / 1e9, 2) for label, case in moved}
    return report


def workloads(evidence: Evidence, uuid: str | None, faults: Sequence[Fault]) -> list[WorkloadReport]:
    """Those that were planned, then those that were left out."""
    left_out = (
        name for (gpu, name), tally in list(evidence.workload_counters.items()) if gpu == uuid and tally.skips
    )
    names = dict.fromkeys([*planned(evidence, uuid), *left_out])
    return [_workload(evidence, name, evidence.workload_counters[uuid, name], faults) for name in names]


def coverage(evidence: Evidence, uuid: str | None, faultless: bool) -> Coverage:
    names = planned(evidence, uuid)
    workload_counters = [
        evidence.workload_counters[uuid, name]
        for name in names
        if evidence.workload_counters[uuid, name].checked_calls
    ]
    calls = sum(tally.checked_calls for tally in workload_counters)
    seconds = sum(_seconds(evidence, tally) for tally in workload_counters)
    rules_out = faultless and calls >= _RULE_OF_THREE
    return Coverage(
        dtypes=sorted({dtype for tally in workload_counters for dtype in tally.dtypes}),
        operations=sorted({operation for tally in workload_counters for operation in tally.operations}),
        checked_calls=calls,
        seconds=round(seconds, 2),
        shares=evidence.shares[uuid],
        rules_out_one_in_calls=int(calls / _RULE_OF_THREE) if rules_out else None,
        rules_out_one_in_seconds=round(seconds / _RULE_OF_THREE, 2) if rules_out else None,
    )


def idle_workloads(
    evidence: Evidence, uuid: str | None, reports: Sequence[WorkloadReport]
) -> Iterator[Notice]:
    """Those that apply and checked nothing, or all of them if nothing at all was checked."""
    names = planned(evidence, uuid)
    idle = [report for report in reports if report.name in names and report.status == "skipped"]
    for report in idle:
        if len(idle) == len(names) or not evidence.workload_counters[uuid, report.name].skip_reason:
            otherwise = (
                "" if report.name in (DOCTOR, REPRO, BENCH) else f", or do without it: `--skip {report.name}`"
            )
            step = f"Remove the cause and run again{otherwise}."
            yield Notice(uuid, f"`{report.name}` checked nothing: {report.reason}.", step)


def untested_memory(
    evidence: Evidence, uuid: str | None, reports: Sequence[WorkloadReport]
) -> Iterator[Notice]:
    swept = any(report.name == "memory" and report.status == "ok" for report in reports)
    if not swept or evidence.started.traits.injects_faults:
        return
    asked, tested = evidence.started.memory_share, evidence.shares[uuid].get("total-memory")
    step = (
        "Close the programs that hold GPU memory (`nvidia-smi` lists them), or ask for less with `--memory`."
    )
    if tested is None:
        yield Notice(uuid, "The pattern test of GPU memory did not run.", step)
        return
    # On a small card, what we leave to a display would otherwise rule out a pass.
    gpu = next(gpu for gpu in evidence.survey.gpus if gpu.uuid == uuid)
    testable = tested.of - (gpu.display_bytes + gpu.process_bytes if gpu.display else 0)
    if tested.reached < _LEAST_MEMORY_SHARE * min(1, (asked or 1) / DEFAULT_MEMORY_SHARE) * testable:
        sizes = f"{tested.reached / GIB:.3g} of {tested.of / GIB:.3g} GiB"
        yield Notice(
            uuid, f"Only {tested.reached / tested.of:.0%} of the GPU's memory was tested ({sizes}).", step
        )
