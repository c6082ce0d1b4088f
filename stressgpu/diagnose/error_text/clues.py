"""Finds the clues in a text. A clue makes some causes more or less probable, but proves none."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass

from stressgpu.diagnose.error_text import cause_weights as w
from stressgpu.diagnose.error_text import to_faults
from stressgpu.diagnose.error_text.other_test_clues import describe_test, failed_tests
from stressgpu.diagnose.error_text.remark_descriptions import describe_remark
from stressgpu.diagnose.error_text.to_installation_facts import describe_full_gpu, is_full
from stressgpu.diagnose.installation_checks.formatting import listed
from stressgpu.diagnose.rules.installation import describe_free_memory, describe_large_tensor
from stressgpu.diagnose.xid_categories import describe_xid, subject_of
from stressgpu.model.text_facts import TextFacts

_HOT_CELSIUS = 88
# With outputs and padding, a call on a tensor of this many elements can exceed 2**31 elements or bytes.
_LARGE_TENSOR_ELEMENTS = 2**29
_MAX_GRID_SIZE = 65_535  # in the second and third dimensions, which some kernels use for the batch
_UNSTABLE_CPUS = {
    r"(?:i[579][ -])?1[34][679]00(?:k[fs]?|f)?": "Intel's 13th and 14th generation desktop CPUs can degrade",
    r"ryzen [357] 1\d00x?": "early first-generation Ryzen CPUs had a defect that shows under load",
}
_FRAMEWORKS_THAT_RESERVE_MEMORY = ("TensorFlow", "JAX")


@dataclass(frozen=True)
class Clue:
    """One sentence of evidence, and the weight that it adds to each cause."""

    sentence: str
    weights: w.Weights


def _kernel_log_symptoms(facts: TextFacts) -> Iterator[tuple[str, str]]:
    """Yields a symptom and a sentence for each logged error, and each Xid that the writer mentions."""
    for message in to_faults.logged_errors(facts):
        sentence = to_faults.quote_kernel_log(message)
        if message.recovery:
            yield "recovery", sentence
        elif xid := message.caused_by or message.xid:
            yield w.SYMPTOMS_BY_XID_SUBJECT[subject_of(xid)], f"{sentence} {describe_xid(xid)}"
        else:
            yield "lost" if message.kind == "off-the-bus" else message.kind, sentence
    for xid in facts.xids_mentioned:
        if symptom := w.SYMPTOMS_BY_XID_SUBJECT.get(subject_of(xid)):
            sentence = f"The text mentions Xid {xid}, but does not include its line from `sudo dmesg`."
            yield symptom, f"{sentence} {describe_xid(xid)}"


def _remarks_and_messages(facts: TextFacts) -> dict[str, str]:
    """Returns a sentence for each kind of remark and message."""
    remarks = {kind: f"The text says that {describe_remark(kind)}." for kind in facts.remarks}
    return remarks | {kind: to_faults.quote_message(words) for kind, words in facts.messages.items()}


def _for_the_library(weights: w.Weights, facts: TextFacts) -> w.Weights:
    """Moves the weight of a bug in cuDNN to cuBLAS if that failed, and removes it if cuDNN was not in use."""
    libraries = to_faults.failed_libraries(facts)
    others = {cause: weight for cause, weight in weights.items() if cause != w.CUDNN}
    if libraries == {"CUBLAS"} and w.CUDNN in weights:
        return others | {w.CUBLAS: weights[w.CUDNN]}
    runs_own_kernels = set(facts.versions.frameworks) == {"CuPy"} or any(
        each.failed for each in facts.other_tests
    )
    return others if runs_own_kernels and not (libraries or facts.operation) else weights


def symptom_clues(facts: TextFacts) -> dict[str, Clue]:
    """Returns one clue for each symptom, however often the text shows it."""
    printed = [(symptom, fault.detail) for fault, symptom in to_faults.program_faults(facts)]
    printed += _kernel_log_symptoms(facts)
    named = {symptom for symptom, _ in printed} | (w.SYMPTOMS.keys() & facts.messages)
    skipped = w.FOLLOW_ON_SYMPTOMS if named - w.FOLLOW_ON_SYMPTOMS else set()
    clues: dict[str, Clue] = {}
    for symptom, sentence in (*printed, *_remarks_and_messages(facts).items()):
        if symptom in w.SYMPTOMS and symptom not in skipped:
            clues.setdefault(symptom, Clue(sentence, _for_the_library(w.SYMPTOMS[symptom], facts)))
    return clues | {sentence: Clue(sentence, weights) for sentence, weights in failed_tests(facts)}


def _memory_hints(facts: TextFacts) -> Iterator[Clue]:
    at_failure, frameworks = facts.memory_at_failure, facts.versions.frameworks
    if at_failure:
        sentence = describe_free_memory(at_failure.free_bytes)
        yield Clue(sentence, {w.MEMORY: 4 if is_full(at_failure) else -2.5})
    elif any(map(is_full, facts.memory)):
        yield Clue(describe_full_gpu(facts), {w.MEMORY: 4})
    elif reserving := [name for name in _FRAMEWORKS_THAT_RESERVE_MEMORY if name in frameworks]:
        sentence = f"By default, {reserving[0]} reserves most of the GPU's memory when it starts."
        yield Clue(sentence, {w.MEMORY: 3 if len(frameworks) > 1 else 0.5})
    if any("cudaStreamCreate" in (failure.reason or "") for failure in facts.failures):
        yield Clue("cuDNN could not create a stream, which happens when GPU memory is full.", {w.MEMORY: 4})
    if (elements := math.prod(facts.largest_tensor)) >= _LARGE_TENSOR_ELEMENTS:
        yield Clue(describe_large_tensor(elements), {w.LARGE: 4.5, w.CUDNN: 2, w.MEMORY: 1})
    elif facts.largest_tensor and (batch := facts.largest_tensor[0]) > _MAX_GRID_SIZE:
        yield Clue(
            f"The batch size is {batch:,}. Some kernels allow at most {_MAX_GRID_SIZE:,}.", {w.LARGE: 3}
        )


def _machine_hints(facts: TextFacts) -> Iterator[Clue]:
    if (facts.celsius or 0) >= _HOT_CELSIUS:
        yield Clue(f"The text shows a temperature of {facts.celsius} C.", w.HINTS["hot"])
    for model, defect in _UNSTABLE_CPUS.items():
        if re.fullmatch(model, (facts.cpu or "").lower()):
            yield Clue(f"The CPU is {facts.cpu}, and {defect}.", {w.HOST: 3.5})
    if facts.windows:
        sentence = "Windows resets the GPU if a kernel runs for more than two seconds."
        yield Clue(sentence, {w.WATCHDOG: 2.5, w.FORK: -9})
    if corrected := [message for message in facts.kernel_log if message.corrected]:
        yield Clue(to_faults.quote_kernel_log(corrected[0]), {w.PCIE: 3.5})


def _program_hints(facts: TextFacts) -> Iterator[Clue]:
    if facts.operation:
        # A framework has other kernels for attention, so a text names cuDNN's only if it is suspected.
        weights: w.Weights = (
            {w.CUDNN: 3, w.UNSUPPORTED: 1.5} if facts.operation == "attention" else {w.CUDNN: 0.8}
        )
        yield Clue(f"The text mentions an operation that cuDNN runs: {facts.operation}.", weights)
    for test in facts.other_tests:
        if not test.failed:
            yield Clue(f"The text shows that {describe_test(test)}.", {w.COMPUTE: -1, w.VRAM: -1})
    kernel_errors = list(map(to_faults.error_name, to_faults.kernel_crashes(facts)))
    if len(kernel_errors) > 1 and "errors-vary" not in facts.remarks:
        weights = {cause: weight / 2 for cause, weight in w.HINTS["errors-vary"].items()}
        yield Clue(f"Kernels fail with different errors: {listed(kernel_errors)}.", weights)


def hint_clues(facts: TextFacts) -> list[Clue]:
    """Returns the clues that describe the circumstances of a failure, and are not failures themselves."""
    sentences = _remarks_and_messages(facts)
    stated = (Clue(sentence, w.HINTS[kind]) for kind, sentence in sentences.items() if kind in w.HINTS)
    return [*stated, *_memory_hints(facts), *_machine_hints(facts), *_program_hints(facts)]
