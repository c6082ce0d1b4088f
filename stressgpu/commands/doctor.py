"""`doctor`: checks the installation in seconds."""

from pathlib import Path

from rich.console import Console

from stressgpu.model.report import Report
from stressgpu.model.trials import DOCTOR
from stressgpu.run.preflight_checks import try_cudnn
from stressgpu.session.session import RunContext, RunPlan, run_session
from stressgpu.session.shared_options import SharedOptions
from stressgpu.triage.investigation_queue import InvestigationQueue

# If the checks do not explain a fault, experiments use the rest of this time.
_TARGET_SECONDS = 8.0
# A slow disk, or many GPUs without persistence mode, must not look like a hang.
_SET_UP_SECONDS = 60.0


def doctor(shared: SharedOptions, console: Console) -> tuple[Report, Path]:
    """Inspects the installation and tries cuDNN on every GPU. Returns the report and the run folder."""
    seed = shared.chosen_seed()

    async def work(context: RunContext) -> None:
        await try_cudnn(context.supervisor, context.gpus, seed)
        seconds_left = _TARGET_SECONDS - context.supervisor.clock()
        await InvestigationQueue(
            context.supervisor, context.evidence, context.other_cudnn, seconds_left, thorough=False
        ).run()

    return run_session(
        shared,
        RunPlan("doctor", seed, (DOCTOR,), (), work, runs_preflight=True, set_up_seconds=_SET_UP_SECONDS),
        console,
    )
