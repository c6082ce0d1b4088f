"""Checks which cuDNN the dynamic loader gives to a program, and that it does not mix two installations.

`chosen` is the path of the libcudnn under test. `mapped` is what a process loaded in the user's environment.
"""

import shlex
from collections.abc import Sequence
from pathlib import PurePath

from stressgpu.diagnose.installation_checks.check_constructors import note, ok, unknown, warning
from stressgpu.diagnose.installation_checks.formatting import listed, numbers
from stressgpu.model.events import LibrariesMapped
from stressgpu.model.installation import Installation, LibraryFile
from stressgpu.model.report import Check

_A_PROGRAM = "A program in this environment"
_REINSTALL = "Reinstall cuDNN. If pip installed it, use `pip install --force-reinstall --no-deps PACKAGE`."


def _folder(path: str) -> str:
    return str(PurePath(path).parent)


def describe_library(file: LibraryFile) -> str:
    return f"{file.version or 'unknown version'} in {_folder(file.path)} ({file.origin})"


def _removal_step(folders: Sequence[str], variables: str = "LD_LIBRARY_PATH and LD_PRELOAD") -> str:
    quoted = [shlex.quote(folder) for folder in folders]
    return f"Remove {listed(quoted)} from {variables}, or test that installation with `--cudnn {quoted[0]}`."


def _unexpected_folders(mapped: LibrariesMapped, chosen: str | None) -> list[str]:
    """Returns the folders that files were loaded from, other than the folder of the chosen cuDNN."""
    folders = list(dict.fromkeys(map(_folder, mapped.files)))
    if chosen is None:
        return folders if len(folders) > 1 else []
    return [folder for folder in folders if folder != _folder(chosen)]


def _sublibrary_folders(mapped: LibrariesMapped) -> list[str]:
    """Returns the folders of the loaded sub-libraries. They do the work, and libcudnn only calls them."""
    sublibraries = [file for file in mapped.files if PurePath(file).name.startswith("libcudnn_")]
    return list(dict.fromkeys(map(_folder, sublibraries or mapped.files)))


def _has_sublibrary(mapped: LibrariesMapped, name: str) -> bool:
    return any(PurePath(file).name.startswith(f"libcudnn_{name}") for file in mapped.files)


def _unexpected_folder_warning(mapped: LibrariesMapped, chosen: str | None) -> Check | None:
    if not (unexpected := _unexpected_folders(mapped, chosen)):
        return None
    sources = _sublibrary_folders(mapped)
    if len(sources) > 1:
        message = f"{_A_PROGRAM} would mix parts of cuDNN from {listed(sources)}"
        message += f", and report version {mapped.version}."
    elif chosen is not None and sources[0] != _folder(chosen):
        message = f"{_A_PROGRAM} would really run cuDNN {mapped.version} from {sources[0]}"
        message += f", not the installation in {_folder(chosen)}."
    else:
        unexpected = [folder for folder in unexpected if folder != sources[0]]
        message = f"{_A_PROGRAM} would run cuDNN {mapped.version} from {sources[0]}"
        message += f", but also load the installation in {listed(unexpected)}."
    return warning("loader", message, _removal_step(unexpected))


def _others_on_loader_path(installation: Installation, chosen: str | None) -> list[LibraryFile]:
    """Returns the other cuDNN 9 installations in LD_LIBRARY_PATH or LD_PRELOAD.

    Other major versions cannot interfere, because their files have other names.
    """
    return [
        file
        for file in installation.libraries
        if file.name == "cudnn"
        and file.origin in ("LD_LIBRARY_PATH", "LD_PRELOAD")
        and numbers(file.version or "9")[:1] == (9,)
        and chosen is not None
        and _folder(file.path) != _folder(chosen)
    ]


def _is_replaced_by_same_version(
    installation: Installation, mapped: LibrariesMapped, chosen: str | None
) -> bool:
    """Returns whether all sub-libraries came from one other installation that has the same version.

    That needs no special settings, because cuDNN first asks the loader for each one by its full version.
    """
    version = next((file.version for file in installation.libraries if file.path == chosen), None)
    sources = _sublibrary_folders(mapped)
    all_replaced = len(sources) == 1 and sources[0] != _folder(chosen or "")
    return bool(all_replaced and version and numbers(version)[:3] == numbers(mapped.version))


def rival_libraries(
    installation: Installation, mapped: LibrariesMapped | None, chosen: str | None
) -> Check | None:
    """Returns a warning or a note if another cuDNN installation interferes with the chosen one."""
    if mapped and (problem := _unexpected_folder_warning(mapped, chosen)):
        if _is_replaced_by_same_version(installation, mapped, chosen):
            return note("loader", problem.message, "Both have the same version, so no action is needed.")
        return problem
    # A sub-library that cuDNN could not use does not appear among the loaded files.
    incomplete = mapped is None or (
        _has_sublibrary(mapped, "graph") and not _has_sublibrary(mapped, "engines")
    )
    if incomplete and (others := _others_on_loader_path(installation, chosen)):
        message = (
            "The cuDNN under test did not load completely, and another cuDNN is on the loader path: "
            f"{listed(map(describe_library, others))}."
        )
        folders = list(dict.fromkeys(_folder(file.path) for file in others))
        variables = listed(dict.fromkeys(file.origin for file in others))
        return warning("loader", message, _removal_step(folders, variables))
    return None


def loader_check(installation: Installation, mapped: LibrariesMapped | None, chosen: str | None) -> Check:
    if problem := rival_libraries(installation, mapped, chosen):
        return problem
    if mapped is None:
        return unknown("loader", "cuDNN did not load, so it is not known which files a program would use.")
    start = f"{_A_PROGRAM} would run cuDNN {mapped.version}"
    has_precompiled_engines = _has_sublibrary(mapped, "engines_precompiled")
    if _has_sublibrary(mapped, "engines_runtime_compiled") and not has_precompiled_engines:
        return warning("loader", f"{start} without its precompiled engines, which did not load.", _REINSTALL)
    if not mapped.files:
        return ok("loader", f"{start}.")
    return ok("loader", f"{start}. All loaded cuDNN files come from {_folder(mapped.files[0])}.")
