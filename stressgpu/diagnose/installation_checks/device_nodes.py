"""Checks that CUDA can reach the driver through its kernel modules and the /dev/nvidia* device nodes."""

import shlex

from stressgpu.diagnose.installation_checks.check_constructors import ok, unknown, warning
from stressgpu.diagnose.installation_checks.formatting import listed
from stressgpu.model.installation import Driver
from stressgpu.model.report import Check

IF_IN_A_CONTAINER = "If this is a container, start it with `--gpus all`."
_NAME = "device-nodes"


def driver_access_problem(driver: Driver) -> Check | None:
    """Returns a warning if a kernel module or a device node is missing, or this user cannot use it.

    This matters only if CUDA failed to start, because CUDA loads nvidia_uvm and creates the nodes itself.
    """
    modules = driver.modules or ()
    if "nouveau" in modules and "nvidia" not in modules:
        message = "The nouveau driver is loaded instead of NVIDIA's driver, and CUDA cannot use it."
        return warning(_NAME, message, "Install NVIDIA's driver, blacklist nouveau, and reboot.")
    if driver.barred_nodes:
        message = f"This user has no permission to read and write {listed(driver.barred_nodes)}."
        step = (
            f"Add this user to the group that `ls -l {shlex.join(driver.barred_nodes)}` shows, and log in "
            "again. If a job scheduler started this program, request a GPU for the job."
        )
        return warning(_NAME, message, step)
    if driver.missing_nodes == ("/dev/nvidia-uvm",) and "nvidia" in modules and "nvidia_uvm" not in modules:
        message = "The nvidia_uvm module, which CUDA needs, is not loaded, and /dev/nvidia-uvm is missing."
        step = "Run `sudo nvidia-modprobe -u -c 0`. If this is a container, run that on the host."
        return warning(_NAME, message, step)
    if driver.missing_nodes:
        missing = listed(driver.missing_nodes)
        message = f"The kernel module is loaded, but device nodes that CUDA needs are missing: {missing}."
        step = f"Run `sudo nvidia-modprobe -c 0 && sudo nvidia-modprobe -u -c 0`. {IF_IN_A_CONTAINER}"
        return warning(_NAME, message, step)
    return None


def device_nodes_check(driver: Driver, cuda_works: bool) -> Check:
    if driver.wsl:
        return ok(_NAME, "This is WSL, which accesses the GPU through /dev/dxg.")
    if cuda_works:
        return ok(_NAME, "CUDA can open the device nodes that it needs.")
    if problem := driver_access_problem(driver):
        return problem
    if driver.kernel_version or "nvidia" in (driver.modules or ()):
        return ok(_NAME, "The device nodes exist, and this user can read and write them.")
    return unknown(_NAME, "No NVIDIA kernel module was found, so there are no device nodes to check.")
