"""The options and help of `stressgpu doctor`."""

from stressgpu.cli.application import app, examples
from stressgpu.cli.options import Cudnn, Gpus, Json, Out, Seed, Simulate
from stressgpu.cli.output import console, finish
from stressgpu.commands import doctor as command
from stressgpu.session.shared_options import SharedOptions

_EXAMPLES = {
    "Check the installation": "stressgpu doctor",
    "Check the cuDNN in your project's virtual environment": "stressgpu doctor --cudnn .venv",
}


@app.command(epilog=examples(_EXAMPLES))
def doctor(
    out: Out = None,
    json: Json = False,
    gpus: Gpus = None,
    seed: Seed = None,
    cudnn: Cudnn = None,
    simulate: Simulate = None,
) -> int:
    """Check the driver, CUDA and cuDNN installation in seconds.

    Run this in the shell where your program fails, because the environment variables affect the result.
    It makes a few small cuDNN calls on each GPU. It does not stress the hardware: use `burn` for that.
    """
    shared = SharedOptions(out, gpus, seed, cudnn, simulate)
    return finish(*command.doctor(shared, console(stderr=True)), json)
