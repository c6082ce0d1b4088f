"""What `repro` is asked to run, and what comes of running it."""

from typing import Literal

from msgspec import Struct

from stressgpu.model.cases import ConvForward, CudnnCase, ListedCase
from stressgpu.model.faults import Fault
from stressgpu.model.trials import ReproCondition

# The least work that shows a handle to be usable.
HANDLE_TEST_CONV = ConvForward(
    dtype="fp32",
    input=(2, 16, 16, 16),
    filter=(16, 16, 3, 3),
    padding=(1, 1),
    stride=(1, 1),
    dilation=(1, 1),
    rebuild="handle",
)


class LeftOut(Struct, frozen=True):
    """Work in a log that cannot be replayed."""

    name: str
    reason: str
    count: int = 1


class Target(Struct, frozen=True, kw_only=True):
    kind: Literal["recipe", "case", "run", "cudnn-log", "pytorch"]
    name: str
    cases: tuple[ListedCase, ...]  # the failing or last call first
    left_out: tuple[LeftOut, ...] = ()
    missed: str | None = None  # the call that failed there, if it is among no case
    notes: tuple[str, ...] = ()  # sentences: what failed there, and where a replay differs from the original


class Replay(Struct, kw_only=True):
    """Every try under one condition, on one GPU. The interval is exact, two-sided and at 95%."""

    condition: ReproCondition
    gpu: str | None
    tries: int
    failures: int
    interval: tuple[float, float]  # of the share of tries that fail
    provoked: bool  # the condition causes these failures on purpose
    errors: list[str]
    fails_with_free_bytes: int | None = None  # the threshold lies between these two
    works_with_free_bytes: int | None = None
    problem: str | None = None  # why there were no more tries


class Reproducer(Struct, frozen=True, kw_only=True):
    """One standalone C++ file. The fault's conditions give its processes, pulse, memory and set-up."""

    file: str  # within the run folder
    fault: Fault
    case: CudnnCase
    shrunk_from: CudnnCase | None = None
    calls: int = 1  # that each process makes
    launches: int = 1  # of fresh processes, one after another
    outcome: Literal["not-run", "fault-shown", "other-fault", "no-fault"] = "not-run"  # of this very file
    detail: str = ""  # what it printed last, or why it was not run
