"""Gathers facts about the installation, and changes nothing."""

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
    """Asks nothing of the kernel's driver, so a wedged one cannot hang it."""
    sites = {site: wheels.installed_in(site) for site in library_files.site_folders(copy)}
    libraries = library_files.within_reach(copy, sites, root)
    cards = pci.cards(root)
    described = driver.describe(root, libraries, None if cards is None else len(cards))
    return Installation(
        driver=described,
        libraries=libraries,
        clashes=tuple(clash for site, found in sites.items() for clash in wheels.clashes(site, found)),
        cache=jit_cache.describe(),
        variables=environment_variables.that_matter(),
        clean_loader_path=library_files.clean_loader_path(described, root),
        kernel_log=kmsg.read(root),
        gpu_routes=pci.routes(cards or ()),
    )
