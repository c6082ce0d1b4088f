"""Builds faults for tests, and the events of their investigations in the order that triage records them."""

import itertools
from dataclasses import dataclass

from msgspec.structs import replace

from stressgpu.model.cases import ConvForward, Engine, GemmCase
from stressgpu.model.events import ExperimentRan, FaultSeen, InvestigationStarted
from stressgpu.model.faults import Fault, Mismatch
from stressgpu.model.trials import Setup

CONV = ConvForward(
    dtype="bf16",
    input=(1, 16, 124, 1282, 722),
    filter=(16, 16, 1, 3, 3),
    padding=(0, 0, 0),
    stride=(1, 1, 1),
    dilation=(1, 1, 1),
    engine=Engine(1),
)
GEMM = GemmCase(dtype="bf16", m=64, n=64, k=64)
OTHER_CUDNN = "/opt/other/libcudnn.so.9"
CALLS = 100  # in each try
CLEAN = {
    "multiprocessors": False,
    "memory": False,
    "host": False,
}  # for each hardware test: whether it failed


def status(name="EXECUTION_FAILED", call="cudnnConvolutionForward", over=None, says=None, **changes):
    """Returns an error status as a worker reports it. `over` is the CUDA error, `says` cuDNN's last error."""
    name = f"CUDNN_STATUS_{name}" if call.startswith("cudnn") else name
    detail = f"{call} returned {name}" + (f", over {over}." if over else ".")
    fault = Fault(
        kind="status",
        detail=detail + (f" The library says: {says}" if says else ""),
        gpu="GPU-0",
        workload="conv",
        call=call,
        status=name,
        cuda_error=over,
        last_error=says,
        case=CONV,
        input_seed=1,
    )
    return replace(fault, **changes)


def no_handle(name="INTERNAL_ERROR", **changes):
    """Returns a failure of `cudnnCreate` in the preflight check."""
    return status(name, "cudnnCreate", **{"workload": "doctor", "input_seed": None, **changes})


def wrong(check="anchor", case=CONV, gpu="GPU-0", **how):
    """Returns a wrong result. `how` holds the fields of its `Mismatch`."""
    workload = {"conv-forward": "conv", "transfer": "pcie", "cpu": "host", "ram": "host"}.get(
        case.op, case.op
    )
    mismatch = Mismatch(check=check, **how)
    return Fault(
        kind="mismatch",
        detail="Wrong.",
        gpu=gpu,
        workload=workload,
        case=case,
        input_seed=1,
        mismatch=mismatch,
    )


def lost_worker(kind, case=CONV, gpu="GPU-0"):
    """Returns a fault of the kind "crash" or "hang"."""
    signal = "SIGSEGV" if kind == "crash" else None
    return Fault(kind=kind, detail="A worker was lost.", gpu=gpu, workload="conv", case=case, signal=signal)


def under(fault, **conditions):
    """Returns the fault with these conditions changed."""
    return replace(fault, conditions=replace(fault.conditions, **conditions))


def seen(*faults):
    """Returns an event for each fault."""
    return [FaultSeen(fault=fault) for fault in faults]


@dataclass(frozen=True)
class Change:
    """How one experiment behaves. It stops at its first failure, or after `most` tries."""

    fails: bool = False
    most: int = 1000
    calls: int = CALLS
    places: tuple[str, ...] = ()
    subject: str = ""
    setup: Setup | None = None
    problem: str | None = None


PASSES, FAILS, TOO_FEW = Change(), Change(fails=True), Change(most=1)
GOES_WRONG = Change(fails=True, places=("c at 8",))
NOT_RUN = Change(most=0, problem="there is none")
OTHER_COPY = Change(subject=OTHER_CUDNN)
EMPTY_CACHE = Change(setup=Setup(empty_cache=True))


def unset(name, **how):
    """Returns an experiment that unsets an environment variable."""
    return Change(subject=name, setup=Setup(variables=((name, None),)), **how)


def investigation(
    fault, baseline="x", parts=CLEAN, blocks=(3, 3, 6, 12), number=1, places=("y at 0",), **changes
):
    """Returns the events of a fault and of its investigation.

    `baseline` is a repeating pattern, with x for a try that fails and . for a try that passes. The changes
    have the journal's names, with _ instead of -. Failures use the `places` in turn.
    """
    experiments = {name.replace("_", "-"): change for name, change in changes.items()}
    outcomes, positions = itertools.cycle(baseline), itertools.cycle(places)
    starts = fault.input_seed is not None or fault.kind != "status"

    def event(name, change=PASSES, **counts):
        gpu = {"gpu": "GPU-1", "host": None}.get(name, fault.gpu)
        what = {"subject": change.subject, "setup": change.setup, "problem": change.problem}
        return ExperimentRan(
            inquiry=number, change=name, description=f"{name} {change.subject}", gpu=gpu, **what, **counts
        )

    def tried(name, failed, change=PASSES, places=()):
        checked = change.calls if starts or not failed else 0
        counts = {"calls": change.calls, "checked_calls": checked, "places": places}
        return event(name, change, tries=1, failures=int(failed), **counts)

    def unchanged(name, failed):
        return tried(name, failed, places=(next(positions),) if failed and fault.mismatch else ())

    controls = sum(change.problem is None for change in experiments.values())
    lines = [*seen(fault), InvestigationStarted(inquiry=number, fault=fault, controls=controls)]
    lines += [event(name, change) for name, change in experiments.items()]
    lines.append(unchanged("again", "x" in baseline))
    lines += [tried(name, failed) for name, failed in parts.items() if fault.gpu]
    if "x" not in baseline:
        gone = Change(problem="the fault did not come back")
        return lines + [event(name, gone) for name in experiments]
    left = {
        name: min(change.most, 1) if change.fails else change.most for name, change in experiments.items()
    }
    for block in blocks:
        lines += [unchanged("nothing", next(outcomes) == "x") for _ in range(block)]
        for name, change in experiments.items():
            tries = min(block, left[name])
            left[name] -= tries
            lines += [tried(name, change.fails, change, change.places)] * tries
    return lines
