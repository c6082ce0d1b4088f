"""Lists the installed CUDA libraries, and checks that no pip packages have overwritten each other's files."""

import shlex
from collections.abc import Iterator, Sequence

from stressgpu.diagnose.installation_checks.check_constructors import ok, unknown, warning
from stressgpu.diagnose.installation_checks.formatting import listed
from stressgpu.diagnose.installation_checks.loader import describe_library, loader_check
from stressgpu.model.events import LibrariesMapped
from stressgpu.model.installation import Installation, LibraryFile, WheelConflict
from stressgpu.model.report import Check

_TITLES = {"cudnn": "cuDNN", "cudart": "CUDA runtimes", "cublas": "cuBLAS", "cuda": "Driver libraries"}


def _installed_library_checks(libraries: Sequence[LibraryFile], chosen: str | None) -> Iterator[Check]:
    if chosen is None and not any(file.name == "cudnn" for file in libraries):
        step = "Run `pip install 'nvidia-cudnn-cu12>=9.10,<10'`, or give the path of a cuDNN with --cudnn."
        yield warning("libraries", "No cuDNN was found.", step)
    elif not libraries:
        yield unknown("libraries", "The installed libraries could not be listed.")
    for name, title in _TITLES.items():
        # Several preloaded sub-libraries from one folder are listed once.
        if found := dict.fromkeys(describe_library(file) for file in libraries if file.name == name):
            yield ok("libraries", f"{title} found: {listed(found)}.")


def _wheel_conflict_warning(conflict: WheelConflict) -> Check:
    names = dict.fromkeys(wheel.partition("==")[0] for wheel in conflict.wheels)
    message = f"{listed(conflict.wheels)} overwrote each other's files in {conflict.folder}."
    step = (
        f"In that Python environment, run `pip uninstall {shlex.join(names)}`. "
        "Then reinstall only the package that your framework needs."
    )
    return warning("wheels", message, step)


def library_checks(
    installation: Installation, mapped: LibrariesMapped | None, chosen: str | None
) -> list[Check]:
    conflicts = [_wheel_conflict_warning(conflict) for conflict in installation.clashes]
    return [
        *_installed_library_checks(installation.libraries, chosen),
        loader_check(installation, mapped, chosen),
        *(conflicts or [ok("wheels", "No cuDNN, CUDA or CuPy wheel has overwritten another's libraries.")]),
    ]
