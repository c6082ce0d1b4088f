"""What a text makes possible without showing it: each lead adds weight to some causes, and says why."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass

from stressgpu.diagnose.error_text import cause_weights as w
from stressgpu.diagnose.error_text import to_faults
from stressgpu.diagnose.installation_checks.helpers import listed, size
from stressgpu.diagnose.xids import RECOVERY_ACTION, subject_of
from stressgpu.model.text_facts import TextFacts

_HOT_CELSIUS = 88
# With outputs and padding, a call on a tensor of this many elements can pass 2**31 elements or bytes.
_NEAR_THE_LIMIT = 2**29
_UNSTABLE_CPUS = {
    r"(?:i[579][ -])?1[34][679]00(?:k[fs]?|f)?": "Intel's 13th and 14th generation desktop CPUs can degrade",
    r"ryzen [357] 1\d00x?": "early first-generation Ryzen CPUs had a defect that shows under load",
}
_TAKE_ALL_MEMORY = ("TensorFlow", "JAX")


@dataclass(frozen=True)
class Lead:
    sentence: str
    weights: w.Weights


def _logged(facts: TextFacts) -> Iterator[tuple[str, str]]:
    xids = {*facts.xids_mentioned, *(message.xid for message in facts.kernel_log if message.xid)}
    telling = {xid for xid in xids if subject_of(xid) != "clean-up"}
    telling = telling - {RECOVERY_ACTION} or telling
    for message in facts.kernel_log:
        if message.xid in (None, *telling) and not message.corrected:
            kind = "lost" if message.kind == "off-the-bus" else message.kind
            symptom = kind if message.xid is None else w.XIDS[subject_of(message.xid)]
            yield symptom, f'The kernel log says "{message.line}".'
    for xid in facts.xids_mentioned:
        if xid in telling:
            sentence = f"The text tells of Xid {xid}, without the line that `sudo dmesg` would show for it."
            yield w.XIDS[subject_of(xid)], sentence


def _said(facts: TextFacts) -> Iterator[tuple[str, str]]:
    return ((kind, to_faults.quoted(words)) for kind, words in (facts.remarks | facts.messages).items())


def symptoms(facts: TextFacts) -> dict[str, Lead]:
    """One lead for each way of failing, however often the text shows it."""
    found: dict[str, Lead] = {}
    failed = ((symptom, fault.detail) for fault, symptom in to_faults.faults(facts))
    for symptom, sentence in (*failed, *_logged(facts), *_said(facts)):
        if symptom in w.SYMPTOMS:
            found.setdefault(symptom, Lead(sentence, w.SYMPTOMS[symptom]))
    return found


def _of_memory(facts: TextFacts) -> Iterator[Lead]:
    at_failure, frameworks = facts.memory_at_failure, facts.versions.frameworks
    if at_failure:
        short = to_faults.is_full(at_failure)
        yield Lead(
            f"When it failed, {size(at_failure.free_bytes)} was free.", {w.MEMORY: 4 if short else -2.5}
        )
    elif full := [reading for reading in facts.memory if to_faults.is_full(reading)]:
        yield Lead(f"nvidia-smi shows a GPU with only {size(full[0].free_bytes)} free.", {w.MEMORY: 4})
    elif greedy := [name for name in _TAKE_ALL_MEMORY if name in frameworks]:
        sentence = f"{greedy[0]} takes most of the GPU's memory as it starts, unless it is told not to."
        yield Lead(sentence, {w.MEMORY: 3 if len(frameworks) > 1 else 0.5})
    if any("cudaStreamCreate" in (failure.reason or "") for failure in facts.failures):
        yield Lead("cuDNN could not create a stream, as when the GPU's memory is full.", {w.MEMORY: 4})
    if (elements := math.prod(facts.largest_tensor)) >= _NEAR_THE_LIMIT:
        sentence = f"A tensor has {elements:,} elements, so its call may pass what 32 bits can index."
        yield Lead(sentence, {w.LARGE: 4.5, w.CUDNN: 2, w.MEMORY: 1})


def _of_the_machine(facts: TextFacts) -> Iterator[Lead]:
    if (facts.celsius or 0) >= _HOT_CELSIUS:
        yield Lead(f"The text gives a temperature of {facts.celsius} C.", w.HINTS["hot"])
    for model, flaw in _UNSTABLE_CPUS.items():
        if re.fullmatch(model, (facts.cpu or "").lower()):
            yield Lead(f"The CPU is {facts.cpu}, and {flaw}.", {w.HOST: 3.5})
    if facts.windows:
        yield Lead(
            "Windows resets a GPU whose kernel runs for over two seconds.", {w.WATCHDOG: 2.5, w.FORK: -9}
        )
    if corrected := [message for message in facts.kernel_log if message.corrected]:
        yield Lead(f'The kernel log says "{corrected[0].line}".', {w.PCIE: 3.5})


def _of_the_work(facts: TextFacts) -> Iterator[Lead]:
    if facts.operation:
        yield Lead(f"It tells of cuDNN's own kind of work: {facts.operation}.", {w.CUDNN: 0.8})
    kernel_errors = ("illegal-address", "illegal-instruction", "launch-failed")
    names = [
        to_faults.name_of(each) for each in facts.failures if to_faults.symptom_of(each) in kernel_errors
    ]
    if len(names) > 1 and "errors-vary" not in facts.remarks:
        weights = {cause: weight / 2 for cause, weight in w.HINTS["errors-vary"].items()}
        yield Lead(f"Kernels fail in more than one way: {listed(names)}.", weights)


def hints(facts: TextFacts) -> list[Lead]:
    said = (Lead(sentence, w.HINTS[kind]) for kind, sentence in _said(facts) if kind in w.HINTS)
    return [*said, *_of_memory(facts), *_of_the_machine(facts), *_of_the_work(facts)]
