"""Checks the driver: that it is installed, that its versions match, and whether the machine was suspended."""

import shlex
from pathlib import PurePath

from stressgpu.diagnose.installation_checks.check_constructors import note, ok, unknown, warning
from stressgpu.diagnose.installation_checks.device_nodes import IF_IN_A_CONTAINER, device_nodes_check
from stressgpu.diagnose.installation_checks.formatting import cuda_name, numbers
from stressgpu.model.events import LibrariesMapped
from stressgpu.model.installation import Driver
from stressgpu.model.report import Check

_MINIMUM_DRIVER = {11: "450.80.02", 12: "525.60.13", 13: "580.65.06"}  # by CUDA's major version


def _removal_step(library: str) -> str:
    folder = shlex.quote(str(PurePath(library).parent))
    return (
        f"Remove {folder} from LD_LIBRARY_PATH, or remove it from /etc/ld.so.conf.d and run `sudo ldconfig`."
    )


def _module_and_library_differ(driver: Driver) -> Check | None:
    if not (driver.kernel_version and driver.library_version):
        return None
    module_version, library_version = numbers(driver.kernel_version), numbers(driver.library_version)
    # A forward-compatibility library is made to run on an older kernel module, but not on a newer one.
    if library_version == module_version or (driver.compat and library_version > module_version):
        return None
    library = driver.library or "libcuda"
    message = (
        f"The driver's kernel module is {driver.kernel_version}, "
        f"but its library, {library}, is {driver.library_version}."
    )
    reboot = "Reboot to finish the driver upgrade. If the versions still differ, reinstall the driver."
    return warning("driver", message, _removal_step(library) if driver.compat else reboot)


def _too_old_for_cudnn(driver: Driver, mapped: LibrariesMapped | None) -> Check | None:
    if not (mapped and mapped.cuda_version and driver.cuda_version):
        return None
    # Only the major version matters: a driver also runs code that was built for a later minor version.
    needed, supported = mapped.cuda_version // 1000, driver.cuda_version // 1000
    if supported >= needed:
        return None
    message = (
        f"cuDNN {mapped.version} was built for {cuda_name(mapped.cuda_version)}, "
        f"but the driver supports only up to {cuda_name(driver.cuda_version)}."
    )
    minimum = _MINIMUM_DRIVER.get(needed)
    step = "Upgrade the driver to " + (
        f"{minimum} or later" if minimum else f"one that supports CUDA {needed}"
    )
    if supported in _MINIMUM_DRIVER:
        step += f", or use a cuDNN and a framework built for CUDA {supported}"
    return warning("driver", message, f"{step}.")


def driver_mismatch(driver: Driver, mapped: LibrariesMapped | None) -> Check | None:
    """Returns a warning if the driver's library is a stub, differs from the kernel module, or is too old."""
    if driver.stub and driver.library:
        message = f"{driver.library} is loaded as the driver, but it is a stub that is only for linking."
        return warning("driver", message, _removal_step(driver.library))
    return _module_and_library_differ(driver) or _too_old_for_cudnn(driver, mapped)


def _installed_driver_check(driver: Driver, cuda_works: bool) -> Check:
    """Returns the check for a driver that has no mismatch: its version, or the part that is missing."""
    if not cuda_works and driver.library is None:
        message = "No NVIDIA driver was found: libcuda.so.1 could not be loaded."
        return warning("driver", message, f"Install NVIDIA's driver. {IF_IN_A_CONTAINER}")
    unloaded = driver.modules is not None and "nvidia" not in driver.modules and not driver.kernel_version
    if not cuda_works and unloaded and driver.cards:
        message = "An NVIDIA GPU is on the PCI bus, but the driver's kernel module is not loaded."
        step = (
            "Run `sudo modprobe nvidia`. If that fails, check the module's build with `dkms status`, "
            "and Secure Boot with `mokutil --sb-state`."
        )
        return warning("driver", message, step)
    if driver.library is None and driver.kernel_version is None:
        return unknown("driver", "The driver's version could not be read.")
    cuda = f", which supports up to {cuda_name(driver.cuda_version)}" if driver.cuda_version else ""
    module, library = driver.kernel_version, driver.library_version
    if driver.library and driver.compat and module and library and numbers(module) != numbers(library):
        message = f"Kernel module {module} is used through forward-compatibility library {library}{cuda}."
        if cuda_works:
            return ok("driver", message)
        step = f"Most GeForce GPUs do not work with that library. {_removal_step(driver.library)}"
        return note("driver", message, step)
    if module and library:
        return ok("driver", f"The driver's kernel module and library are both version {module}{cuda}.")
    known = f"The driver's library is {driver.library}" if driver.library else f"The driver is {module}"
    return ok("driver", f"{known}{cuda}.")


def _suspend_check(driver: Driver) -> Check:
    if not driver.slept:
        return ok("suspend", "The machine has not been suspended since it booted.")
    message = "The machine has been suspended since it booted, which can prevent CUDA from starting."
    step = (
        "If CUDA fails, stop all CUDA programs and run `sudo rmmod nvidia_uvm && sudo modprobe nvidia_uvm`."
    )
    return note("suspend", message, step)


def driver_checks(driver: Driver, mapped: LibrariesMapped | None, cuda_works: bool) -> list[Check]:
    return [
        driver_mismatch(driver, mapped) or _installed_driver_check(driver, cuda_works),
        device_nodes_check(driver, cuda_works),
        _suspend_check(driver),
    ]
