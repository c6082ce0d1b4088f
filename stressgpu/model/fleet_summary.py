"""The summary of many runs: what their `report.json` holds."""

from typing import Literal

from msgspec import Struct

from stressgpu.model.fleet_jobs import Job, JobState
from stressgpu.model.report import EXIT_CODES, Finding, Verdict

RunState = Literal["finished", "interrupted", "unfinished", "unreadable", "missing", "not-a-burn"]
Scope = Literal["all", "some", "alone", "no-peers"]


class Node(Struct, kw_only=True):
    """One run, or a node that has none. A node that was run twice is listed twice."""

    node: str
    verdict: Verdict
    state: RunState | JobState
    simulated: bool
    reasons: list[str] = []  # why it is no pass, beside its findings
    next_step: str | None = None
    notes: list[str] = []
    run: str | None = None
    page: str | None = None  # the run's report.html, if that is up to date
    job: Job | None = None
    started: float | None = None
    seconds: float | None = None
    gpu_count: int | None = None
    driver: str | None = None
    cudnn: str | None = None


class NodeFinding(Finding, kw_only=True):
    node: str
    run: str


class NodeWarning(Struct, frozen=True, kw_only=True):
    """`run` is the run's own. The other kinds come from comparing runs."""

    node: str
    run: str
    kind: Literal["run", "differs", "outlier", "old"]
    gpu: str | None
    message: str
    next_step: str


class Reading(Struct, frozen=True, omit_defaults=True):
    """`median` is that of the GPUs of the same model that did the same work."""

    value: float
    median: float
    outlier: bool = False


class NodeGpu(Struct, kw_only=True):
    node: str
    run: str
    uuid: str
    index: int
    name: str
    verdict: Verdict
    hardware_tested: bool
    serial: str | None
    vbios: str | None
    total_bytes: int | None
    power_limit_watts: float | None
    readings: dict[str, Reading] = {}


class SharedFailure(Struct, kw_only=True):
    """Peers have the same software, and did the work that failed. They include `nodes`."""

    failure: str
    software: str
    scope: Scope
    nodes: list[str]
    peers: int
    spared_with_other_software: int


class SetAside(Struct):
    run: str
    reason: str


class Summary(Struct, kw_only=True):
    format: int
    verdict: Verdict
    simulated: bool  # if any run was
    mixed: bool  # real runs with simulated ones
    command: str
    version: str
    strict: bool
    counts: dict[Verdict, int]  # of nodes, each by its worst run
    pull: list[str]
    investigate: list[str]
    run_again: list[str]
    nodes: list[Node]  # the worst first
    findings: list[NodeFinding]
    failures: list[SharedFailure]
    warnings: list[NodeWarning]
    set_aside: list[SetAside]
    gpus: list[NodeGpu]

    @property
    def exit_code(self) -> int:
        return EXIT_CODES[self.verdict]
