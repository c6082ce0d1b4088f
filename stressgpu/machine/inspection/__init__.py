"""Collects facts about the driver, the CUDA libraries and their environment. It changes nothing."""

from pathlib import Path

from stressgpu.machine.inspection import (
    driver,
    environment_variables,
    jit_cache,
    kmsg,
    library_files,
    pci,
    wheels,
)
from stressgpu.machine.inspection.gpu_usage import gpu_states
from stressgpu.model.installation import Installation
from stressgpu.model.machine import CudnnCopy

__all__ = ["gpu_states", "installation"]


def installation(copy: CudnnCopy | None, root: Path = Path("/")) -> Installation:
    """Describes the installation. It never calls the kernel driver, so a hung driver cannot block it."""
    sites = {site: wheels.installed_in(site) for site in library_files.site_folders(copy)}
    libraries = library_files.find_libraries(copy, sites, root)
    gpus = pci.gpu_folders(root)
    driver_info = driver.describe(root, libraries, None if gpus is None else len(gpus))
    return Installation(
        driver=driver_info,
        libraries=libraries,
        clashes=tuple(each for site, found in sites.items() for each in wheels.conflicts(site, found)),
        cache=jit_cache.describe(),
        variables=environment_variables.relevant_settings(),
        clean_loader_path=library_files.clean_loader_path(driver_info, root),
        kernel_log=kmsg.read(root),
        gpu_routes=pci.addresses_with_bridges(gpus or ()),
    )
