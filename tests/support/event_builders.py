"""Builds journals for tests, event by event."""

from msgspec.structs import replace

from stressgpu.diagnose.build_report import build_report
from stressgpu.diagnose.evidence import Evidence
from stressgpu.model import events
from stressgpu.model.installation import Installation
from stressgpu.model.machine import GIB, Gpu
from stressgpu.model.trials import Conditions

CUDNN = "/opt/ours/libcudnn.so.9"
START = 1_700_000_000.0
FINISHED = events.RunEnded(how="finished")


def card(index=0, **changes):
    """Returns a test GPU."""
    gpu = Gpu(
        uuid=f"GPU-{index}",
        index=index,
        name="Test GPU",
        capability=90,
        multiprocessors=100,
        total_bytes=100 * GIB,
        process_bytes=GIB // 2,
        call_flops=10**12,
        power_limit_watts=300.0,
        link_width=16,
        link_generation=4,
    )
    return replace(gpu, **changes)


def installed(**facts):
    """Returns the event that records these facts about the installation."""
    return events.InstallationInspected(installation=Installation(**facts))


def worked(gpu, workload, **changes):
    """Returns an event for one second of checked work."""
    work = events.WorkDone(
        gpu=gpu, workload=workload, case="small", op=workload, seconds=1.0, calls=300, checked_calls=300
    )
    return replace(work, **changes)


def trial(gpu, workload, *inside):
    """Returns a trial's start and end events, with the given events between them."""
    return [
        events.TrialStarted(gpu=gpu, workload=workload, seconds=1.0, conditions=Conditions()),
        *inside,
        events.TrialEnded(gpu=gpu, workload=workload, seconds=1.0),
    ]


def memory_covered(gpu, gib):
    return [
        events.CoverageReached(gpu=gpu, what="free-memory", reached=int(gib * GIB), of=int(gib * GIB / 0.95)),
        events.CoverageReached(gpu=gpu, what="total-memory", reached=int(gib * GIB), of=100 * GIB),
    ]


def journal(*extra, gpus=None, planned=("conv",), idle=(), end=FINISHED, **options):
    """Returns the events of a run, with `extra` before its end.

    Every planned workload checks something, except the (gpu, workload) pairs in `idle`.
    """
    gpus = (card(0), card(1)) if gpus is None else tuple(gpus)
    started = events.RunStarted(
        format=events.FORMAT,
        version="0",
        command="burn",
        seed=7,
        simulated=False,
        seconds=60,
        gpu_workloads=planned,
        host_workloads=("host",),
    )
    lines = [replace(started, **options), events.GpusFound(gpus=gpus, driver="1", cudnn=CUDNN)]
    for pair in [*((gpu.uuid, name) for gpu in gpus for name in planned), (None, "host")]:
        if pair not in idle:
            lines += trial(*pair, worked(*pair))
    return [*lines, *extra, *filter(None, [end])]


def evidence_of(lines):
    """Returns the evidence from these events.

    An event's time is in seconds since the run started. An event without one gets the previous event's time.
    """
    evidence, now = Evidence(), 0.0
    for event in lines:
        now = event.time or now
        evidence.add(replace(event, time=START + now))
    return evidence


def judged(lines):
    """Returns the report for these events."""
    return build_report(evidence_of(lines))


def report_of(*extra, **options):
    """Returns the report for `journal(*extra, **options)`."""
    return judged(journal(*extra, **options))


def verdicts(report):
    """Returns the verdict of each GPU, and then the host's."""
    return [part.verdict for part in (*report.gpus, report.host)]


def causes(report):
    return [finding.cause for finding in report.findings]


def answer(report):
    """Returns the run's verdict, followed by the cause of each finding."""
    return report.verdict, *causes(report)
