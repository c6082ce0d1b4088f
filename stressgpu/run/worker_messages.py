"""What a supervisor and its worker say to each other, one JSON line each. Workers also send events."""

from msgspec import Struct

from stressgpu.model.cases import Case
from stressgpu.model.events import Event
from stressgpu.model.machine import Gpu, MachineSpec
from stressgpu.model.trials import Setup, Trial


class Ready(Struct, tag=True):
    """Import what later jobs will need. Loads no NVIDIA library."""


class Survey(Struct, tag=True):
    load_cudnn: bool


class Inspect(Struct, tag=True):
    """Send what can be learnt of the installation, and of who is using the GPUs."""


class Load(Struct, tag=True):
    """Load every part of cuDNN, and say which files that mapped. Needs no GPU."""


class Watch(Struct, tag=True):
    """Send telemetry for ever."""

    gpus: tuple[Gpu, ...]


class Work(Struct, tag=True):
    """With no cases, this only opens the GPU."""

    gpu: Gpu | None
    trial: Trial
    room: int | None = None  # the most GPU memory to use
    excluded_cases: tuple[Case, ...] = ()  # at their fitted sizes


class Hold(Struct, tag=True):
    """Take all but `leave` bytes of the GPU's memory, and keep it."""

    gpu: Gpu
    leave: int


class Leave(Struct, tag=True):
    """Destroy the handles, and exit."""


Job = Ready | Survey | Inspect | Load | Watch | Work | Hold | Leave


class Order(Struct):
    machine: MachineSpec
    setup: Setup
    job: Job
    visible: str | None = None  # CUDA_VISIBLE_DEVICES, for a worker that started before its GPU was known


class _Reply(Struct, tag=True, tag_field="event"):
    pass


class Heartbeat(_Reply):
    """A batch has completed. With no `batch_seconds`, set-up has begun instead."""

    case: Case | None
    batch_seconds: float | None


class CaseEnded(_Reply):
    pass


class Found(_Reply):
    gpus: tuple[Gpu, ...]
    driver: str | None
    problems: tuple[str, ...]
    cudnn_problem: str | None = None
    untested: tuple[str, ...] = ()
    init_error: str | None = None


class Done(_Reply):
    free_bytes: int | None = None
    context_lost: bool = False  # its CUDA context is unusable


class Unavailable(_Reply):
    reason: str


class Bug(_Reply):
    traceback: str


Answer = Found | Done | Unavailable
Reply = Event | Heartbeat | CaseEnded | Answer | Bug
