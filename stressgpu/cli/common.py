"""The options that commands share, and how a command ends."""

import contextlib
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console
from rich.text import Text

from stressgpu.model.errors import UsageError
from stressgpu.model.fleet_summary import Summary
from stressgpu.model.report import Report
from stressgpu.report.files import as_json
from stressgpu.report.terminal import summary

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)

Out = Annotated[
    Path | None, typer.Option(metavar="DIR", help="The run folder. [default: new, under stressgpu-runs/]")
]
Json = Annotated[
    bool, typer.Option("--json", help="Print report.json, and nothing else, on standard output.")
]
Gpus = Annotated[str | None, typer.Option(metavar="LIST", help="Indices as nvidia-smi shows them, or UUIDs.")]
Seed = Annotated[int | None, typer.Option(metavar="N", help="Fixes inputs and shapes. [default: random]")]
Cudnn = Annotated[
    Path | None,
    typer.Option(metavar="PATH", help="The cuDNN to test: a library, its folder, or an environment."),
]
TriageMinutes = Annotated[
    float, typer.Option(metavar="M", help="The most time to spend on finding the causes of faults.")
]
Simulate = Annotated[
    str | None, typer.Option(metavar="SCENARIO", help="Use simulated GPUs, such as `healthy`.")
]


class _Console(Console):
    def on_broken_pipe(self) -> None:
        """A reader that has gone must not end the burn, or change its exit code."""
        self.quiet = True


def console(stderr: bool) -> Console:
    return _Console(stderr=stderr, highlight=False, soft_wrap=True)


def print_json(value: object, verdict: str) -> None:
    try:
        console(stderr=False).out(as_json(value).decode(), end="")
    except OSError as error:
        sys.stdout = None  # or Python would try again as it exits
        raise UsageError(f"cannot print the report: {error.strerror}. The verdict was {verdict}") from None


def print_ending(lines: Iterable[Text], report: Report | Summary, json: bool) -> None:
    out = console(stderr=json)
    with contextlib.suppress(OSError):  # the terminal may have hung up
        for line in lines:
            out.print(line)
    if json:
        print_json(report, report.verdict)


def finish(report: Report, folder: Path | None, json: bool) -> int:
    if report.bug:
        console(stderr=True).print(
            f"This is a bug in stressgpu, and not in your machine:\n{report.bug}", markup=False
        )
    print_ending(summary(report, folder), report, json)
    return report.exit_code
