"""The `sbatch` command for one node. Whatever the user wrote stays one word of it, and is never expanded."""

import math
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from stressgpu.model.errors import UsageError
from stressgpu.model.fleet_jobs import JOB_LOG

# For a container's start, the doctor's checks, the last round's overrun, a hang's deadline and the bundle.
_SPARE_MINUTES, _SPARE_SHARE = 15, 0.02
_OURS = (
    "--nodelist", "--nodes", "--nodefile", "--job-name", "--output", "--error", "--wrap", "--array", "--wait",
    "--test-only", "--clusters", "--oversubscribe", "--exclusive", "--requeue", "--parsable", "--quiet",
    "--usage", "--version", "-h", "-V", "-w", "-N", "-F", "-J", "-o", "-e", "-a", "-W", "-M", "-s", "-Q",
)  # fmt: skip


def _name(word: str) -> str:
    """Short options may be run together, after those that take no value: `-vw NODE`."""
    if word.startswith("--"):
        return word.partition("=")[0]
    return "-" + word[1:].lstrip("HOv")[:1] if word.startswith("-") else word


def check_sbatch_options(options: Sequence[str]) -> None:
    """sbatch takes any beginning of an option's name for the whole."""
    for before, word in zip(["", *options], options, strict=False):
        name = _name(word)
        if not word.startswith("-") and (not before.startswith("-") or "=" in before):
            raise UsageError(f"{word!r} is not an option; a burn's options follow `--`")
        taken = name in _OURS or (name.startswith("--") and any(ours.startswith(name) for ours in _OURS))
        if taken and word != "--exclusive":
            raise UsageError(
                f"sbatch's {name} cannot be passed on: fleet needs one job to each node, as it sets it"
            )


def _literally(path: Path) -> str:
    """Slurm expands `%j` and the like in a log's name, unless it holds a backslash, which it then eats."""
    text = str(path)
    return text.replace("\\", "\\\\") if "\\" in text else text.replace("%", "%%")


@dataclass(frozen=True)
class Submission:
    job_name: str
    folder: Path  # absolute
    program: Sequence[str]  # with its launcher
    burn_options: Sequence[str]
    sbatch_options: Sequence[str]
    minutes: float  # of the burn and its triage
    expects_gpus: bool  # as many as Slurm says that the node has

    @property
    def time_limit(self) -> int:
        return math.ceil(self.minutes * (1 + _SPARE_SHARE)) + _SPARE_MINUTES

    def _user_gave(self, *names: str) -> bool:
        return any(_name(word) in names for word in self.sbatch_options)

    def command(self, node: str, gpus: int) -> list[str]:
        """With `gpus` 0, --exclusive alone gives the job whatever GPUs there are."""
        run = self.folder / node
        expected = ["--expect-gpus", str(gpus)] if gpus and self.expects_gpus else []
        burn = [*self.program, "burn", *self.burn_options, *expected, "--out", str(run)]
        defaults = [] if self._user_gave("--time", "-t") else [f"--time={self.time_limit}"]
        if not self._user_gave("--mem", "--mem-per-cpu", "--mem-per-gpu"):
            defaults.append("--mem=0")  # all of it, which --exclusive does not give
        if gpus and not self._user_gave("--gres", "--gpus", "-G", "--gpus-per-node", "--gpus-per-task"):
            defaults.append(f"--gres=gpu:{gpus}")
        return [
            "sbatch",
            "--parsable",
            f"--job-name={self.job_name}",
            f"--nodelist={node}",
            "--nodes=1",
            "--exclusive",
            "--no-requeue",
            *defaults,
            f"--output={_literally(run / JOB_LOG)}",
            f"--wrap=exec {shlex.join(burn)}",
            *self.sbatch_options,
        ]
