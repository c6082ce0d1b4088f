"""What `fleet` writes down about its jobs, so that `report` can gather them without Slurm."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

FLEET_FILE, JOB_FILE, JOB_LOG = "fleet.json", "slurm-job.json", "slurm.log"
# It names a folder, and is a word on Slurm's command lines.
NODE_NAME = r"^[A-Za-z0-9_][A-Za-z0-9_.-]{0,199}\Z"

JobState = Literal[
    "unsubmitted", "queued", "running", "exited", "drained", "refused", "never-started", "timed-out",
    "node-failed", "preempted", "requeued", "cancelled", "killed", "stuck", "unknown",
]  # fmt: skip
OPEN: tuple[JobState, ...] = ("unsubmitted", "queued", "running")


class FleetRecord(Struct, kw_only=True):
    format: int
    simulated: bool
    started: float
    job_name: str
    nodes: list[Annotated[str, Meta(pattern=NODE_NAME)]]
    strict: bool = False


class Job(Struct, frozen=True, kw_only=True):
    """The last that was known of one node's job. `drained` stands for any node that takes no jobs."""

    node: str
    simulated: bool
    planned: float  # the Unix time
    state: JobState = "unsubmitted"
    id: str | None = None
    detail: str = ""  # mostly in Slurm's words
    exit_code: int | None = None
