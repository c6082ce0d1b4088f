"""One run's place in the table. Its own verdict stands, but that a pass can be taken away."""

from stressgpu.fleet.summary.run_digest import NEVER_RAN, Digest, NodeRun
from stressgpu.model.fleet_jobs import OPEN, Job, JobState
from stressgpu.model.fleet_summary import Node, RunState
from stressgpu.model.report import Verdict

_AGAIN = "Run it again, to its end."
_WAIT = "If `squeue` still lists the job, wait for it and gather again."
_JOBS: dict[JobState, tuple[str, str]] = {
    "unsubmitted": ("Its job was not submitted", _AGAIN),
    "queued": ("Its job was last known to be in the queue", _WAIT),
    "running": ("Its job was last known to be running", _WAIT),
    "unknown": ("How its job ended is not known", _WAIT),
    "drained": ("The node takes no jobs", "Return it to service, and run it again."),
    "refused": ("Slurm refused its job", "Put that right, and run it again."),
    "never-started": ("Its job never started", "Run it again when it is free, or with more --wait-minutes."),
    "timed-out": ("Its job reached its time limit", "Look for a process that is stuck on a GPU."),
    "node-failed": ("The node failed under its job", "Once it is back, run `stressgpu report RUN` on it."),
    "preempted": ("Its job was preempted", _AGAIN),
    "requeued": ("Its job was stopped and put back in the queue", _AGAIN),
    "cancelled": ("Its job was cancelled", _AGAIN),
    "killed": ("Its job was killed", "Read slurm.log in its folder, and the node's kernel log."),
    "stuck": ("Its job would not end", "Look for a process that is stuck on a GPU."),
    "exited": ("Its job exited", "Read slurm.log in its folder."),
}
_NOT_SHARED = "Every node must see that folder under the same path, and so must a launcher's container."

Reason = tuple[str, str]  # with its next step


def _spoils(job: Job, digest: Digest | None) -> bool:
    """A journal that has ended outranks what was known before then, or could not be learnt."""
    if digest is None or not digest.ended:
        return True
    if job.state in NEVER_RAN and digest.started.time > job.planned and digest.ran_on(job.node):
        return False  # it has been run by hand since
    if job.state == "exited":
        return bool(job.exit_code) and digest.verdict == "pass"
    return job.state not in (*OPEN, "unknown")


def _of_job(run: NodeRun, job: Job) -> Reason:
    said, step = _JOBS[job.state]
    if job.state == "exited":
        said += f" with code {job.exit_code}" * (job.exit_code is not None)
    if job.state in ("exited", "killed") and not (run.digest or run.problem):
        said += ", and left no journal"
        step += f" {_NOT_SHARED}"
    said += f": {job.detail.rstrip('.')}." if job.detail else "."
    return said + f" Its log ends: {run.last_words}" * bool(run.last_words and not run.digest), step


def _of_run(digest: Digest, mixed: bool, gpus_elsewhere: bool) -> list[Reason]:
    reasons = []
    if digest.started.simulated and mixed:
        said = f"It is a SIMULATED run among real ones, so its verdict, {digest.verdict}, counts for nothing."
        reasons.append((said, "Leave it out, or run a real burn."))
    if not digest.is_burn and digest.ended:
        reasons.append((f"It is a run of `{digest.started.command}`, and not a burn.", "Run a burn."))
    elif digest.verdict == "pass" and gpus_elsewhere and not any(card.tested for card in digest.cards):
        reasons.append(("It tested no GPU.", "Run it again, with the GPU workloads."))
    if digest.bug:
        reasons.append(("It met a bug in stressgpu.", "Report it, with `stressgpu report RUN --bundle`."))
    return reasons


def counts_against(run: NodeRun, mixed: bool) -> bool:
    return bool(run.digest and run.digest.shows_a_fault and not (mixed and run.simulated))


def _state(run: NodeRun) -> RunState | JobState:
    if run.job and _spoils(run.job, run.digest) and run.job.state not in ("exited", "unknown"):
        return run.job.state
    if run.digest is None:
        return "unreadable" if run.problem else "missing"
    if not run.digest.ended:
        return "unfinished"
    if run.digest.ended == "interrupted":
        return "interrupted"
    return "finished" if run.digest.is_burn else "not-a-burn"


def standing(run: NodeRun, mixed: bool, gpus_elsewhere: bool) -> Node:
    digest, reasons = run.digest, [(doubt, "Run it again, on that node.") for doubt in run.doubts]
    if run.job and _spoils(run.job, digest):
        reasons.append(_of_job(run, run.job))
    if run.problem:
        reasons.append((f"{run.problem}.", "Give an intact copy of its folder, or run it again."))
    if digest:
        reasons += _of_run(digest, mixed, gpus_elsewhere)
    elif not reasons:
        reasons.append(("It was expected, and no run of it was given.", "Run a burn on it."))
    faulty = counts_against(run, mixed)
    verdict: Verdict = digest.verdict if digest and (faulty or not reasons) else "incomplete"
    node = Node(
        node=run.node, verdict=verdict, state=_state(run), simulated=bool(run.simulated), notes=run.notes,
        run=run.path, page=run.page, job=run.job,
    )  # fmt: skip
    steps = [finding.next_step for finding in digest.findings] if digest and faulty else []
    if digest:
        if digest.is_burn or not digest.ended:
            reasons += [(each.message, each.next_step) for each in digest.shortfalls]
        node.started, node.seconds, node.gpu_count = digest.started.time, digest.seconds, len(digest.cards)
        node.driver, node.cudnn = digest.driver, digest.cudnn
    node.reasons = list(dict.fromkeys(said for said, _ in reasons))
    node.next_step = next(iter([*steps, *(step for _, step in reasons)]), None)
    return node
