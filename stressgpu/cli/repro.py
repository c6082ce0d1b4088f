"""`repro`."""

from typing import Annotated

import typer

from stressgpu.cli.common import Cudnn, Gpus, Json, Out, Seed, Simulate, TriageMinutes, app, console, finish
from stressgpu.commands import repro as reproducing
from stressgpu.model.errors import UsageError
from stressgpu.report.files import as_json
from stressgpu.session.shared_options import SharedOptions
from stressgpu.triage.replay.conditions import CONDITIONS
from stressgpu.workloads.recipes import RECIPES


def _list_recipes(json: bool) -> int:
    out = console(stderr=False)
    if json:
        listed = [
            {"name": name, "symptom": each.symptom, "cases": each.cases} for name, each in RECIPES.items()
        ]
        out.out(as_json(listed).decode(), end="")
        return 0
    for name, recipe in RECIPES.items():
        out.out(f"{name}\n  {recipe.symptom}.\n  stressgpu repro {name} --under {recipe.conditions}")
    return 0


@app.command()
def repro(
    target: Annotated[
        str | None,
        typer.Argument(
            metavar="TARGET",
            help="A recipe, case file, run folder, cuDNN log or PyTorch error. `-` is standard input.",
        ),
    ] = None,
    tries: Annotated[
        int | None, typer.Option(metavar="N", help="Fresh processes under each condition. [default: 10]")
    ] = None,
    minutes: Annotated[
        float | None, typer.Option(metavar="M", help="Go on for this long instead, to chase a rare fault.")
    ] = None,
    under: Annotated[
        str | None, typer.Option(metavar="A,B", help=f"Of: {', '.join(CONDITIONS)}. [default: clean]")
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="List the cases. Needs no GPU.")] = False,
    list_recipes: Annotated[bool, typer.Option("--list", help="List the recipes.")] = False,
    fail_fast: Annotated[bool, typer.Option("--fail-fast", help="Go to triage at the first fault.")] = False,
    triage_minutes: TriageMinutes = 5,
    out: Out = None,
    json: Json = False,
    gpus: Gpus = None,
    seed: Seed = None,
    cudnn: Cudnn = None,
    simulate: Simulate = None,
) -> int:
    """Run one failure again, find its cause, shrink it, and write it as C++."""
    if list_recipes:
        return _list_recipes(json)
    if target is None:
        raise UsageError("repro needs a TARGET: a file, a run folder, or a recipe from `repro --list`")
    options = reproducing.ReproOptions(tries, minutes, under, dry_run, fail_fast, triage_minutes)
    shared = SharedOptions(out, gpus, seed, cudnn, simulate)
    report, folder = reproducing.repro(shared, target, options, console(stderr=True))
    code = finish(report, folder, json)
    return 0 if dry_run else code
