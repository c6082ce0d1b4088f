"""Versions that do not go together, beyond the cuDNN 9 and CUDA 12 or 13 that triage knows."""

from collections.abc import Collection, Iterator

from stressgpu.diagnose.error_text import cause_weights as w
from stressgpu.diagnose.error_text import to_faults
from stressgpu.diagnose.error_text.possible_causes import Lead
from stressgpu.diagnose.explanation import Explanation
from stressgpu.diagnose.installation_checks.helpers import cuda_name, listed, numbers
from stressgpu.model.text_facts import NamedGpu, TextFacts

# The first CUDA whose kernels run on each capability, and the first that has none for it.
_FIRST_CUDA = {60: 8000, 70: 9000, 75: 10000, 80: 11000, 90: 11080, 100: 12080}
_DROPPED_IN = {35: 11000, 50: 12000, 75: 13000}  # for those below it
_TURING, _AMPERE = 75, 80
_NO_KERNEL_GIVES = {"execution", "no-kernel", "mapping", "no-algorithm", "slow-start", "compiles-from-ptx"}


def _cuda(facts: TextFacts) -> int | None:
    """An old toolkit beside a newer PyTorch, which brings its own, is not the CUDA in use."""
    cuda, torch = facts.versions.cuda, numbers(facts.versions.frameworks.get("PyTorch", ""))
    return None if cuda and cuda < 11000 and torch >= (1, 13) else cuda


def _misfit(card: NamedGpu, facts: TextFacts) -> tuple[str, str] | None:
    """Why the build has no kernels for the card, and what to install."""
    cuda, capability = _cuda(facts), card.capability
    if capability is None:
        return None
    about = f"The {card.name} has compute capability {capability // 10}.{capability % 10}"
    needed = max((first for since, first in _FIRST_CUDA.items() if capability >= since), default=0)
    newer = f"Install a build of the framework for {cuda_name(needed)} or later."
    if cuda and cuda < needed:
        return f"{about}, which is newer than {cuda_name(cuda)}.", newer
    if not cuda and capability >= _AMPERE and (0,) < numbers(facts.versions.cudnn or "0")[:1] < (8,):
        return f"{about}, which is newer than cuDNN {facts.versions.cudnn}.", newer
    dropped = min((last for below, last in _DROPPED_IN.items() if capability < below), default=None)
    if cuda and dropped and cuda >= dropped:
        step = f"Install a build of the framework for a CUDA before {dropped // 1000}."
        return f"{about}, which {cuda_name(cuda)} no longer supports.", step
    return None


def _old_driver(facts: TextFacts) -> tuple[str, str] | None:
    cuda, offered = _cuda(facts), to_faults.driver_cuda(facts)
    if not (cuda and offered):
        return None
    needed = max((each for each in to_faults.OLDEST_DRIVERS if each <= cuda), default=0)
    if offered >= needed:
        return None
    driver = f"Driver {facts.versions.driver}" if facts.versions.driver else "The driver"
    oldest = to_faults.OLDEST_DRIVERS[needed]
    step = f"Upgrade the driver to {oldest} or later, or use a build for an older CUDA."
    return f"{driver} is older than {cuda_name(cuda)} needs.", step


def _odd_cudnn(facts: TextFacts) -> str | None:
    """Where other work runs on the GPU, the rest of the stack is of the driver's CUDA or older."""
    built_for, cuda = facts.versions.cudnn_cuda, _cuda(facts)
    if not built_for:
        return None
    said = f"cuDNN {facts.versions.cudnn or ''}".strip() + f" was built for CUDA {built_for // 1000}"
    # People often give nvidia-smi's number as their CUDA.
    if cuda and cuda // 1000 != built_for // 1000 and cuda != facts.versions.driver_cuda:
        return f"{said}, but the program uses {cuda_name(cuda)}."
    offered = to_faults.driver_cuda(facts)
    if offered and offered // 1000 < built_for // 1000 and "other-work-runs" in facts.remarks:
        return f"{said}, but the work that does run here can use nothing newer than CUDA {offered // 1000}."
    return None


def conflicts(facts: TextFacts, symptoms: Collection[str]) -> Iterator[Explanation | Lead]:
    """A conflict explains the failures that it is known to cause. For any other it is only a lead."""
    at_start_up = any(map(to_faults.is_at_start_up, symptoms))
    ran_for_a_while = "intermittent" in facts.remarks
    misfits = [(card, *misfit) for card in facts.cards if (misfit := _misfit(card, facts))]
    for card, sentence, step in misfits[:1]:
        # Turing runs most of what was built for Volta.
        fits = _NO_KERNEL_GIVES & set(symptoms) or (at_start_up and card.capability != _TURING)
        if fits and not ran_for_a_while:
            yield Explanation(w.ARCH, "likely", (sentence,), step)
        yield Lead(sentence, {w.ARCH: 4.5})
    if old := _old_driver(facts):
        if at_start_up and not ran_for_a_while:
            yield Explanation(w.DRIVER, "likely", old[:1], old[1])
        yield Lead(old[0], {w.DRIVER: 4.5})
    if odd := _odd_cudnn(facts):
        if at_start_up:
            step = "Install the build of cuDNN for the CUDA in use. `stressgpu doctor` lists the copies."
            yield Explanation(w.MISMATCH, "likely", (odd,), step)
        yield Lead(odd, {w.MISMATCH: 4.5})
    versions = facts.versions
    if len(versions.cudnn_wheels) > 1:
        yield Lead(f"{listed(versions.cudnn_wheels)} write over each other's files.", {w.MISMATCH: 6})
    elif versions.cudnn and versions.other_cudnn:
        named = listed((versions.cudnn, *versions.other_cudnn))
        yield Lead(f"The text names more than one cuDNN: {named}.", {w.MISMATCH: 2})
    for name in ("LD_LIBRARY_PATH", "LD_PRELOAD"):
        if "cud" in facts.variables.get(name, ""):
            yield Lead(f"{name} puts CUDA libraries ahead of the framework's own.", {w.MISMATCH: 2})
