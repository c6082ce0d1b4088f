"""`report`."""

from pathlib import Path
from typing import Annotated

import typer

from stressgpu.cli.common import Json, app, console, finish, print_ending
from stressgpu.commands.report import ReportOptions, rebuild
from stressgpu.fleet.find_runs import is_one_run
from stressgpu.model.errors import UsageError
from stressgpu.model.fleet_summary import Summary

Strict = Annotated[
    bool, typer.Option("--strict", help="A node with warnings, or that is unlike the rest, does not pass.")
]


def finish_summary(summary: Summary, folder: Path, json: bool) -> int:
    # Summaries are imported late, so that a burn runs where ClusterShell and junitparser are not installed.
    from stressgpu.fleet.report.terminal import lines

    print_ending(lines(summary, folder), summary, json)
    return summary.exit_code


def _summarise(
    runs: list[Path], out: Path | None, expected: list[str] | None, strict: bool
) -> tuple[Summary, Path]:
    from stressgpu.fleet.fleet_report import GatherOptions, gather
    from stressgpu.fleet.node_lists import expand

    nodes = [name for text in expected or () for name in expand("--expect-nodes", text)]
    return gather(runs, GatherOptions(out, list(dict.fromkeys(nodes)), strict), console(stderr=True))


@app.command()
def report(
    runs: Annotated[
        list[Path],
        typer.Argument(metavar="RUN...", help="A run folder or its journal; several; or a folder of runs."),
    ],
    expect_nodes: Annotated[
        list[str] | None,
        typer.Option(metavar="LIST", help="Without a run from each, do not pass: 'gpu[001-128]'."),
    ] = None,
    strict: Strict = False,
    bundle: Annotated[
        bool, typer.Option("--bundle", help="Also write bundle.zip, with names masked, to post in public.")
    ] = False,
    nvidia_bug_report: Annotated[
        bool,
        typer.Option(
            "--nvidia-bug-report",
            help="Also run nvidia-bug-report.sh, as root. Its output is private, and goes beside the bundle.",
        ),
    ] = False,
    json: Json = False,
    out: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR",
            help="Where to write. [default: the run's or fleet's folder, or new under stressgpu-runs/]",
        ),
    ] = None,
) -> int:
    """Rebuild a run's reports from its journal, even after a crash, or summarise many runs. Needs no GPU."""
    if len(runs) == 1 and not (expect_nodes or strict) and is_one_run(runs[0]):
        options = ReportOptions(out, bundle, nvidia_bug_report)
        return finish(*rebuild(runs[0], options, console(stderr=True)), json)
    if bundle or nvidia_bug_report:
        raise UsageError("a bundle is of one run, and this call asks for a summary; bundle each on its own")
    return finish_summary(*_summarise(runs, out, expect_nodes, strict), json)
