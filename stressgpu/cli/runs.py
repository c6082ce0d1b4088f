"""`burn`, `doctor` and `selftest`."""

from typing import Annotated

import typer

from stressgpu.cli.common import Cudnn, Gpus, Json, Out, Seed, Simulate, TriageMinutes, app, console, finish
from stressgpu.commands import burn as burning
from stressgpu.commands import doctor as doctoring
from stressgpu.commands import selftest as selftesting
from stressgpu.session.shared_options import SharedOptions


@app.command()
def burn(
    minutes: Annotated[float, typer.Option(metavar="M", help="How long to run.")] = 30,
    workloads: Annotated[
        str | None,
        typer.Option(metavar="A,B", help=f"Run only these, of: {', '.join(burning.WORKLOAD_NAMES)}."),
    ] = None,
    skip: Annotated[str | None, typer.Option(metavar="A,B", help="Leave these workloads out.")] = None,
    procs: Annotated[
        int, typer.Option(metavar="N", help="Processes that share each GPU in `contention`.")
    ] = 4,
    memory: Annotated[
        str | None, typer.Option(metavar="PERCENT", help="How much free GPU memory to test. [default: 95%]")
    ] = None,
    fail_fast: Annotated[bool, typer.Option("--fail-fast", help="Go to triage at the first fault.")] = False,
    triage_minutes: TriageMinutes = 5,
    expect_gpus: Annotated[
        int | None, typer.Option(metavar="N", help="With fewer GPUs, do not pass.")
    ] = None,
    strict: Annotated[bool, typer.Option("--strict", help="With warnings, do not pass.")] = False,
    out: Out = None,
    json: Json = False,
    gpus: Gpus = None,
    seed: Seed = None,
    cudnn: Cudnn = None,
    simulate: Simulate = None,
) -> int:
    """Stress every GPU and the host, check every result, and find the cause of what fails."""
    options = burning.BurnOptions(
        minutes, workloads, skip, procs, memory, fail_fast, expect_gpus, strict, triage_minutes
    )
    return finish(
        *burning.burn(SharedOptions(out, gpus, seed, cudnn, simulate), options, console(stderr=True)), json
    )


@app.command()
def doctor(
    out: Out = None,
    json: Json = False,
    gpus: Gpus = None,
    seed: Seed = None,
    cudnn: Cudnn = None,
    simulate: Simulate = None,
) -> int:
    """Check the installation in seconds, as a program started from this shell would find it."""
    return finish(
        *doctoring.doctor(SharedOptions(out, gpus, seed, cudnn, simulate), console(stderr=True)), json
    )


@app.command()
def selftest(
    out: Out = None,
    json: Json = False,
    gpus: Gpus = None,
    seed: Seed = None,
    cudnn: Cudnn = None,
    simulate: Simulate = None,
) -> int:
    """Plant faults in stressgpu's own workers, and show that each is caught."""
    return finish(
        *selftesting.selftest(SharedOptions(out, gpus, seed, cudnn, simulate), console(stderr=True)), json
    )
