"""What the user's shell and home folder bring: variables, and the JIT cache."""

import shlex
from collections.abc import Mapping

from stressgpu.diagnose.installation_checks.helpers import note, ok, size, unknown, warning
from stressgpu.model.installation import JitCache
from stressgpu.model.machine import MIB
from stressgpu.model.report import Check

_HIDES_KERNELS = "hides cuDNN's compiled kernels, as a GPU that is too new would"
HIDING_KERNELS = ("CUDA_FORCE_PTX_JIT", "CUDA_FORCE_JIT")
_HARMFUL_WHEN_ON = {
    **dict.fromkeys(HIDING_KERNELS, _HIDES_KERNELS),
    "CUDA_DEVICE_WAITS_ON_EXCEPTION": "makes a program that faults hang until a debugger is attached",
}
_NO_GPU = ("", "-1", "NoDevFiles")  # the last is Slurm's, in a job that was given none
_LITTLE_ROOM = 256 * MIB


def harmful_variables(variables: Mapping[str, str]) -> dict[str, str]:
    """Those that break sound work, each with what it does."""
    harmful = {
        name: harm for name, harm in _HARMFUL_WHEN_ON.items() if variables.get(name, "").strip() == "1"
    }
    if variables.get("CUDA_FORCE_PTX_JIT") == "0":  # it overrides the other
        harmful.pop("CUDA_FORCE_JIT", None)
    if variables.get("CUDA_VISIBLE_DEVICES") in _NO_GPU:
        harmful["CUDA_VISIBLE_DEVICES"] = "hides every GPU"
    return harmful


def variable_checks(variables: Mapping[str, str], clean_loader_path: str | None = None) -> list[Check]:
    """A loader path that is already clean, as in NVIDIA's containers, changes no CUDA library."""

    def setting(name: str) -> str:
        return f"{name}={shlex.quote(variables[name])}"

    harmful = harmful_variables(variables)
    found = [
        warning("variables", f"{setting(name)} {harm}.", f"Run `unset {name}`.")
        for name, harm in harmful.items()
    ]
    idle = ("LD_LIBRARY_PATH", clean_loader_path)
    if others := [name for name, value in variables.items() if name not in harmful and (name, value) != idle]:
        message = (
            f"These settings change what CUDA, cuDNN or the loader does: {', '.join(map(setting, others))}."
        )
        found.append(note("variables", message, "If one is not meant, `unset` it and run again."))
    return found or [ok("variables", "No variable changes what CUDA, cuDNN or the loader does.")]


def cache_check(cache: JitCache | None) -> Check:
    """Never a warning: the driver carries on without its cache, only more slowly."""
    name = "jit-cache"
    if cache is None:
        return unknown(name, "The JIT cache's folder could not be examined.")
    if cache.disabled:
        message = "The JIT cache is switched off, so kernels are compiled again in every process."
        return note(name, message, "Run `unset CUDA_CACHE_DISABLE`.")
    where, elsewhere = f"The JIT cache, {cache.path},", "set CUDA_CACHE_PATH to a folder of your own"
    if cache.exists and not cache.owned:
        message = f"{where} belongs to {cache.owner or 'another user'}"
        message += "." if cache.writable else ", and this user cannot write to it."
        return note(name, message, f'Run `sudo chown -R "$USER" {shlex.quote(cache.path)}`, or {elsewhere}.')
    if not cache.writable and cache.exists:
        step = f"Run `chmod -R u+rwX {shlex.quote(cache.path)}`, or {elsewhere}."
        return note(name, f"{where} cannot be written to (mode {cache.mode or 'unknown'}).", step)
    if not cache.writable:
        return note(name, f"{where} does not exist and cannot be made.", f"To keep kernels, {elsewhere}.")
    room = "" if cache.free_bytes is None else f", with {size(cache.free_bytes)} free"
    if cache.free_bytes is not None and cache.free_bytes < _LITTLE_ROOM:
        return note(name, f"{where} is on a disk that is nearly full{room}.", f"Make room, or {elsewhere}.")
    state = "is this user's and is writable" if cache.exists else "does not exist yet, but can be made"
    return ok(name, f"{where} {state}{room}.")
