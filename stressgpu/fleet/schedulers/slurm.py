"""Slurm's commands, and what they print. Any of them can fail for a while, or not answer."""

import os
import re
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass, field

PROGRAMS = ("sbatch", "squeue", "sinfo", "scancel")
# Each would hide jobs from us, or change what is submitted. A login shell's GPUs are not a node's.
_MISLEADING = re.compile(
    r"(?:SQUEUE|SINFO|SCANCEL|SACCT)_\w+|SBATCH_(?:WAIT|ARRAY_INX|CLUSTERS|ERROR)|CUDA_VISIBLE_DEVICES"
)
_ANSWER_SECONDS = 180  # sbatch itself keeps trying for two minutes when the queue is full
_PASSING = re.compile(
    r"timed out|unable to contact|temporarily|try again|zero bytes|connection|standby"
    r"|MaxSubmit|GrpSubmit",
    re.IGNORECASE,
)
_WRONG_FOR_ANY_NODE = re.compile(
    r"unrecognized option|invalid option|is ambiguous|requires an argument|reservation is invalid"
    r"|invalid (?:partition|account|qos|--|numeric)|mutually exclusive|unable to open file|script arguments",
    re.IGNORECASE,
)
_GPUS = re.compile(r"(?:^|,)gpu(?::[^:,]+)?:(\d+)(?=,|$)")
_UNAVAILABLE = re.compile(r"drain|down|fail|inval|future")


class SlurmError(Exception):
    def __init__(self, message: str, passing: bool) -> None:
        super().__init__(message)
        self.passing = passing  # so it is worth trying again


@dataclass
class NodeInfo:
    state: str
    gpus: int
    reason: str
    partitions: list[str] = field(default_factory=list)

    @property
    def unavailable(self) -> str | None:
        """One that is powered down, or being rebooted, comes back by itself."""
        if not _UNAVAILABLE.match(self.state) or self.state.endswith(("^", "@")):
            return None
        reason = f" ({self.reason})" if self.reason not in ("", "none") else ""
        return f"Slurm lists it as {self.state}{reason}"


@dataclass(frozen=True)
class Listed:
    id: str
    node: str
    state: str
    exit_code: int
    signal: int
    partitions: str = ""
    reason: str = ""


def misleading_variables() -> list[str]:
    return sorted(filter(_MISLEADING.fullmatch, os.environ))


def _ask(command: Sequence[str]) -> str:
    """In a session of its own, so that Ctrl-C cannot cut a submission in two."""
    environment = {name: value for name, value in os.environ.items() if not _MISLEADING.fullmatch(name)}
    try:
        done = subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            env=environment,
            timeout=_ANSWER_SECONDS,
            start_new_session=True,
        )
    except subprocess.TimeoutExpired:
        raise SlurmError(f"{command[0]} gave no answer in {_ANSWER_SECONDS} s", passing=True) from None
    except OSError as error:
        raise SlurmError(f"{command[0]} would not start: {error.strerror}", passing=False) from None
    if done.returncode:
        said = " ".join(done.stderr.split())[-500:] or f"{command[0]} exited with status {done.returncode}"
        raise SlurmError(said, passing=bool(_PASSING.search(said)))
    return done.stdout


def nodes() -> dict[str, NodeInfo]:
    found: dict[str, NodeInfo] = {}
    listing = _ask(["sinfo", "--all", "--Node", "--noheader", "--format=%N|%T|%G|%R|%E"])
    for row in (line.split("|", 4) for line in listing.splitlines()):
        if len(row) == 5:
            name, state, resources, partition, reason = map(str.strip, row)
            gpus = sum(map(int, _GPUS.findall(re.sub(r"\(.*?\)", "", resources))))  # gpu:h100:8(S:0,1)
            found.setdefault(name, NodeInfo(state, gpus, reason)).partitions.append(partition)
    return found


def objection(sbatch: Sequence[str]) -> str | None:
    """What sbatch has against the options themselves. Nothing is submitted."""
    try:
        _ask([sbatch[0], "--test-only", *sbatch[1:]])
    except SlurmError as error:
        return str(error) if _WRONG_FOR_ANY_NODE.search(str(error)) else None
    return None


def submit(command: Sequence[str]) -> str:
    """Gives the job's id. A site's filter may print lines of its own."""
    said = _ask(command)
    if not (ids := re.findall(r"^(?:Submitted batch job )?(\d+)(?:;\S+)?\s*$", said, re.MULTILINE)):
        raise SlurmError(f"sbatch gave no job id: {' '.join(said.split())[:200]}", passing=True)
    return str(ids[-1])


def _ending(text: str) -> tuple[int, int]:
    """The exit code and the signal, from `3:0`, or from the wait status that older squeues print."""
    if ":" in text:
        code, signal = text.split(":")
        return int(code), int(signal)
    return int(text) >> 8 & 0xFF, int(text) & 0x7F


def queue(job_name: str) -> list[Listed]:
    """By name, since squeue refuses an id that Slurm has forgotten. It keeps an ended job for 5 minutes."""
    columns = "JobID:24,ReqNodes:256,State:24,exit_code:16,Partition:256,Reason:200"
    ours = [f"--name={job_name}", f"--user={os.getuid()}"]
    listing = _ask(["squeue", "--all", "--noheader", "--states=all", *ours, f"--Format={columns}"])
    rows = re.findall(r"^(\d+) +(\S+) +([A-Z_]+) +(\d+(?::\d+)?) +(\S+) *(.*?) *$", listing, re.MULTILINE)
    if len(rows) < len(re.findall(r"^\d", listing, re.MULTILINE)):  # or its jobs would seem to have ended
        raise SlurmError(f"squeue's answer cannot be read: {' '.join(listing.split())[:200]}", passing=True)
    return [Listed(id, node, state, *_ending(ending), *rest) for id, node, state, ending, *rest in rows]


def accounts(ids: Sequence[str]) -> list[Listed]:
    """Of jobs that squeue has forgotten. Many clusters keep none."""
    options = ["--allocations", "--noheader", "--parsable2", "--format=JobID,State,ExitCode"]
    try:
        listing = _ask(["sacct", *options, f"--jobs={','.join(ids)}"])
    except SlurmError:
        return []
    rows = re.findall(r"^(\d+)\|([A-Z_]+)[^|\n]*\|(\d+:\d+)$", listing, re.MULTILINE)  # CANCELLED by 1000
    return [Listed(id, "", state, *_ending(ending)) for id, state, ending in rows]


def cancel(ids: Sequence[str]) -> None:
    _ask(["scancel", "--quiet", *ids])


def cancelling_all(job_name: str) -> list[str]:
    return ["scancel", f"--name={job_name}", f"--user={os.getuid()}"]


def cancel_all(job_name: str) -> None:
    _ask(cancelling_all(job_name))
