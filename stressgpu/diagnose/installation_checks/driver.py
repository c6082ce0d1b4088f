"""The driver: its two halves, its device nodes, and what a suspend leaves."""

import shlex
from pathlib import PurePath

from stressgpu.diagnose.installation_checks.helpers import (
    cuda_name,
    listed,
    note,
    numbers,
    ok,
    unknown,
    warning,
)
from stressgpu.model.events import LibrariesMapped
from stressgpu.model.installation import Driver
from stressgpu.model.report import Check

_OLDEST_DRIVER = {11: "450.80.02", 12: "525.60.13", 13: "580.65.06"}  # by CUDA's major version
_IN_A_CONTAINER = "in a container, start it with `--gpus all`"


def _leave_out(library: str) -> str:
    folder = shlex.quote(str(PurePath(library).parent))
    return f"Take {folder} out of LD_LIBRARY_PATH, or out of /etc/ld.so.conf.d and run `sudo ldconfig`."


def _halves_differ(driver: Driver) -> Check | None:
    if not (driver.kernel_version and driver.library_version):
        return None
    kernel, user = numbers(driver.kernel_version), numbers(driver.library_version)
    # A forward-compatibility library is made to run on an older kernel module, but not on a newer one.
    if user == kernel or (driver.compat and user > kernel):
        return None
    library = driver.library or "libcuda"
    message = (
        f"The driver's kernel module is {driver.kernel_version}, "
        f"but its library, {library}, is {driver.library_version}."
    )
    reboot = "Reboot, which finishes a driver upgrade; if they still differ, reinstall the driver."
    return warning("driver", message, _leave_out(library) if driver.compat else reboot)


def _too_old(driver: Driver, mapped: LibrariesMapped | None) -> Check | None:
    if not (mapped and mapped.cuda_version and driver.cuda_version):
        return None
    # Any driver of a major version runs what was built for a later minor one.
    needed, offered = mapped.cuda_version // 1000, driver.cuda_version // 1000
    if offered >= needed:
        return None
    message = (
        f"cuDNN {mapped.version} was built for {cuda_name(mapped.cuda_version)}, "
        f"but the driver runs nothing newer than {cuda_name(driver.cuda_version)}."
    )
    target = f"{_OLDEST_DRIVER[needed]} or later" if needed in _OLDEST_DRIVER else f"one for CUDA {needed}"
    other = f", or use a cuDNN and a framework built for CUDA {offered}" if offered in _OLDEST_DRIVER else ""
    return warning("driver", message, f"Upgrade the driver to {target}{other}.")


def driver_mismatch(driver: Driver, mapped: LibrariesMapped | None) -> Check | None:
    if driver.stub and driver.library:
        message = f"The loader supplies {driver.library}, a stub that is only for linking, as the driver."
        return warning("driver", message, _leave_out(driver.library))
    return _halves_differ(driver) or _too_old(driver, mapped)


def driver_access_problem(driver: Driver) -> Check | None:
    """CUDA loads nvidia_uvm and makes the nodes when it first starts, so this counts only if it could not."""
    name, modules = "device-nodes", driver.modules or ()
    if "nouveau" in modules and "nvidia" not in modules:
        message = "The nouveau driver is loaded in place of NVIDIA's, and CUDA cannot use it."
        return warning(name, message, "Install NVIDIA's driver, blacklist nouveau, and reboot.")
    if driver.barred_nodes:
        step = (
            f"Join the group that `ls -l {shlex.join(driver.barred_nodes)}` shows and log in again; "
            "under a scheduler, ask for a GPU."
        )
        return warning(name, f"This user may not read and write {listed(driver.barred_nodes)}.", step)
    if driver.missing_nodes == ("/dev/nvidia-uvm",) and "nvidia" in modules and "nvidia_uvm" not in modules:
        message = "The nvidia_uvm module, which CUDA needs, is not loaded, and /dev/nvidia-uvm is missing."
        return warning(name, message, "Run `sudo nvidia-modprobe -u -c 0`, on the host if in a container.")
    if driver.missing_nodes:
        message = f"The kernel module is loaded, but CUDA also needs {listed(driver.missing_nodes)}."
        step = f"Run `sudo nvidia-modprobe -c 0 && sudo nvidia-modprobe -u -c 0`; {_IN_A_CONTAINER}."
        return warning(name, message, step)
    return None


def _driver_check(driver: Driver, cuda_works: bool) -> Check:
    """For a driver with no mismatch."""
    if not cuda_works and driver.library is None:
        message = "No NVIDIA driver was found: libcuda.so.1 will not load."
        return warning("driver", message, f"Install NVIDIA's driver; {_IN_A_CONTAINER}.")
    unloaded = driver.modules is not None and "nvidia" not in driver.modules and not driver.kernel_version
    if not cuda_works and unloaded and driver.cards:
        message = "An NVIDIA GPU is on the PCI bus, but the driver's kernel module is not loaded."
        step = "Run `sudo modprobe nvidia`; if it is refused, see `dkms status` and `mokutil --sb-state`."
        return warning("driver", message, step)
    if driver.library is None and driver.kernel_version is None:
        return unknown("driver", "The driver's version could not be read.")
    runs = f", which runs up to {cuda_name(driver.cuda_version)}" if driver.cuda_version else ""
    kernel, user = driver.kernel_version, driver.library_version
    if driver.library and driver.compat and kernel and user and numbers(kernel) != numbers(user):
        message = f"Kernel module {kernel} is used through forward-compatibility library {user}{runs}."
        if cuda_works:
            return ok("driver", message)
        return note(
            "driver", message, f"Most GeForce cards refuse that library. {_leave_out(driver.library)}"
        )
    if kernel and user:
        return ok("driver", f"The kernel module and the library are both {kernel}{runs}.")
    seen = f"The driver's library is {driver.library}" if driver.library else f"The driver is {kernel}"
    return ok("driver", f"{seen}{runs}.")


def _nodes_check(driver: Driver, cuda_works: bool) -> Check:
    name = "device-nodes"
    if driver.wsl:
        return ok(name, "This is WSL, which reaches the GPU through /dev/dxg.")
    if cuda_works:
        return ok(name, "CUDA can open the device nodes that it needs.")
    if problem := driver_access_problem(driver):
        return problem
    if driver.kernel_version or "nvidia" in (driver.modules or ()):
        return ok(name, "The device nodes are there, and this user may read and write them.")
    return unknown(name, "No NVIDIA kernel module can be seen, so there are no device nodes to check.")


def _suspend_check(driver: Driver) -> Check:
    if not driver.slept:
        return ok("suspend", "The machine has not been suspended since it booted.")
    message = "The machine has been suspended since it booted, which can leave CUDA unable to start."
    step = "If CUDA fails, end its programs and run `sudo rmmod nvidia_uvm && sudo modprobe nvidia_uvm`."
    return note("suspend", message, step)


def driver_checks(driver: Driver, mapped: LibrariesMapped | None, cuda_works: bool) -> list[Check]:
    return [
        driver_mismatch(driver, mapped) or _driver_check(driver, cuda_works),
        _nodes_check(driver, cuda_works),
        _suspend_check(driver),
    ]
