"""Finds incompatible versions of the GPU, driver, CUDA and cuDNN in a text.

The installation rules know only cuDNN 9 with CUDA 12 or 13. A text can be about any older version too.
"""

from collections.abc import Collection, Iterator

from stressgpu.diagnose.error_text import cause_weights as w
from stressgpu.diagnose.error_text.clues import Clue
from stressgpu.diagnose.error_text.to_faults import is_start_up_symptom
from stressgpu.diagnose.error_text.to_installation_facts import OLDEST_DRIVERS, driver_cuda
from stressgpu.diagnose.installation_checks.formatting import cuda_name, listed, numbers
from stressgpu.diagnose.rule_result import RuleResult
from stressgpu.model.text_facts import NamedGpu, TextFacts

# The first CUDA version that supports each compute capability.
_FIRST_CUDA = {60: 8000, 70: 9000, 75: 10000, 80: 11000, 90: 11080, 100: 12080}
# The first CUDA version that supports no GPU below each compute capability.
_DROPPED_IN = {35: 11000, 50: 12000, 75: 13000}
_TURING, _AMPERE = 75, 80
_MISSING_KERNEL_SYMPTOMS = {
    "execution", "no-kernel", "mapping", "no-algorithm", "slow-start", "compiles-from-ptx",
}  # fmt: skip


def _cuda_in_use(facts: TextFacts) -> int | None:
    """Returns the program's CUDA version. A newer PyTorch includes its own CUDA, and ignores an old one."""
    cuda, torch = facts.versions.cuda, numbers(facts.versions.frameworks.get("PyTorch", ""))
    return None if cuda and cuda < 11000 and torch >= (1, 13) else cuda


def _unsupported_gpu(gpu: NamedGpu, facts: TextFacts) -> tuple[str, str] | None:
    """Returns why the libraries have no kernels for the GPU, and what to install. None if they have some."""
    cuda, capability = _cuda_in_use(facts), gpu.capability
    if capability is None:
        return None
    about = f"The {gpu.name} has compute capability {capability // 10}.{capability % 10}"
    needed = max((first for since, first in _FIRST_CUDA.items() if capability >= since), default=0)
    upgrade = f"Install a build of the framework for {cuda_name(needed)} or later."
    if cuda and cuda < needed:
        return f"{about}, which is too new for {cuda_name(cuda)}.", upgrade
    if not cuda and capability >= _AMPERE and (0,) < numbers(facts.versions.cudnn or "0")[:1] < (8,):
        return f"{about}, which is too new for cuDNN {facts.versions.cudnn}.", upgrade
    dropped = min((version for below, version in _DROPPED_IN.items() if capability < below), default=None)
    if cuda and dropped and cuda >= dropped:
        step = f"Install a build of the framework for a CUDA version older than {dropped // 1000}."
        return f"{about}, which {cuda_name(cuda)} no longer supports.", step
    return None


def _old_driver(facts: TextFacts) -> tuple[str, str] | None:
    """Returns a sentence and a next step if the driver is too old for the program's CUDA."""
    cuda, supported = _cuda_in_use(facts), driver_cuda(facts)
    if not (cuda and supported):
        return None
    needed = max((version for version in OLDEST_DRIVERS if version <= cuda), default=0)
    if supported >= needed:
        return None
    driver = f"Driver {facts.versions.driver}" if facts.versions.driver else "The driver"
    step = f"Upgrade the driver to {OLDEST_DRIVERS[needed]} or later, or use a build for an older CUDA."
    return f"{driver} is too old for {cuda_name(cuda)}.", step


def _cudnn_for_another_cuda(facts: TextFacts) -> str | None:
    """Returns a sentence if cuDNN was built for another major version of CUDA than the program uses."""
    built_for, cuda = facts.versions.cudnn_cuda, _cuda_in_use(facts)
    if not built_for:
        return None
    about = f"cuDNN {facts.versions.cudnn or ''}".strip() + f" was built for CUDA {built_for // 1000}"
    # People often report the CUDA version that nvidia-smi shows, which is only the driver's maximum.
    if cuda and cuda // 1000 != built_for // 1000 and cuda != facts.versions.driver_cuda:
        return f"{about}, but the program uses {cuda_name(cuda)}."
    # If other GPU programs work, their CUDA is not newer than the driver's maximum.
    supported = driver_cuda(facts)
    if supported and supported // 1000 < built_for // 1000 and "other-work-runs" in facts.remarks:
        return f"{about}, but the programs that work on this machine use CUDA {supported // 1000} or older."
    return None


def version_conflicts(facts: TextFacts, symptoms: Collection[str]) -> Iterator[RuleResult | Clue]:
    """Yields a clue for each conflict, and an explanation too if it is a known cause of the symptoms."""
    failed_at_start_up = any(map(is_start_up_symptom, symptoms))
    sometimes_works = "intermittent" in facts.remarks
    unsupported = [(gpu, *problem) for gpu in facts.cards if (problem := _unsupported_gpu(gpu, facts))]
    for gpu, sentence, step in unsupported[:1]:
        # Turing runs most of what was built for Volta.
        explains_start_up = failed_at_start_up and gpu.capability != _TURING
        if (_MISSING_KERNEL_SYMPTOMS & set(symptoms) or explains_start_up) and not sometimes_works:
            yield RuleResult(w.ARCH, "likely", (sentence,), step)
        yield Clue(sentence, {w.ARCH: 4.5})
    if old_driver := _old_driver(facts):
        sentence, step = old_driver
        if failed_at_start_up and not sometimes_works:
            yield RuleResult(w.DRIVER, "likely", (sentence,), step)
        yield Clue(sentence, {w.DRIVER: 4.5})
    if wrong_cudnn := _cudnn_for_another_cuda(facts):
        if failed_at_start_up:
            step = (
                "Install the build of cuDNN for the CUDA version in use. "
                "`stressgpu doctor` lists the cuDNN installations."
            )
            yield RuleResult(w.MISMATCH, "likely", (wrong_cudnn,), step)
        yield Clue(wrong_cudnn, {w.MISMATCH: 4.5})
    versions = facts.versions
    if len(versions.cudnn_wheels) > 1:
        yield Clue(f"{listed(versions.cudnn_wheels)} overwrite each other's files.", {w.MISMATCH: 6})
    elif versions.cudnn and versions.other_cudnn:
        named = listed((versions.cudnn, *versions.other_cudnn))
        yield Clue(f"The text names more than one cuDNN version: {named}.", {w.MISMATCH: 2})
    for name in ("LD_LIBRARY_PATH", "LD_PRELOAD"):
        if "cud" in facts.variables.get(name, ""):
            yield Clue(f"{name} can load other CUDA libraries instead of the framework's.", {w.MISMATCH: 2})
