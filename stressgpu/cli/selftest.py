"""The options and help of `stressgpu selftest`."""

from stressgpu.cli.application import app, examples
from stressgpu.cli.options import Cudnn, Gpus, Json, Out, Seed, Simulate
from stressgpu.cli.output import console, finish
from stressgpu.commands import selftest as command
from stressgpu.session.shared_options import SharedOptions

_EXAMPLES = {
    "Confirm that the checks work on this machine": "stressgpu selftest",
    "Do the same without a GPU": "stressgpu selftest --simulate healthy",
}


@app.command(epilog=examples(_EXAMPLES))
def selftest(
    out: Out = None,
    json: Json = False,
    gpus: Gpus = None,
    seed: Seed = None,
    cudnn: Cudnn = None,
    simulate: Simulate = None,
) -> int:
    """Confirm that stressgpu detects injected faults.

    This command injects faults into stressgpu's own worker processes, such as a flipped bit, a crash and
    a hang. It passes if each fault is detected, and reported at the correct location.
    """
    shared = SharedOptions(out, gpus, seed, cudnn, simulate)
    return finish(*command.selftest(shared, console(stderr=True)), json)
