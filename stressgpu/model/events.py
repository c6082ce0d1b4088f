"""Events: the journal's lines. Each is stamped with the Unix time when it was journalled."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from stressgpu.model.bench import Clock, EarlierBench, Section
from stressgpu.model.commands import CommandTraits, traits_of
from stressgpu.model.experiments import Change
from stressgpu.model.faults import Fault
from stressgpu.model.installation import GpuState, Installation
from stressgpu.model.machine import Gpu
from stressgpu.model.repro import Reproducer, Target
from stressgpu.model.run_origin import Origin
from stressgpu.model.text_facts import TextFacts
from stressgpu.model.totals import TelemetryTotals, WorkTotals
from stressgpu.model.trials import Conditions, ReproCondition, Setup

FORMAT = 1


class _Event(Struct, frozen=True, kw_only=True, omit_defaults=True, tag_field="event"):
    time: Annotated[float, Meta(ge=0, lt=2**37)] = 0.0  # any later has no date


class RunStarted(_Event, frozen=True, kw_only=True, tag="run-started"):
    format: int
    version: str
    command: str
    seed: int
    simulated: bool
    seconds: float
    gpu_workloads: tuple[str, ...]
    host_workloads: tuple[str, ...]
    strict: bool = False
    memory_share: float | None = None  # of free GPU memory, if the user chose it
    system: dict[str, str] = {}
    arguments: tuple[str, ...] = ()  # of the command line, after `stressgpu`
    origin: Origin | None = None

    @property
    def traits(self) -> CommandTraits:
        return traits_of(self.command)


class GpusFound(_Event, frozen=True, kw_only=True, tag="surveyed"):
    """The GPUs that the run will test."""

    gpus: tuple[Gpu, ...]
    driver: str | None = None
    cudnn: str | None = None  # the library that was chosen
    other_cudnn: tuple[str, ...] = ()
    init_error: str | None = None  # from cuInit


class LibrariesMapped(_Event, frozen=True, kw_only=True, tag="libraries-mapped"):
    version: str
    files: tuple[str, ...]
    cuda_version: int | None = None  # what this cuDNN was built for, as 12090 for 12.9
    pinned: bool = True  # if not, the loader chose the sub-libraries, as it would for the user's program


class InstallationInspected(_Event, frozen=True, kw_only=True, tag="inspected"):
    installation: Installation


class GpusInspected(_Event, frozen=True, kw_only=True, tag="gpus-inspected"):
    """Taken while stressgpu itself holds no GPU memory."""

    states: tuple[GpuState, ...]


class TrialStarted(_Event, frozen=True, kw_only=True, tag="trial-started"):
    gpu: str | None
    workload: str
    seconds: float
    conditions: Conditions


class TrialEnded(_Event, frozen=True, kw_only=True, tag="trial-ended"):
    gpu: str | None
    workload: str
    seconds: float


class WorkDone(_Event, frozen=True, kw_only=True, tag="worked"):
    """What one case has done since it last reported. `steady` means nothing but its loop ran."""

    gpu: str | None
    workload: str
    case: str
    op: str
    seconds: float
    calls: int
    checked_calls: int
    dtype: str | None = None
    flops: int = 0
    bytes: int = 0
    steady: bool = False
    waited: float = 0.0  # of its seconds, those spent on set-up or on working out the right answer


class CoverageReached(_Event, frozen=True, kw_only=True, tag="covered"):
    """How much of something a workload reached."""

    gpu: str | None
    what: Literal["free-memory", "total-memory", "retained-memory", "multiprocessors", "cores", "ram"]
    reached: int
    of: int


class Skipped(_Event, frozen=True, kw_only=True, tag="skipped"):
    """A case that did not run. `applies` is false if this machine could never run it."""

    gpu: str | None
    workload: str
    reason: str
    case: str | None = None
    applies: bool = True


class FaultSeen(_Event, frozen=True, kw_only=True, tag="fault"):
    fault: Fault


class FaultRepeated(_Event, frozen=True, kw_only=True, tag="fault-repeated"):
    identity: str
    count: int


class WarningIssued(_Event, frozen=True, kw_only=True, tag="warning"):
    gpu: str | None
    message: str
    next_step: str


class WorkIncomplete(_Event, frozen=True, kw_only=True, tag="fell-short"):
    """Planned work could not be done, so the run cannot pass."""

    gpu: str | None
    message: str
    next_step: str
    cause: str | None = None


class TelemetrySample(_Event, frozen=True, kw_only=True, tag="telemetry"):
    """One reading of a GPU. None means unsupported, never zero."""

    gpu: str
    watts: float | None = None
    celsius: int | None = None
    sm_mhz: int | None = None
    memory_mhz: int | None = None
    clock_events: int | None = None
    free_bytes: int | None = None
    ecc_corrected: int | None = None
    ecc_uncorrected: int | None = None
    rows_remapped: int | None = None
    remap_pending: bool | None = None
    remap_failed: bool | None = None
    sram_failed: bool | None = None  # over its life, more uncorrectable errors than NVIDIA allows
    pcie_replays: int | None = None
    link_width: int | None = None
    link_generation: int | None = None
    xids: tuple[int, ...] | None = None
    lost: bool = False


class InjectedFaultChecked(_Event, frozen=True, kw_only=True, tag="plant"):
    gpu: str | None
    plant: str
    caught: bool
    detail: str


class InvestigationStarted(_Event, frozen=True, kw_only=True, tag="inquiry"):
    """Triage takes up a fault. `controls` is the number of comparisons that its tests are corrected for."""

    inquiry: int
    fault: Fault
    controls: int


class ExperimentRan(_Event, frozen=True, kw_only=True, tag="experiment"):
    """Some tries of one experiment. `problem` says why there could be no more."""

    inquiry: int
    change: Change
    description: str
    gpu: str | None
    subject: str = ""  # which variable or copy was changed
    setup: Setup | None = None
    tries: int = 0
    failures: int = 0
    calls: int = 0
    checked_calls: int = 0
    places: tuple[str, ...] = ()  # where the wrong values lay, in each failure
    problem: str | None = None


class TextRead(_Event, frozen=True, kw_only=True, tag="text-read"):
    facts: TextFacts


class ReproTargetRead(_Event, frozen=True, kw_only=True, tag="target"):
    target: Target


class ReplayRan(_Event, frozen=True, kw_only=True, tag="replay"):
    """One try of `repro`, in a fresh process. With a `problem` it did not count as one."""

    gpu: str | None
    condition: ReproCondition
    error: str | None = None  # if it failed
    provoked: bool = False
    free_bytes: int | None = None  # that the condition left
    problem: str | None = None


class ReproducerMade(_Event, frozen=True, kw_only=True, tag="reproducer"):
    """Replaces any earlier account of the same file."""

    reproducer: Reproducer


class TimingSamples(_Event, frozen=True, kw_only=True, tag="timed"):
    """One pass's samples of one step, all from calls whose results were right."""

    gpu: str
    section: Section
    name: str
    clock: Clock
    work: str
    engine: int | None = None
    flops: Annotated[int, Meta(ge=0, lt=2**62)] = 0
    nanoseconds: tuple[Annotated[int, Meta(ge=0, lt=10**15)], ...] = ()
    # From a worker, and never journalled: when each began and ended, and its calls.
    batches: tuple[tuple[int, int, int], ...] = ()


class ComparedWith(_Event, frozen=True, kw_only=True, tag="compared-with"):
    earlier: EarlierBench


class RunEnded(_Event, frozen=True, kw_only=True, tag="run-ended"):
    how: Literal["finished", "interrupted", "fail-fast", "bug"]
    detail: str = ""


# No run writes the next four. They are learnt afterwards, and bear the time of the event before them.


class DamagedLines(_Event, frozen=True, kw_only=True, tag="damaged"):
    """Stands for lines of the journal that cannot be read, starting with this one."""

    line: int
    lines: int = 1


class StillRunning(_Event, frozen=True, kw_only=True, tag="still-going"):
    """The run had not ended when its journal was read."""


class Rebooted(_Event, frozen=True, kw_only=True, tag="rebooted"):
    """The run's machine next started this long after the last event."""

    seconds_later: float
    shut_down: bool | None = None  # in good order, before that; None if the system keeps no record


class TotalsRecorded(_Event, frozen=True, kw_only=True, tag="totals"):
    """In a bundle's thinned journal: what all the readings came to, with those that were left out."""

    cards: dict[str, TelemetryTotals]
    work: tuple[WorkTotals, ...]


Event = (
    RunStarted
    | GpusFound
    | LibrariesMapped
    | TrialStarted
    | TrialEnded
    | WorkDone
    | CoverageReached
    | Skipped
    | FaultSeen
    | FaultRepeated
    | WarningIssued
    | WorkIncomplete
    | TelemetrySample
    | InjectedFaultChecked
    | RunEnded
    | InstallationInspected
    | GpusInspected
    | InvestigationStarted
    | ExperimentRan
    | TextRead
    | ReproTargetRead
    | ReplayRan
    | ReproducerMade
    | TimingSamples
    | ComparedWith
    | DamagedLines
    | StillRunning
    | Rebooted
    | TotalsRecorded
)
