"""Submits the jobs and follows them to their ends. It gives up on those that will never get there."""

import contextlib
import re
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace

from stressgpu.fleet.schedulers import slurm
from stressgpu.fleet.schedulers.sbatch_command import Submission
from stressgpu.fleet.schedulers.slurm import Listed, NodeInfo, SlurmError
from stressgpu.model.fleet_jobs import OPEN, Job, JobState

_ENDS: dict[str, JobState] = {
    "COMPLETED": "exited", "FAILED": "exited", "TIMEOUT": "timed-out", "DEADLINE": "timed-out",
    "NODE_FAIL": "node-failed", "BOOT_FAIL": "node-failed", "PREEMPTED": "preempted",
    "CANCELLED": "cancelled", "REVOKED": "cancelled", "OUT_OF_MEMORY": "killed", "LAUNCH_FAILED": "killed",
}  # fmt: skip
_AT_WORK = ("RUNNING", "RESIZING", "SIGNALING")
_ENDING = ("COMPLETING", "STAGE_OUT")
_WAITING = ("PENDING", "REQUEUED", "REQUEUE_HOLD", "REQUEUE_FED", "SPECIAL_EXIT", "RESV_DEL_HOLD")
_PAUSED = ("SUSPENDED", "STOPPED")
# Reasons for waiting that no amount of it will cure.
_HOPELESS = re.compile(
    r"Partition(?:TimeLimit|NodeLimit|Config)|BadConstraints|DependencyNeverSatisfied|Invalid(?:Account|QOS)"
    r"|\w+Max\w+Per(?:Job|Node)\w*"
)


@dataclass(frozen=True)
class Patience:
    """In seconds."""

    start: float  # for a job to start, while none of ours is running
    ending: float = 600.0  # for one that has ended to leave its node
    silence: float = 1800.0  # for squeue to answer again


class Watch:
    """`keep` is given every change to a job, and `say` whatever the user should know at once."""

    def __init__(
        self,
        submission: Submission,
        nodes: Mapping[str, NodeInfo],
        jobs: Iterable[Job],
        patience: Patience,
        keep: Callable[[Job], None],
        say: Callable[[str], None],
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._submission, self._nodes, self._patience = submission, nodes, patience
        self._keep, self._say, self._clock = keep, say, clock
        self.jobs = {job.node: job for job in jobs}
        self.abandoned = False  # some jobs may be left in the queue
        self._answered = self._at_work = clock()
        self._silent = False
        self._ending_since: dict[str, float] = {}

    def _open(self, *states: JobState) -> list[Job]:
        return [job for job in self.jobs.values() if job.state in (states or OPEN)]

    @property
    def done(self) -> bool:
        return not self._open()

    def _set(self, job: Job, state: JobState, **changes: Any) -> None:
        if (changed := replace(job, state=state, **changes)) != self.jobs[job.node]:
            self.jobs[job.node] = changed
            self._keep(changed)

    def submit(self, stop: Callable[[], bool]) -> None:
        """Until Slurm will take no more for now."""
        for job in self._open("unsubmitted"):
            if stop() or self._silent:
                return
            if (info := self._nodes.get(job.node)) is None:
                self._set(job, "refused", detail="sinfo lists no such node")
            elif info.unavailable:
                self._set(job, "drained", detail=info.unavailable)
            elif not self._submit(job, info):
                return

    def _submit(self, job: Job, info: NodeInfo) -> bool:
        try:
            number = slurm.submit(self._submission.command(job.node, info.gpus))
        except SlurmError as error:
            if error.passing:
                self._set(job, "unsubmitted", detail=str(error))
                return False
            self._set(job, "refused", detail=f"{error} (the node is in {', '.join(info.partitions)})")
        else:
            self._set(job, "queued", id=number, detail="")
        return True

    def look(self) -> None:
        try:
            listing = slurm.queue(self._submission.job_name)
        except SlurmError as error:
            self._bear_silence(error)
            return
        if self._silent:  # jobs may have run all that while
            self._say("squeue answers again.")
            self._at_work = self._clock()
        self._answered, self._silent = self._clock(), False
        listed = {each.id: each for each in listing}
        for each in listing:  # an sbatch that timed out may have submitted its job all the same
            job = self.jobs.get(each.node)
            refused = each.state == "FAILED" and not each.exit_code  # Slurm lists those too
            if job and job.state == "unsubmitted" and not refused:
                self._set(job, "queued", id=each.id, detail="")
        jobs = self._open("queued", "running")
        if gone := [str(job.id) for job in jobs if job.id not in listed]:
            listed |= {each.id: each for each in slurm.accounts(gone) if each.state in _ENDS}
        for job in jobs:
            self._follow(job, listed.get(str(job.id)))
        self._give_up_on_the_waiting()

    def _bear_silence(self, error: SlurmError) -> None:
        if not self._silent:
            self._say(f"squeue fails ({error}). The jobs go on, and it will be asked again.")
        self._silent = True
        if self._clock() - self._answered > self._patience.silence:
            self.leave("squeue stopped answering")

    def _follow(self, job: Job, listed: Listed | None) -> None:
        if listed is None:
            self._set(job, "unknown", detail="Slurm no longer has a record of it")
        elif listed.state in _ENDS:
            self._end(job, listed)
        elif listed.state in _AT_WORK:
            self._set(job, "running", detail="")
            self._at_work = self._clock()
        elif listed.state in _ENDING:
            self._set(job, "running", detail="")
            waited = self._clock() - self._ending_since.setdefault(job.node, self._clock())
            if waited > self._patience.ending:
                self._set(job, "stuck", detail=f"it was {listed.state} for {waited / 60:.0f} min")
        elif listed.state in _PAUSED:
            self._set(job, "running", detail=listed.state)
        elif job.state == "running" and listed.state in _WAITING:  # a second burn would find its folder taken
            self._drop(job, "requeued", f"it was {listed.state} after it had started, so fleet cancelled it")
        elif _HOPELESS.fullmatch(listed.reason) and "," not in listed.partitions:  # another may take it
            self._drop(job, "never-started", f"Slurm's reason was {listed.reason}")
        else:
            self._set(job, job.state, detail="" if listed.reason == "None" else listed.reason)

    def _end(self, job: Job, listed: Listed) -> None:
        state = _ENDS[listed.state]
        if listed.state == "COMPLETED" or (state == "exited" and listed.exit_code and not listed.signal):
            self._set(job, state, exit_code=listed.exit_code, detail="")
        elif state == "exited":
            how = f"signal {listed.signal}" if listed.signal else listed.state
            self._set(job, "killed", detail=", ".join(filter(None, (how, listed.reason))))
        else:
            self._set(job, state, detail=f"Slurm lists it as {listed.state}")

    def _give_up_on_the_waiting(self) -> None:
        if queued := self._open("queued"):
            with contextlib.suppress(SlurmError):
                self._nodes = {**self._nodes, **slurm.nodes()}
            for job in queued:
                if unavailable := self._nodes[job.node].unavailable:
                    self._drop(job, "drained", unavailable)
        if self._clock() - self._at_work > self._patience.start:
            waited = f"fleet waited {self._patience.start / 60:g} min"
            for job in self._open():
                detail = waited + f", and Slurm's reason was {job.detail}" * bool(job.detail)
                if job.state != "running":
                    self._drop(job, "never-started", detail)
                elif job.node not in self._ending_since:
                    self._drop(job, "preempted" if job.detail in _PAUSED else "stuck", detail)

    def _drop(self, job: Job, state: JobState, detail: str) -> None:
        if job.id:
            try:
                slurm.cancel([job.id])
            except SlurmError:
                self.abandoned = True
        self._set(job, state, detail=detail)

    def cancel(self) -> None:
        """By the name that only this fleet's jobs have, which also finds one whose id was never told."""
        for job in self._open("unsubmitted"):
            self._set(job, "cancelled", detail="fleet was interrupted before it was submitted")
        try:
            slurm.cancel_all(self._submission.job_name)
        except SlurmError as error:
            self._say(f"scancel failed: {error}")
            self.abandoned = True

    def leave(self, why: str) -> None:
        """Stops following the jobs that have not ended."""
        for job in self._open():
            self.abandoned = True
            self._set(job, "unknown", detail=why)
