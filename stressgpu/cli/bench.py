"""`bench`."""

from pathlib import Path
from typing import Annotated

import typer

from stressgpu.cli.common import Cudnn, Gpus, Json, Out, Seed, Simulate, TriageMinutes, app, console, finish
from stressgpu.commands import bench as benching
from stressgpu.session.shared_options import SharedOptions


@app.command()
def bench(
    compare: Annotated[
        Path | None,
        typer.Option(metavar="REPORT", readable=False, help="An earlier bench's report.json, or its folder."),
    ] = None,
    minutes: Annotated[float, typer.Option(metavar="M", help="Longer gives more passes.")] = 1,
    procs: Annotated[int, typer.Option(metavar="N", help="The most processes in the call rate.")] = 4,
    triage_minutes: TriageMinutes = 5,
    out: Out = None,
    json: Json = False,
    gpus: Gpus = None,
    seed: Seed = None,
    cudnn: Cudnn = None,
    simulate: Simulate = None,
) -> int:
    """Time cuDNN's calls, and check what they compute."""
    options = benching.BenchOptions(compare, minutes, procs, triage_minutes)
    return finish(
        *benching.bench(SharedOptions(out, gpus, seed, cudnn, simulate), options, console(stderr=True)), json
    )
