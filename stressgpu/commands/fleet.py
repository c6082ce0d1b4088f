"""`fleet`: one burn on each node, through Slurm, and then their summary."""

import contextlib
import secrets
import shlex
import shutil
import signal
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from rich.console import Console

from stressgpu.commands.burn import BurnOptions, plan_burn
from stressgpu.fleet import job_records
from stressgpu.fleet.fleet_report import GatherOptions, gather, require_room
from stressgpu.fleet.job_monitor import Patience, Watch
from stressgpu.fleet.node_lists import expand, fold
from stressgpu.fleet.report.progress import FleetProgress
from stressgpu.fleet.schedulers import slurm
from stressgpu.fleet.schedulers.sbatch_command import Submission, check_sbatch_options
from stressgpu.model.errors import UsageError
from stressgpu.model.events import FORMAT
from stressgpu.model.fleet_jobs import FleetRecord
from stressgpu.model.fleet_summary import Summary
from stressgpu.report import wording
from stressgpu.report.console import print_plain
from stressgpu.run.journal import RUNS
from stressgpu.session.shared_options import MOST_MINUTES, SharedOptions, require_range

# Slurm's manual asks that its controller be spared, so the looks get rarer as the time goes on.
_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS, _PAUSE_SHARE = 1.0, 30.0, 0.1
_TICK_SECONDS = 0.1
_ARRIVAL_SECONDS = 90.0  # NFS may believe its cache for 60
_PARTING_SECONDS = 90.0  # Slurm usually gives a cancelled job 30 to write its report


@dataclass(frozen=True)
class FleetOptions:
    nodes: str
    out: Path | None
    launcher: str | None
    program: str | None
    wait_minutes: float
    strict: bool
    sbatch_options: Sequence[str]
    burn_words: Sequence[str]
    shared: SharedOptions  # these two are what `burn_words` say
    burn: BurnOptions


@dataclass(frozen=True)
class FleetPlan:
    nodes: list[str]
    submission: Submission
    simulated: bool
    strict: bool
    patience: Patience

    @property
    def mark(self) -> str:
        return "SIMULATED " * self.simulated

    def gathering(self, *more: str) -> str:
        words = ["stressgpu", "report", str(self.submission.folder), *more, *["--strict"] * self.strict]
        return shlex.join(words)


def _words(option: str, text: str | None) -> list[str]:
    try:
        words = shlex.split(text or "")
    except ValueError as error:
        raise UsageError(f"{option}: {str(error).lower()} in {text!r}") from None
    if words and (words[0].startswith("-") or "=" in words[0].partition("/")[0]):
        raise UsageError(f"{option} must begin with a program; to set a variable, use `env NAME=VALUE`")
    return words


def plan(options: FleetOptions) -> FleetPlan:
    """Whatever would fail on every node is refused here, once."""
    nodes, shared, burn = expand("--nodes", options.nodes), options.shared, options.burn
    require_range("--wait-minutes", options.wait_minutes, 0.01, MOST_MINUTES)
    check_sbatch_options(options.sbatch_options)
    if shared.out is not None:
        raise UsageError("each burn's --out is set by fleet; give fleet's own --out, before `--`")
    outline = plan_burn(shared, burn)
    if shared.simulate is not None:
        shared.machine(outline.seed)
    token = secrets.token_hex(4)
    folder = (options.out or RUNS / f"{time.strftime('%Y%m%d-%H%M%S')}-fleet-{token}").absolute()
    program = _words("--program", options.program) or [sys.executable, "-m", "stressgpu"]
    submission = Submission(
        job_name=f"stressgpu-{token}",
        folder=folder,
        program=[*_words("--launcher", options.launcher), *program],
        burn_options=[*options.burn_words, *["--strict"] * (options.strict and not burn.strict)],
        sbatch_options=options.sbatch_options,
        minutes=burn.minutes + burn.triage_minutes,
        expects_gpus=bool(outline.gpu_workloads) and (burn.expect_gpus, shared.simulate) == (None, None),
    )
    for word in (str(folder), *submission.program, *submission.burn_options, *submission.sbatch_options):
        if not word.isprintable():
            raise UsageError(f"{word!r} holds a character that cannot be printed, which a job cannot carry")
    job_records.require_unused(folder, nodes)
    require_room(folder)
    strict = options.strict or burn.strict
    return FleetPlan(
        nodes, submission, shared.simulate is not None, strict, Patience(60 * options.wait_minutes)
    )


def dry_run(plan: FleetPlan, console: Console) -> list[list[str]]:
    """The commands that would do it by hand. Slurm, if it is there, is only asked about the nodes."""
    known: dict[str, slurm.NodeInfo] = {}
    with contextlib.suppress(slurm.SlurmError):
        known = slurm.nodes()
    print_plain(console, f"{plan.mark}DRY RUN: nothing was submitted or written.")
    if unavailable := [node for node in plan.nodes if node in known and known[node].unavailable]:
        print_plain(
            console, f"These take no jobs now, and fleet would submit none to them: {fold(unavailable)}"
        )
    print_plain(
        console, f"If you run these, gather with: {plan.gathering('--expect-nodes', fold(plan.nodes))}"
    )
    unset = [word for name in slurm.misleading_variables() for word in ("-u", name)]
    commands = []
    for node in plan.nodes:
        sbatch = plan.submission.command(node, known[node].gpus if node in known else 0)
        commands += [
            ["mkdir", "-p", str(plan.submission.folder / node)],
            ["env"] * bool(unset) + unset + sbatch,
        ]
    return commands


def _known_nodes(plan: FleetPlan) -> dict[str, slurm.NodeInfo]:
    if missing := next((name for name in slurm.PROGRAMS if not shutil.which(name)), None):
        raise UsageError(
            f"fleet needs Slurm, and there is no {missing} on PATH. Use --dry-run to see the jobs, or start "
            "the burns some other way and summarise them with `stressgpu report RUN...`"
        )
    try:
        known = slurm.nodes()
    except slurm.SlurmError as error:
        raise UsageError(f"Slurm does not answer: {error}") from None
    if not any(node in known for node in plan.nodes):
        raise UsageError(f"--nodes: Slurm knows none of {fold(plan.nodes)}; `sinfo --Node` lists its nodes")
    node = next(node for node in plan.nodes if node in known)
    if objection := slurm.objection(plan.submission.command(node, known[node].gpus)):
        raise UsageError(objection)
    return known


@contextlib.contextmanager
def _interrupts() -> Iterator[list[int]]:
    """A lost terminal is not among them: the jobs then go on, for `report` to gather."""
    caught: list[int] = []
    numbers = (signal.SIGINT, signal.SIGTERM)
    before = [signal.signal(number, lambda number, _: caught.append(number)) for number in numbers]
    try:
        yield caught
    finally:
        for number, handler in zip(numbers, before, strict=True):
            signal.signal(number, handler)


def _pause(seconds: float, caught: list[int], already: int) -> None:
    end = time.monotonic() + seconds
    while time.monotonic() < end and len(caught) == already:
        time.sleep(_TICK_SECONDS)


def _follow(plan: FleetPlan, watch: Watch, caught: list[int], console: Console) -> None:
    began = time.monotonic()
    with closing(FleetProgress(console, plan.mark)) as progress:
        while not (watch.done or caught):
            watch.submit(stop=lambda: bool(caught))
            progress.show(watch.jobs.values(), elapsed := time.monotonic() - began)
            if not watch.done:
                pause = min(max(_FIRST_PAUSE_SECONDS, _PAUSE_SHARE * elapsed), _LONGEST_PAUSE_SECONDS)
                _pause(pause, caught, 0)
                if not caught:
                    watch.look()
    if watch.done:
        return
    watch.cancel()
    print_plain(
        console, "Cancelling this fleet's jobs, and waiting for their reports. Ctrl-C again stops waiting."
    )
    deadline = time.monotonic() + _PARTING_SECONDS
    while not watch.done and len(caught) == 1 and time.monotonic() < deadline:
        _pause(_FIRST_PAUSE_SECONDS, caught, 1)
        watch.look()
    watch.leave("fleet was interrupted")


def _await_files(folder: Path, watch: Watch, caught: list[int], console: Console) -> None:
    late, deadline, said = list(watch.jobs.values()), time.monotonic() + _ARRIVAL_SECONDS, False
    while not caught and time.monotonic() < deadline:
        if not (late := [job for job in late if not job_records.has_arrived(folder, job)]):
            return
        if not said:
            names, said = fold(job.node for job in late), True
            print_plain(
                console, f"Waiting up to {_ARRIVAL_SECONDS:.0f} s for the shared disk to show: {names}"
            )
        _pause(_FIRST_PAUSE_SECONDS, caught, 0)


def fleet(plan: FleetPlan, console: Console) -> tuple[Summary, Path]:
    known, submission = _known_nodes(plan), plan.submission
    folder, cancelling = submission.folder, shlex.join(slurm.cancelling_all(submission.job_name))
    record = FleetRecord(
        format=FORMAT,
        simulated=plan.simulated,
        started=round(time.time(), 3),
        job_name=submission.job_name,
        nodes=plan.nodes,
        strict=plan.strict,
    )
    with _interrupts() as caught:
        jobs, keep = job_records.create(folder, record), partial(job_records.keep, folder)
        watch = Watch(submission, known, jobs, plan.patience, keep, partial(print_plain, console))
        print_plain(
            console, f"{plan.mark}fleet: {wording.counted(len(jobs), 'node')}. Ctrl-C cancels their jobs."
        )
        print_plain(console, f"If this is cut off, they go on. To gather them: {plan.gathering()}")
        print_plain(console, f"To cancel them: {cancelling}")
        _follow(plan, watch, caught, console)
        _await_files(folder, watch, caught, console)
    if watch.abandoned:
        print_plain(console, f"Some jobs may be left in the queue. To cancel them: {cancelling}")
    options = GatherOptions(strict=plan.strict, command="fleet", jobs=watch.jobs)
    return gather([folder], options, console)
