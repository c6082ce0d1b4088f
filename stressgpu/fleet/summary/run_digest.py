"""The little that a summary keeps of each run. A thousand whole reports would not fit its memory."""

from dataclasses import dataclass, field

from stressgpu.fleet.summary.gpu_metrics import Measured, measure
from stressgpu.model.events import RunStarted
from stressgpu.model.faults import Fault
from stressgpu.model.fleet_jobs import Job
from stressgpu.model.report import Finding, GpuReport, Notice, Report, Verdict
from stressgpu.model.run_origin import Origin

FAULTY: tuple[Verdict, ...] = ("hardware", "inconclusive", "software")
NEVER_RAN = ("unsubmitted", "drained", "refused", "never-started")


def short(host: str) -> str:
    return host.partition(".")[0]


@dataclass(frozen=True)
class GpuDigest:
    uuid: str
    index: int
    model: str
    verdict: Verdict
    tested: bool
    serial: str | None
    vbios: str | None
    total_bytes: int | None
    power_limit_watts: float | None
    measured: dict[str, Measured]


@dataclass(frozen=True)
class Digest:
    started: RunStarted
    ended: str | None  # how
    verdict: Verdict
    seconds: float
    driver: str | None
    cudnn: str | None
    cards: list[GpuDigest]
    findings: list[Finding]
    shortfalls: list[Notice]
    warnings: list[Notice]
    faults: list[Fault]
    done: frozenset[str]  # the workloads that checked something
    bug: bool

    @property
    def is_burn(self) -> bool:
        return self.started.traits.validates_hardware

    @property
    def shows_a_fault(self) -> bool:
        """The verdict of `explain` is about a text, which could have come from any machine."""
        return self.verdict in FAULTY and self.started.traits.runs_work

    @property
    def hosts(self) -> tuple[str, ...]:
        """Slurm's name for it, then its own. Never $HOSTNAME, which srun hands on from another machine."""
        origin = self.started.origin or Origin()
        return (*([origin.slurm_node] if origin.slurm_node else origin.hosts[2:]), *origin.hosts[:1])

    @property
    def host(self) -> str | None:
        return next(iter(self.hosts), None)

    def ran_on(self, node: str) -> bool:
        return short(node) in map(short, self.hosts)

    @property
    def uuids(self) -> frozenset[str]:
        return frozenset(card.uuid for card in self.cards)


@dataclass
class NodeRun:
    """With no digest, `problem` says what could not be read. With neither, nothing was there."""

    path: str | None
    folder_name: str
    digest: Digest | None = None
    job: Job | None = None
    problem: str | None = None
    last_words: str = ""  # of the job's log
    page: str | None = None
    node: str = ""
    doubts: list[str] = field(default_factory=list)  # each forbids a pass
    notes: list[str] = field(default_factory=list)

    @property
    def simulated(self) -> bool | None:
        """None if nothing shows which. `explain` runs on no machine, real or not."""
        if self.digest and self.digest.started.traits.runs_work:
            return self.digest.started.simulated
        return self.job.simulated if self.job else None

    @property
    def time(self) -> float:
        return self.digest.started.time if self.digest else self.job.planned if self.job else 0.0


Read = tuple[NodeRun, Digest]


def _card(gpu: GpuReport) -> GpuDigest:
    model = gpu.name + " (MIG instance)" * gpu.mig_instance
    return GpuDigest(
        gpu.uuid, gpu.index, model, gpu.verdict, gpu.hardware_tested, gpu.serial, gpu.vbios,
        gpu.total_bytes, gpu.power_limit_watts, measure(gpu),
    )  # fmt: skip


def digest(report: Report, started: RunStarted, ended: str | None) -> Digest:
    workloads = [*report.host.workloads, *(each for gpu in report.gpus for each in gpu.workloads)]
    return Digest(
        started=started,
        ended=ended,
        verdict=report.verdict,
        seconds=report.seconds,
        driver=report.driver,
        cudnn=report.cudnn.version,
        cards=[_card(gpu) for gpu in report.gpus],
        findings=report.findings,
        shortfalls=report.shortfalls,
        warnings=report.warnings,
        faults=[fault for fault in report.faults if not fault.provoked],
        done=frozenset(each.name for each in workloads if each.checked_calls),
        bug=bool(report.bug),
    )
