"""Reports what was tested on one GPU or on the host, and what is missing for a pass.

In every function, a `uuid` of None means the host.
"""

import math
from collections.abc import Iterator, Sequence
from statistics import fmean

from stressgpu.diagnose.evidence import Evidence
from stressgpu.diagnose.workload_counters import WorkloadCounter
from stressgpu.model.faults import Fault
from stressgpu.model.machine import DEFAULT_MEMORY_SHARE, GIB
from stressgpu.model.report import Coverage, Notice, Skip, WorkloadReport

# N calls without a fault rule out errors more frequent than 1 in N / 3 calls (95% confidence).
_RULE_OF_THREE = -math.log(0.05)
_MIN_MEMORY_SHARE = 0.5  # of the GPU's memory that a pass requires, unless the user requested for less


def planned(evidence: Evidence, uuid: str | None) -> tuple[str, ...]:
    """Returns the names of the workloads that the run planned."""
    return evidence.started.host_workloads if uuid is None else evidence.started.gpu_workloads


def _seconds(evidence: Evidence, counter: WorkloadCounter) -> float:
    """Returns how long the workload ran, including a trial that has not ended."""
    return counter.seconds + (evidence.last_time - counter.running_since if counter.running_since else 0.0)


def _workload_report(
    evidence: Evidence, name: str, counter: WorkloadCounter, faults: Sequence[Fault]
) -> WorkloadReport:
    report = WorkloadReport(
        name=name,
        status="ok",
        reason=None,
        seconds=round(_seconds(evidence, counter), 2),
        calls=counter.calls,
        checked_calls=counter.checked_calls,
        skipped=[Skip(skip.case, skip.reason) for skip in counter.skips],
    )
    if failed := [fault for fault in faults if fault.workload == name]:
        report.status, report.reason = "failed", failed[0].detail
    elif not counter.checked_calls:
        report.status = "skipped"
        report.reason = counter.skip_reason or next(
            (skip.reason for skip in counter.skips[::-1]), "the run did not reach this workload"
        )
    if counter.heaviest:
        report.heaviest_case, case = counter.heaviest
        report.tflops = (
            float(f"{case.flops / case.seconds / 1e12:.4g}") if case.flops and case.seconds else None
        )
        report.watts = round(fmean(case.watts), 1) if case.watts else None
    transfers = ((label, case) for label, case in counter.steady.items() if case.bytes and case.seconds)
    report.gigabytes_per_second = {
        label: round(case.bytes / case.seconds / 1e9, 2) for label, case in transfers
    }
    return report


def workloads(evidence: Evidence, uuid: str | None, faults: Sequence[Fault]) -> list[WorkloadReport]:
    """Returns a report for each planned workload, and then for each excluded workload."""
    excluded = (
        name
        for (gpu, name), counter in list(evidence.workload_counters.items())
        if gpu == uuid and counter.skips
    )
    names = dict.fromkeys([*planned(evidence, uuid), *excluded])
    return [
        _workload_report(evidence, name, evidence.workload_counters[uuid, name], faults) for name in names
    ]


def coverage(evidence: Evidence, uuid: str | None, faultless: bool) -> Coverage:
    """Returns what was checked and, if there was no fault, the error rate that this rules out."""
    names = planned(evidence, uuid)
    counters = [
        evidence.workload_counters[uuid, name]
        for name in names
        if evidence.workload_counters[uuid, name].checked_calls
    ]
    calls = sum(counter.checked_calls for counter in counters)
    seconds = sum(_seconds(evidence, counter) for counter in counters)
    can_bound_rate = faultless and calls >= _RULE_OF_THREE
    return Coverage(
        dtypes=sorted({dtype for counter in counters for dtype in counter.dtypes}),
        operations=sorted({operation for counter in counters for operation in counter.operations}),
        checked_calls=calls,
        seconds=round(seconds, 2),
        shares=evidence.shares[uuid],
        rules_out_one_in_calls=int(calls / _RULE_OF_THREE) if can_bound_rate else None,
        rules_out_one_in_seconds=round(seconds / _RULE_OF_THREE, 2) if can_bound_rate else None,
    )


def idle_workloads(
    evidence: Evidence, uuid: str | None, reports: Sequence[WorkloadReport]
) -> Iterator[Notice]:
    """Yields a notice for each workload that applies but checked nothing.

    If no workload checked anything, those that do not apply get a notice too.
    """
    names = planned(evidence, uuid)
    idle = [report for report in reports if report.name in names and report.status == "skipped"]
    for report in idle:
        if len(idle) == len(names) or not evidence.workload_counters[uuid, report.name].skip_reason:
            can_skip = evidence.started.traits.validates_hardware
            alternative = f", or exclude this workload with `--skip {report.name}`" if can_skip else ""
            step = f"Fix the cause and run again{alternative}."
            yield Notice(uuid, f"`{report.name}` checked nothing: {report.reason}.", step)


def untested_memory(
    evidence: Evidence, uuid: str | None, reports: Sequence[WorkloadReport]
) -> Iterator[Notice]:
    """Yields a notice if the `memory` workload passed, but tested too little of the GPU's memory."""
    memory_test_passed = any(report.name == "memory" and report.status == "ok" for report in reports)
    if not memory_test_passed or evidence.started.traits.injects_faults:
        return
    requested, tested = evidence.started.memory_share, evidence.shares[uuid].get("total-memory")
    step = "Close the programs that use GPU memory (`nvidia-smi` lists them), or test less with `--memory`."
    if tested is None:
        yield Notice(uuid, "The pattern test of GPU memory did not run.", step)
        return
    # Memory that is left free for a display does not count. Otherwise a small GPU could never pass.
    gpu = next(gpu for gpu in evidence.discovery.gpus if gpu.uuid == uuid)
    testable = tested.of - (gpu.display_bytes + gpu.process_bytes if gpu.display else 0)
    if tested.reached < _MIN_MEMORY_SHARE * min(1, (requested or 1) / DEFAULT_MEMORY_SHARE) * testable:
        sizes = f"{tested.reached / GIB:.3g} of {tested.of / GIB:.3g} GiB"
        yield Notice(
            uuid, f"Only {tested.reached / tested.of:.0%} of the GPU's memory was tested ({sizes}).", step
        )
