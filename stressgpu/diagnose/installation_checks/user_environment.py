"""Checks the user's environment variables and the driver's JIT cache."""

import shlex
from collections.abc import Mapping

from stressgpu.diagnose.installation_checks.check_constructors import note, ok, unknown, warning
from stressgpu.diagnose.installation_checks.formatting import size
from stressgpu.model.installation import JitCache
from stressgpu.model.machine import MIB
from stressgpu.model.report import Check

_IGNORES_KERNELS = "makes the driver ignore cuDNN's compiled kernels, as if the GPU were too new for them"
HIDING_KERNELS = ("CUDA_FORCE_PTX_JIT", "CUDA_FORCE_JIT")
_HARMFUL_WHEN_ON = {
    **dict.fromkeys(HIDING_KERNELS, _IGNORES_KERNELS),
    "CUDA_DEVICE_WAITS_ON_EXCEPTION": "makes a program hang after a GPU error, until a debugger is attached",
}
_NO_GPU = ("", "-1", "NoDevFiles")  # Slurm sets the last value in a job that has no GPU
_MIN_FREE_DISK_BYTES = 256 * MIB
_MOVE_THE_CACHE = "set CUDA_CACHE_PATH to a folder that you own"


def harmful_variables(variables: Mapping[str, str]) -> dict[str, str]:
    """Returns the variables whose values make correct programs fail, each with its effect."""
    harmful = {
        name: effect for name, effect in _HARMFUL_WHEN_ON.items() if variables.get(name, "").strip() == "1"
    }
    if variables.get("CUDA_FORCE_PTX_JIT") == "0":  # this overrides CUDA_FORCE_JIT
        harmful.pop("CUDA_FORCE_JIT", None)
    if variables.get("CUDA_VISIBLE_DEVICES") in _NO_GPU:
        harmful["CUDA_VISIBLE_DEVICES"] = "hides every GPU"
    return harmful


def variable_checks(variables: Mapping[str, str], clean_loader_path: str | None = None) -> list[Check]:
    """Returns a warning for each harmful variable, and one note that lists the other variables.

    LD_LIBRARY_PATH is not listed if it supplies no CUDA library except the driver, as in NVIDIA's containers.
    """

    def setting(name: str) -> str:
        return f"{name}={shlex.quote(variables[name])}"

    harmful = harmful_variables(variables)
    found = [
        warning("variables", f"{setting(name)} {effect}.", f"Run `unset {name}`.")
        for name, effect in harmful.items()
    ]
    harmless_path = ("LD_LIBRARY_PATH", clean_loader_path)
    if others := [
        name for name, value in variables.items() if name not in harmful and (name, value) != harmless_path
    ]:
        message = (
            f"These variables change what CUDA, cuDNN or the loader does: {', '.join(map(setting, others))}."
        )
        found.append(note("variables", message, "If one of them is not intended, `unset` it and run again."))
    return found or [ok("variables", "No variable changes what CUDA, cuDNN or the loader does.")]


def cache_check(cache: JitCache | None) -> Check:
    """Checks the JIT cache. A problem is only a note, because the driver also works without a cache."""
    name = "jit-cache"
    if cache is None:
        return unknown(name, "The JIT cache's folder could not be checked.")
    if cache.disabled:
        message = "The JIT cache is disabled, so kernels are compiled again in every process."
        return note(name, message, "Run `unset CUDA_CACHE_DISABLE`.")
    start, path = f"The JIT cache, {cache.path},", shlex.quote(cache.path)
    if cache.exists and not cache.owned:
        message = f"{start} belongs to {cache.owner or 'another user'}"
        message += "." if cache.writable else ", and this user cannot write to it."
        return note(name, message, f'Run `sudo chown -R "$USER" {path}`, or {_MOVE_THE_CACHE}.')
    if not cache.writable and cache.exists:
        message = f"{start} is not writable (mode {cache.mode or 'unknown'})."
        return note(name, message, f"Run `chmod -R u+rwX {path}`, or {_MOVE_THE_CACHE}.")
    if not cache.writable:
        message = f"{start} does not exist and cannot be created."
        return note(name, message, f"To cache compiled kernels, {_MOVE_THE_CACHE}.")
    free = "" if cache.free_bytes is None else f", with {size(cache.free_bytes)} free"
    if cache.free_bytes is not None and cache.free_bytes < _MIN_FREE_DISK_BYTES:
        message = f"{start} is on a disk that is nearly full{free}."
        return note(name, message, f"Free some disk space, or {_MOVE_THE_CACHE}.")
    if cache.exists:
        return ok(name, f"{start} belongs to this user and is writable{free}.")
    return ok(name, f"{start} does not exist yet, but can be created{free}.")
