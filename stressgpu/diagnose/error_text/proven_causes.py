"""Positive evidence in a text: triage's own rules, and the messages that have one meaning.

What people say that they noticed is never enough by itself, so it is left to `leads`.
"""

from collections.abc import Iterator
from dataclasses import replace

from stressgpu.diagnose.error_text import to_faults
from stressgpu.diagnose.error_text.next_steps import step_for
from stressgpu.diagnose.evidence import Evidence
from stressgpu.diagnose.explanation import Explanation
from stressgpu.diagnose.rules.hardware import hardware_cause
from stressgpu.diagnose.rules.installation import TRY_THE_CPU, installation_cause
from stressgpu.diagnose.xids import HARDWARE_XIDS
from stressgpu.model.causes import Confidence
from stressgpu.model.events import GpusFound
from stressgpu.model.faults import Fault
from stressgpu.model.text_facts import TextFacts

_ONE_VERSION = (
    "Leave in reach only the version that the framework asks for, and try with LD_LIBRARY_PATH and "
    "LD_PRELOAD unset. `stressgpu doctor --cudnn ENVIRONMENT` shows which copy really loads."
)
_FOR_THIS_GPU = "Install a build of the framework for this GPU. `stressgpu doctor` gives its capability."
# The cause, how sure it is, why, and the next step if the cause's usual one will not do.
_MEANINGS: dict[str, tuple[str, Confidence, str, str | None]] = {
    "out-of-memory": (
        "gpu-memory-exhausted", "likely", "The framework could not allocate GPU memory.",
        "Use a smaller batch, or end the other programs that hold memory, which `stressgpu doctor` names.",
    ),
    "missing-library": ("library-missing", "likely", "A library that the program needs did not load.", None),
    "wrong-version": (
        "library-mismatch", "certain", "The library that loaded is not one that the framework can use.",
        _ONE_VERSION,
    ),
    "wrong-symbol": (
        "library-mismatch", "likely", "Two libraries were not built for each other.", _ONE_VERSION,
    ),
    "driver-halves": (
        "driver-mismatch", "certain", "The driver's kernel module and its library differ.",
        "Reboot, which finishes a driver upgrade. If `stressgpu doctor` then finds the same, reinstall it.",
    ),
    "old-driver": ("driver-mismatch", "likely", "The driver is older than this CUDA needs.", None),
    "no-access": (
        "driver-state", "likely", "The driver is there, but this process has no access to it.",
        "In a container, start it again. Otherwise `stressgpu doctor` checks the device nodes.",
    ),
    "unsupported-gpu": ("arch-unsupported", "likely", "The build has no code for this GPU.", _FOR_THIS_GPU),
    "unknown-architecture": (
        "arch-unsupported", "likely", "The compiler does not know this GPU's architecture.", _FOR_THIS_GPU,
    ),
    "forked": ("fork-after-init", "certain", "The parent had started CUDA before it forked.", None),
    "too-large": ("tensor-too-large", "likely", "A size has passed what 32 bits can index.", None),
    "assertion": (
        "application-bug", "certain",
        "A kernel found its input out of range. Every later call then fails, with any status.", TRY_THE_CPU,
    ),
    "misuse": (
        "application-bug", "likely", "The framework refused the program's arguments.",
        "Mend the call that the traceback shows.",
    ),
    "unrepairable": ("gpu-memory-fault", "certain", "The card has bad memory that it cannot replace.", None),
    "repair-pending": (
        "gpu-compute-fault", "likely", "The card needs a reset to replace a bad part.", None,
    ),
    "cache-trouble": ("jit-cache", "likely", "The driver's cache of compiled kernels cannot be used.", None),
}  # fmt: skip
_READINGS = (
    "lost", "ecc", "remap-failed", "remap-pending", "sram-failed", "hardware-thermal-slowdown", "power-brake",
)  # fmt: skip
_ERRORS_THE_CARD_REPORTS = {"cudaErrorECCUncorrectable": "ecc", "cudaErrorNvlinkUncorrectable": "xid-74"}
# A lost GPU or link is itself the effect of something else, and a counter may be an old one.
_BEYOND_DOUBT = ("xid-48", "remap-failed", "sram-failed")
_MAY_BE_BROKEN = {"gpu-vanishes", "told-lost", "reboot-cures", "intermittent", "suspended", "driver-changed"}


def card_reports(facts: TextFacts) -> list[Fault]:
    """What the card or its driver said of the hardware, as a burn would have recorded it."""
    found: dict[str, tuple[str, int]] = {}
    for message in facts.kernel_log:
        if message.xid in HARDWARE_XIDS or message.kind == "off-the-bus":
            topic = f"xid-{message.xid}" if message.xid else "lost"
            found.setdefault(topic, (f'The kernel log says "{message.line}".', message.count))
    for kind in _READINGS:
        if kind in facts.messages:
            found.setdefault(kind, (to_faults.quoted(facts.messages[kind]), 1))
    return [
        Fault(kind="telemetry", topic=topic, detail=said, count=count)
        for topic, (said, count) in found.items()
    ]


def _broken_parts(facts: TextFacts) -> Iterator[Explanation]:
    evidence, gpu = Evidence(), to_faults.gpu(facts)
    evidence.add(GpusFound(gpus=(gpu,)))
    reports = [(fault.topic, fault.detail) for fault in card_reports(facts)]
    reports += [
        (_ERRORS_THE_CARD_REPORTS.get(each.cuda_error or ""), to_faults.describe(each))
        for each in facts.failures
    ]
    for topic, said in reports:
        if found := hardware_cause(Fault(kind="telemetry", gpu=gpu.uuid, topic=topic, detail=said), evidence):
            confidence = found.confidence if topic in _BEYOND_DOUBT else "likely"
            yield Explanation(found.cause, confidence, (said,), step_for(found.cause, facts))


def _signatures(facts: TextFacts) -> Iterator[Explanation]:
    known, seen = to_faults.circumstances(facts), list(to_faults.faults(facts))
    # After an assertion every call fails, with whatever status comes to hand.
    spoiled = any(symptom == "assertion" for _, symptom in seen)
    for fault, symptom in seen:
        said_in_words = fault.status is None and not to_faults.is_at_start_up(symptom)
        if said_in_words or (spoiled and symptom != "assertion"):
            continue
        if found := installation_cause(to_faults.as_if_ours(fault, symptom), known):
            # The facts beside the fault may be from another moment, or another environment.
            confidence = found.confidence if found.cause == "library-mismatch" else "likely"
            step = found.next_step
            if found.cause.startswith("library-"):  # the copy to mend is the framework's, and not ours
                step = _ONE_VERSION if found.cause == "library-mismatch" else step_for(found.cause, facts)
            yield replace(
                found, confidence=confidence, evidence=(fault.detail, *found.evidence), next_step=step
            )


def _messages(facts: TextFacts) -> Iterator[Explanation]:
    for kind, words in facts.messages.items():
        if kind in _MEANINGS:
            cause, confidence, why, step = _MEANINGS[kind]
            yield Explanation(
                cause, confidence, (to_faults.quoted(words), why), step or step_for(cause, facts)
            )


def _absences(facts: TextFacts) -> Iterator[Explanation]:
    """Frameworks say these in passing, so they explain nothing once a GPU is seen to have done any work."""
    symptoms = [symptom for _, symptom in to_faults.faults(facts)]
    if not all(map(to_faults.is_at_start_up, symptoms)):
        return
    beside_the_point = "PyTorch" in facts.versions.frameworks or "python-error" in facts.messages
    if "unloaded-library" in facts.messages and not beside_the_point:
        said = to_faults.quoted(facts.messages["unloaded-library"])
        yield Explanation("library-missing", "likely", (said,), step_for("library-missing", facts))
    absent = [fault.detail for fault, symptom in to_faults.faults(facts) if symptom == "no-driver"]
    absent += [to_faults.quoted(words) for kind, words in facts.messages.items() if kind == "no-driver"]
    if absent and not (facts.kernel_log or facts.memory or _MAY_BE_BROKEN & set(facts.remarks)):
        yield Explanation("no-gpu", "likely", tuple(absent), step_for("no-gpu", facts))


def proofs(facts: TextFacts) -> list[Explanation]:
    return [*_broken_parts(facts), *_messages(facts), *_signatures(facts), *_absences(facts)]
