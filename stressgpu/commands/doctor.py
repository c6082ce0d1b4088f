"""`doctor`: check the installation in seconds."""

from pathlib import Path

from rich.console import Console

from stressgpu.model.report import Report
from stressgpu.model.trials import DOCTOR
from stressgpu.run.preflight import try_cudnn
from stressgpu.session.session import RunContext, RunPlan, run_session
from stressgpu.session.shared_options import SharedOptions
from stressgpu.triage.investigation_queue import InvestigationQueue

# A fault that the facts do not explain gets what is left of this for experiments.
_SECONDS = 8.0
# A slow disk, or many GPUs without persistence mode, must not look like a hang.
_SET_UP_SECONDS = 60.0


def doctor(shared: SharedOptions, console: Console) -> tuple[Report, Path]:
    seed = shared.chosen_seed()

    async def work(site: RunContext) -> None:
        await try_cudnn(site.supervisor, site.gpus, seed)
        left = _SECONDS - site.supervisor.clock()
        await InvestigationQueue(
            site.supervisor, site.evidence, site.other_copies, left, thorough=False
        ).run()

    return run_session(
        shared,
        RunPlan("doctor", seed, (DOCTOR,), (), work, examines=True, set_up_seconds=_SET_UP_SECONDS),
        console,
    )
