"""The copies within reach, which of them the loader really supplies, and wheels that overwrote each other."""

import shlex
from collections.abc import Iterator, Sequence
from pathlib import PurePath

from stressgpu.diagnose.installation_checks.helpers import listed, note, numbers, ok, unknown, warning
from stressgpu.model.events import LibrariesMapped
from stressgpu.model.installation import Installation, LibraryFile, WheelConflict
from stressgpu.model.report import Check

_TITLES = {"cudnn": "cuDNN", "cudart": "CUDA runtimes", "cublas": "cuBLAS", "cuda": "Driver libraries"}
_REINSTALL = "Reinstall cuDNN; for a wheel, use `pip install --force-reinstall --no-deps` with its name."


def _folder(path: str) -> str:
    return str(PurePath(path).parent)


def _leave_out(folders: Sequence[str], where: str = "LD_LIBRARY_PATH and LD_PRELOAD") -> str:
    quoted = [shlex.quote(folder) for folder in folders]
    return f"Take {listed(quoted)} out of {where}, or test that copy with `--cudnn {quoted[0]}`."


def _strangers(mapped: LibrariesMapped, chosen: str | None) -> list[str]:
    """The folders, other than the chosen copy's own, that supplied a part."""
    folders = list(dict.fromkeys(map(_folder, mapped.files)))
    if chosen is None:
        return folders if len(folders) > 1 else []
    return [folder for folder in folders if folder != _folder(chosen)]


def _sources(mapped: LibrariesMapped) -> list[str]:
    """The folders that supplied sub-libraries. These do the work, and libcudnn itself only calls them."""
    parts = [file for file in mapped.files if PurePath(file).name.startswith("libcudnn_")]
    return list(dict.fromkeys(map(_folder, parts or mapped.files)))


def _mixed_folders(mapped: LibrariesMapped, chosen: str | None) -> Check | None:
    if not (strangers := _strangers(mapped, chosen)):
        return None
    sources = _sources(mapped)
    if len(sources) > 1:
        message = f"A program started here would mix parts of cuDNN from {listed(sources)}"
        message += f", and report version {mapped.version}."
    elif chosen is not None and sources[0] != _folder(chosen):
        message = f"A program started here would really run cuDNN {mapped.version} from {sources[0]}"
        message += f", not the copy in {_folder(chosen)}."
    else:
        strangers = [folder for folder in strangers if folder != sources[0]]
        message = f"A program started here would run cuDNN {mapped.version} from {sources[0]}"
        message += f", but also map the copy in {listed(strangers)}."
    return warning("loader", message, _leave_out(strangers))


def _copy(file: LibraryFile) -> str:
    return f"{file.version or 'one of unknown version'} in {_folder(file.path)} ({file.origin})"


def _has(mapped: LibrariesMapped, part: str) -> bool:
    return any(PurePath(file).name.startswith(f"libcudnn_{part}") for file in mapped.files)


def _rivals(installation: Installation, chosen: str | None) -> list[LibraryFile]:
    """Other copies of cuDNN 9 that the loader is told to prefer. Other major versions have other names."""
    return [
        file
        for file in installation.libraries
        if file.name == "cudnn"
        and file.origin in ("LD_LIBRARY_PATH", "LD_PRELOAD")
        and numbers(file.version or "9")[:1] == (9,)
        and chosen is not None
        and _folder(file.path) != _folder(chosen)
    ]


def _substitution(
    problem: Check, installation: Installation, mapped: LibrariesMapped, chosen: str | None
) -> Check:
    """cuDNN asks for its parts by their full version first, so an identical system copy wins unaided."""
    own = next((file.version for file in installation.libraries if file.path == chosen), None)
    sources = _sources(mapped)
    replaced_whole = len(sources) == 1 and sources[0] != _folder(chosen or "")
    if replaced_whole and own and numbers(own)[:3] == numbers(mapped.version):
        return note("loader", problem.message, "Both have the same version, so nothing need be done.")
    return problem


def rival_libraries(
    installation: Installation, mapped: LibrariesMapped | None, chosen: str | None
) -> Check | None:
    """How another copy of cuDNN gets in the way of the chosen one, if it does."""
    if mapped and (problem := _mixed_folders(mapped, chosen)):
        return _substitution(problem, installation, mapped, chosen)
    # A part that the loader offered and cuDNN could not use leaves no trace among the mapped files.
    cut_short = mapped is None or (_has(mapped, "graph") and not _has(mapped, "engines"))
    if cut_short and (rivals := _rivals(installation, chosen)):
        message = (
            f"The cuDNN under test did not load whole, and the loader offers it the parts of another: "
            f"{listed(map(_copy, rivals))}."
        )
        folders = list(dict.fromkeys(_folder(file.path) for file in rivals))
        where = listed(dict.fromkeys(file.origin for file in rivals))
        return warning("loader", message, _leave_out(folders, where))
    return None


def _loader_check(installation: Installation, mapped: LibrariesMapped | None, chosen: str | None) -> Check:
    if problem := rival_libraries(installation, mapped, chosen):
        return problem
    if mapped is None:
        return unknown("loader", "cuDNN did not load, so which files a program would map is not known.")
    runs = f"A program started here would run cuDNN {mapped.version}"
    if _has(mapped, "engines_runtime_compiled") and not _has(mapped, "engines_precompiled"):
        return warning("loader", f"{runs} without its precompiled engines, which did not load.", _REINSTALL)
    if not mapped.files:
        return ok("loader", f"{runs}.")
    return ok("loader", f"{runs}, with every part that loaded coming from {_folder(mapped.files[0])}.")


def _copies_checks(libraries: Sequence[LibraryFile], chosen: str | None) -> Iterator[Check]:
    if chosen is None and not any(file.name == "cudnn" for file in libraries):
        step = "Run `pip install 'nvidia-cudnn-cu12>=9.10,<10'`, or name a copy with --cudnn."
        yield warning("libraries", "No cuDNN was found.", step)
    elif not libraries:
        yield unknown("libraries", "No list of the libraries within reach could be made.")
    for name, title in _TITLES.items():
        # A preloaded sub-library stands for its whole folder.
        if copies := dict.fromkeys(_copy(file) for file in libraries if file.name == name):
            yield ok("libraries", f"{title} within reach: {listed(copies)}.")


def _clash_warning(clash: WheelConflict) -> Check:
    names = dict.fromkeys(wheel.partition("==")[0] for wheel in clash.wheels)
    step = (
        f"With that environment's pip, run `pip uninstall {shlex.join(names)}`, "
        "then install again only the one that your framework needs."
    )
    return warning("wheels", f"{listed(clash.wheels)} wrote over each other's files in {clash.folder}.", step)


def library_checks(
    installation: Installation, mapped: LibrariesMapped | None, chosen: str | None
) -> list[Check]:
    clashes = [_clash_warning(clash) for clash in installation.clashes]
    return [
        *_copies_checks(installation.libraries, chosen),
        _loader_check(installation, mapped, chosen),
        *(clashes or [ok("wheels", "No cuDNN, CUDA or CuPy wheel has written over another's libraries.")]),
    ]
