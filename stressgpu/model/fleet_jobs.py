"""The records that `fleet` stores about its jobs, so that `report` can summarise them without a scheduler."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

FLEET_FILE, JOB_FILE, JOB_LOG = "fleet.json", "slurm-job.json", "slurm.log"
# A node's name must be safe as a folder name and as a command-line argument.
NODE_NAME = r"^[A-Za-z0-9_][A-Za-z0-9_.-]{0,199}\Z"

JobState = Literal[
    "unsubmitted", "queued", "running", "exited", "drained", "refused", "never-started", "timed-out",
    "node-failed", "preempted", "requeued", "cancelled", "killed", "stuck", "unknown",
]  # fmt: skip
ACTIVE_STATES: tuple[JobState, ...] = ("unsubmitted", "queued", "running")
NEVER_RAN_STATES: tuple[JobState, ...] = ("unsubmitted", "drained", "refused", "never-started")


class FleetRecord(Struct, kw_only=True):
    """The content of FLEET_FILE."""

    format: int
    simulated: bool
    started: float
    job_name: str
    nodes: list[Annotated[str, Meta(pattern=NODE_NAME)]]
    strict: bool = False


class Job(Struct, frozen=True, kw_only=True):
    """The last known state of one node's job: the content of JOB_FILE."""

    node: str
    simulated: bool
    planned: float  # the Unix time at which the fleet started
    state: JobState = "unsubmitted"  # `drained` is used for any node that accepts no jobs
    id: str | None = None
    detail: str = ""  # usually quotes the scheduler
    exit_code: int | None = None
