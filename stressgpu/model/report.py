"""The report: what `report.json` holds."""

from typing import Literal

from msgspec import Struct

from stressgpu.model.bench import Comparison, Measurement
from stressgpu.model.cases import ListedCase
from stressgpu.model.causes import Confidence, Side
from stressgpu.model.commands import CommandTraits, traits_of
from stressgpu.model.experiments import Change, Outcome
from stressgpu.model.faults import Fault
from stressgpu.model.repro import Replay, Reproducer, Target

Verdict = Literal["hardware", "inconclusive", "software", "incomplete", "pass"]
# Worst first.
EXIT_CODES: dict[Verdict, int] = {"hardware": 3, "inconclusive": 5, "software": 4, "incomplete": 6, "pass": 0}


class Finding(Struct, kw_only=True):
    cause: str
    side: Side
    confidence: Confidence
    gpu: str | None
    evidence: list[str]
    next_step: str


class Notice(Struct, frozen=True):
    gpu: str | None
    message: str
    next_step: str


class Check(Struct, frozen=True, kw_only=True):
    """One look at the installation. A `note` is unusual, but no reason to doubt a burn."""

    name: str
    status: Literal["ok", "note", "warning", "unknown"]
    message: str
    next_step: str = ""
    gpu: str | None = None


class Experiment(Struct, kw_only=True):
    """`outcome` is `passes` only where the difference from the baseline is beyond chance."""

    inquiry: int
    change: Change
    description: str
    gpu: str | None
    outcome: Outcome
    failures: int
    tries: int
    calls: int
    p: float | None
    problem: str | None


class Skip(Struct):
    case: str | None
    reason: str


class WorkloadReport(Struct, kw_only=True):
    name: str
    status: Literal["ok", "failed", "skipped"]
    reason: str | None
    seconds: float
    calls: int
    checked_calls: int
    heaviest_case: str | None = None
    tflops: float | None = None
    watts: float | None = None
    gigabytes_per_second: dict[str, float] = {}  # by case
    skipped: list[Skip] = []


class Share(Struct):
    reached: int
    of: int


class Coverage(Struct, kw_only=True):
    """`shares` is keyed as `Covered.what` is."""

    dtypes: list[str]
    operations: list[str]
    checked_calls: int
    seconds: float
    shares: dict[str, Share]
    # A fault that strikes this work at random, at least this often, had 19 chances in 20 of being seen.
    rules_out_one_in_calls: int | None
    rules_out_one_in_seconds: float | None


class Telemetry(Struct, kw_only=True):
    """Counters are the change during the run. None means that the GPU does not report it."""

    samples: int = 0
    peak_watts: float | None = None
    peak_celsius: int | None = None
    ecc_corrected: int | None = None
    ecc_uncorrected: int | None = None
    rows_remapped: int | None = None
    pcie_replays: int | None = None
    xids: list[int] | None = None
    link_width: int | None = None
    link_generation: int | None = None
    most_link_width: int | None = None
    most_link_generation: int | None = None


class GpuReport(Struct, kw_only=True):
    uuid: str
    index: int
    name: str
    verdict: Verdict
    hardware_tested: bool
    mig_instance: bool
    power_limit_watts: float | None
    workloads: list[WorkloadReport]
    coverage: Coverage
    telemetry: Telemetry
    serial: str | None = None
    vbios: str | None = None
    pci_address: str | None = None
    total_bytes: int | None = None


class HostReport(Struct, kw_only=True):
    verdict: Verdict
    workloads: list[WorkloadReport]
    coverage: Coverage


class OtherCudnn(Struct):
    library: str
    command: str


class Cudnn(Struct):
    version: str | None
    files: list[str]
    others: list[OtherCudnn]
    cuda_version: int | None = None  # what it was built for, as 12090 for 12.9


class InjectedFaultReport(Struct):
    gpu: str | None
    plant: str
    caught: bool
    detail: str


class Fact(Struct, frozen=True):
    """Something that `explain` found in its text."""

    name: str
    value: str


class Report(Struct, kw_only=True):
    format: int
    verdict: Verdict
    simulated: bool
    command: str
    version: str
    seed: int
    started: float
    seconds: float
    system: dict[str, str]
    driver: str | None
    cudnn: Cudnn
    findings: list[Finding]
    shortfalls: list[Notice]  # why planned work did not run
    warnings: list[Notice]
    gpus: list[GpuReport]
    host: HostReport
    faults: list[Fault]
    cases: list[ListedCase]  # those that `repro` was given, then each distinct fault's, then shrunk ones
    plants: list[InjectedFaultReport]
    bug: str | None = None  # in stressgpu itself
    checks: list[Check] = []
    experiments: list[Experiment] = []
    arguments: list[str] = []  # of the command line, after `stressgpu`
    variables: dict[str, str] = {}  # those that change what CUDA, cuDNN or the loader does
    facts: list[Fact] = []
    target: Target | None = None
    replays: list[Replay] = []
    reproducers: list[Reproducer] = []
    timings: list[Measurement] = []
    comparison: Comparison | None = None

    @property
    def traits(self) -> CommandTraits:
        return traits_of(self.command)

    @property
    def exit_code(self) -> int:
        return 1 if self.bug else EXIT_CODES[self.verdict]
