"""What `fleet` needs from a cluster scheduler, and what it gives to one."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Protocol

from stressgpu.model.fleet_jobs import Job

# Covers a container's start, the preflight checks, the last round's overrun, a hang's timeout and the bundle.
_EXTRA_MINUTES, _EXTRA_FRACTION = 15, 0.02


@dataclass(frozen=True)
class JobSpec:
    """What the job on every node must run."""

    job_name: str  # the same for all of this fleet's jobs, and used by no other job
    folder: Path  # the fleet's folder, as an absolute path
    program: Sequence[str]  # the launcher, if any, and then the command that starts stressgpu
    burn_arguments: Sequence[str]
    minutes: float  # for the burn and its triage
    check_gpu_count: bool  # whether the burn must find as many GPUs as the scheduler lists for the node

    @property
    def time_limit_minutes(self) -> int:
        return math.ceil(self.minutes * (1 + _EXTRA_FRACTION)) + _EXTRA_MINUTES

    def burn_command(self, node: str, gpu_count: int) -> list[str]:
        """Returns the command to run on `node`. `gpu_count` is 0 if the scheduler lists no GPUs for it."""
        expected = ["--expect-gpus", str(gpu_count)] if gpu_count and self.check_gpu_count else []
        return [*self.program, "burn", *self.burn_arguments, *expected, "--out", str(self.folder / node)]


class DryRun(NamedTuple):
    commands: list[list[str]]  # running these by hand submits the jobs
    unavailable_nodes: list[str]  # these accept no jobs now


class JobMonitor(Protocol):
    """Submits one job for each node, and tracks the jobs until they end."""

    jobs: dict[str, Job]  # the latest state of each node's job
    jobs_may_remain: bool  # true if some jobs may have been left in the scheduler's queue

    @property
    def done(self) -> bool:
        """True when every job has a final state."""

    def submit(self, should_stop: Callable[[], bool]) -> None:
        """Submits as many of the unsubmitted jobs as the scheduler accepts now."""

    def poll(self) -> None:
        """Updates the jobs' states, and gives up on jobs that will never start or never end."""

    def cancel(self) -> None:
        """Cancels all of this fleet's jobs, and no others. It does not wait for them to end."""

    def stop_monitoring(self, reason: str) -> None:
        """Gives the state `unknown` to every job that has not ended. The jobs are not cancelled."""


class Scheduler(Protocol):
    """A cluster scheduler, set up for the jobs of one fleet."""

    def dry_run(self, nodes: Sequence[str]) -> DryRun:
        """Returns the commands that would submit the jobs. It works without the scheduler installed."""

    def check_cluster(self, nodes: Sequence[str]) -> None:
        """Raises UsageError if no job could be submitted. It must be called before `monitor`."""

    def monitor(
        self,
        jobs: Iterable[Job],
        wait_seconds: float,
        on_change: Callable[[Job], None],
        notify_user: Callable[[str], None],
    ) -> JobMonitor:
        """Returns a monitor that waits up to `wait_seconds` for a job to start while no job is running."""

    def cancel_command(self) -> list[str]:
        """Returns the command with which the user can cancel all of this fleet's jobs."""
