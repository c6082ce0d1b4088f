"""The checks that `doctor` shows. Each is a pure function of the facts that were read from the machine."""

from collections.abc import Sequence

from stressgpu.diagnose.installation_checks.architecture import architecture_problem
from stressgpu.diagnose.installation_checks.device_nodes import driver_access_problem
from stressgpu.diagnose.installation_checks.driver import driver_checks, driver_mismatch
from stressgpu.diagnose.installation_checks.gpu_memory import describe_memory
from stressgpu.diagnose.installation_checks.gpu_modes import gpu_checks
from stressgpu.diagnose.installation_checks.kernel_log import kernel_log_checks
from stressgpu.diagnose.installation_checks.libraries import library_checks
from stressgpu.diagnose.installation_checks.loader import rival_libraries
from stressgpu.diagnose.installation_checks.user_environment import (
    HIDING_KERNELS,
    cache_check,
    harmful_variables,
    variable_checks,
)
from stressgpu.model.events import LibrariesMapped
from stressgpu.model.installation import GpuState, Installation
from stressgpu.model.machine import Gpu
from stressgpu.model.report import Check

__all__ = [
    "HIDING_KERNELS",
    "architecture_problem",
    "checks",
    "describe_memory",
    "driver_access_problem",
    "driver_mismatch",
    "harmful_variables",
    "rival_libraries",
]


def checks(
    installation: Installation,
    states: Sequence[GpuState],
    gpus: Sequence[Gpu],
    mapped: LibrariesMapped | None,
    chosen: str | None,
) -> list[Check]:
    """Returns every check of the installation.

    `mapped` is what a process loaded in the user's environment. `chosen` is the libcudnn under test.
    """
    return [
        *driver_checks(installation.driver, mapped, cuda_works=bool(gpus)),
        *library_checks(installation, mapped, chosen),
        *gpu_checks(gpus, states, mapped),
        cache_check(installation.cache),
        *variable_checks(installation.variables, installation.clean_loader_path),
        *kernel_log_checks(installation, gpus),
    ]
