"""The options and help of `stressgpu burn`."""

from typing import Annotated

import typer

from stressgpu.cli.application import app, examples
from stressgpu.cli.options import Cudnn, Gpus, Json, Out, Seed, Simulate, TriageMinutes
from stressgpu.cli.output import console, finish
from stressgpu.commands import burn as command
from stressgpu.session.shared_options import SharedOptions

_EXAMPLES = {
    "Test all GPUs for 5 minutes": "stressgpu burn --minutes 5",
    "Accept a new machine that must have 8 GPUs": "stressgpu burn --minutes 30 --expect-gpus 8 --strict",
    "Test only the memory of GPU 0": "stressgpu burn --gpus 0 --workloads memory --minutes 10",
    "See a failing run, without a GPU": "stressgpu burn --simulate gpu-memory-fault --minutes 0.25",
}


# `fleet` parses a burn's options outside the application, so the names of the help option are repeated here.
@app.command(epilog=examples(_EXAMPLES), context_settings=app.info.context_settings)
def burn(
    minutes: Annotated[
        float,
        typer.Option(
            metavar="M",
            help="How long to run, in minutes. Every workload runs at least once, so a very short burn "
            "takes longer than this.",
        ),
    ] = 30,
    workloads: Annotated[
        str | None,
        typer.Option(
            metavar="A,B",
            help="Run only these workloads, separated by commas. Choose from: "
            f"{', '.join(command.WORKLOAD_NAMES)}.  [default: all]",
        ),
    ] = None,
    skip: Annotated[
        str | None, typer.Option(metavar="A,B", help="Do not run these workloads.  [default: none]")
    ] = None,
    procs: Annotated[
        int,
        typer.Option(
            metavar="N", help="The number of processes that share each GPU in the `contention` workload."
        ),
    ] = 4,
    memory: Annotated[
        str | None,
        typer.Option(
            metavar="PERCENT", help="The percentage of each GPU's free memory to test.  [default: 95%]"
        ),
    ] = None,
    fail_fast: Annotated[
        bool,
        typer.Option(
            "--fail-fast",
            help="At the first fault, look for its cause and then stop. If the cause is software, the burn "
            "continues.",
        ),
    ] = False,
    triage_minutes: TriageMinutes = 5,
    expect_gpus: Annotated[
        int | None,
        typer.Option(
            metavar="N",
            help="The number of GPUs that this machine should have. If fewer are found, the run does not "
            "pass.  [default: not checked]",
        ),
    ] = None,
    strict: Annotated[
        bool,
        typer.Option(
            "--strict", help="Do not pass if there are warnings. The verdict is then `inconclusive`."
        ),
    ] = False,
    out: Out = None,
    json: Json = False,
    gpus: Gpus = None,
    seed: Seed = None,
    cudnn: Cudnn = None,
    simulate: Simulate = None,
) -> int:
    """Stress every GPU and check every result.

    A burn also tests the host's CPU and RAM. If something fails, it runs experiments to find out whether
    the cause is software or hardware.

    Save your work first: the `pulse` workload can reboot a machine that has a weak power supply.
    """
    options = command.BurnOptions(
        minutes, workloads, skip, procs, memory, fail_fast, expect_gpus, strict, triage_minutes
    )
    shared = SharedOptions(out, gpus, seed, cudnn, simulate)
    return finish(*command.burn(shared, options, console(stderr=True)), json)
