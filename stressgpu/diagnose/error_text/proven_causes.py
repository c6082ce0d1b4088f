"""Finds the causes for which a text has positive evidence.

That evidence comes from the same hardware and installation rules as in a burn, and from messages that have
only one meaning. A writer's remarks are never enough, so they are only clues.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from msgspec import structs

from stressgpu.diagnose.error_text import to_faults
from stressgpu.diagnose.error_text.other_test_clues import describe_test
from stressgpu.diagnose.error_text.steps import step_for
from stressgpu.diagnose.error_text.steps.for_errors import step_for_error
from stressgpu.diagnose.error_text.to_installation_facts import circumstances
from stressgpu.diagnose.evidence import Evidence
from stressgpu.diagnose.rule_result import RuleResult
from stressgpu.diagnose.rules import installation
from stressgpu.diagnose.rules.hardware import telemetry_cause
from stressgpu.diagnose.xid_categories import describe_xid, subject_of
from stressgpu.model.causes import Confidence
from stressgpu.model.faults import Fault
from stressgpu.model.text_facts import TextFacts


class _Meaning(NamedTuple):
    cause: str
    confidence: Confidence
    reason: str
    next_step: str | None = None  # if the usual step for the cause does not fit


_NO_ACCESS = "The driver is installed, but this process cannot access it."
# Where an installation rule gives the same reason, both use one constant, so that a finding states it once.
MESSAGE_MEANINGS = {
    "out-of-memory": _Meaning("gpu-memory-exhausted", "likely", installation.ALLOCATION_FAILED),
    "no-cache-memory": _Meaning(
        "gpu-memory-exhausted", "likely", "The model leaves too little GPU memory for the server's cache.",
    ),
    "no-cuda-provider": _Meaning("library-missing", "likely", "This build of ONNX Runtime cannot use CUDA."),
    "no-compiler": _Meaning("library-missing", "likely", "A package needs the CUDA toolkit's compiler."),
    "no-link-library": _Meaning("library-missing", "likely", "The linker did not find the driver's library."),
    "engine-version": _Meaning("library-mismatch", "likely", "Another version of TensorRT built the engine."),
    "engine-gpu": _Meaning("arch-unsupported", "likely", "The engine was built for another kind of GPU."),
    "fabric-manager-version": _Meaning(
        "driver-mismatch", "likely", "The fabric manager and the driver have different versions.",
    ),
    "no-peer-access": _Meaning("unsupported-operation", "likely", "These GPUs do not support peer access."),
    "missing-library": _Meaning("library-missing", "likely", "A required library could not be loaded."),
    "no-container-runtime": _Meaning(
        "library-missing", "likely", "The container engine is not set up to use NVIDIA's GPUs.",
    ),
    "wrong-extension": _Meaning(
        "library-mismatch", "likely", "A package was compiled for another version of PyTorch.",
    ),
    "needs-open-module": _Meaning(
        "driver-mismatch", "likely", "The proprietary kernel module does not support this GPU.",
    ),
    "wrong-version": _Meaning(
        "library-mismatch", "certain", "The framework cannot use the version of the library that was loaded.",
    ),
    "wrong-symbol": _Meaning("library-mismatch", "likely", "Two libraries have incompatible versions."),
    "driver-halves": _Meaning(
        "driver-mismatch", "certain", "The driver's kernel module and its library have different versions.",
    ),
    "old-driver": _Meaning("driver-mismatch", "likely", "The driver is too old for this version of CUDA."),
    "no-access": _Meaning("driver-state", "likely", _NO_ACCESS),
    "no-permission": _Meaning("driver-state", "likely", _NO_ACCESS),
    "access-blocked": _Meaning("driver-state", "likely", _NO_ACCESS),
    "unsupported-gpu": _Meaning("arch-unsupported", "likely", installation.NO_KERNEL_FOR_GPU),
    "unknown-architecture": _Meaning(
        "arch-unsupported", "likely", "The compiler does not support this GPU's architecture.",
    ),
    "unsupported": _Meaning(
        "unsupported-operation", "likely", "The library has no kernel for this type or size on this GPU.",
    ),
    "shared-gpu-rank": _Meaning("application-bug", "likely", "Two ranks of the job use the same GPU."),
    "nccl-shared-memory": _Meaning("application-bug", "likely", "NCCL could not get enough shared memory."),
    "forked": _Meaning("fork-after-init", "certain", installation.FORKED_AFTER_INIT),
    "too-large": _Meaning("tensor-too-large", "likely", "A size is too large for 32-bit indexing."),
    "assertion": _Meaning(
        "application-bug", "certain", installation.ASSERTION_FAILED, installation.TRY_THE_CPU,
    ),
    "misuse": _Meaning("application-bug", "likely", "The program passed invalid arguments to the framework."),
    "unrepairable": _Meaning("gpu-memory-fault", "certain", "The GPU has bad memory that it cannot replace."),
    "repair-pending": _Meaning("gpu-compute-fault", "likely", "The GPU needs a reset to replace a bad part."),
    "cache-trouble": _Meaning("jit-cache", "likely", "The driver cannot use its cache of compiled kernels."),
}  # fmt: skip
# Others are only likely: a lost GPU or link has a cause of its own, and an error counter may be old.
_CERTAIN_TOPICS = ("xid-48", "remap-failed", "sram-failed")
# Programs often carry on after these messages, so they explain no other failure.
_ONLY_WITHOUT_A_FAULT = ("no-cuda-provider", "no-link-library")
# These stop a call before its kernel starts, so they do not explain a text in which a kernel crashed.
_CAUSES_THAT_CRASH_NO_KERNEL = ("gpu-memory-exhausted", "library-missing", "unsupported-operation")
_REMARKS_THAT_IMPLY_A_GPU = {
    "gpu-vanishes", "told-lost", "reboot-cures", "intermittent", "suspended", "driver-changed",
}  # fmt: skip


def _from_hardware_rules(facts: TextFacts) -> Iterator[RuleResult]:
    meanings = {f"xid-{each.xid}": f" {describe_xid(each.xid)}" for each in facts.kernel_log if each.xid}
    reports = [
        (fault.topic, fault.detail + meanings.get(fault.topic or "", ""))
        for fault in to_faults.telemetry_faults(facts)
    ]
    reports += [
        ("ecc", to_faults.describe_failure(failure))
        for failure in facts.failures
        if failure.cuda_error == "cudaErrorECCUncorrectable"
    ]
    for topic, sentence in reports:
        if found := telemetry_cause(topic):
            confidence = found.confidence if topic in _CERTAIN_TOPICS else "likely"
            yield RuleResult(found.cause, confidence, (sentence,), step_for(found.cause, facts))


def _from_fatal_link_errors(facts: TextFacts) -> Iterator[RuleResult]:
    """Yields nothing if the log has another error, because a link also goes down when one GPU fails."""
    errors = [each for each in to_faults.logged_errors(facts) if not each.recovery]
    if all(each.kind == "sxid" or subject_of(each.caused_by or each.xid) == "nvlink" for each in errors):
        for message in [each for each in errors if each.fatal and each.xid != 74][:1]:
            sentences = to_faults.quote_kernel_log(message), "The driver calls this error of NVLink fatal."
            yield RuleResult("pcie", "likely", sentences, step_for("pcie", facts))


def _from_other_tests(facts: TextFacts) -> Iterator[RuleResult]:
    """Only a pattern test names one part. The other tools' failures have several causes."""
    for test in facts.other_tests:
        if (test.tool, test.name) == ("memtest_vulkan", "wrong values"):
            sentence = f"The text shows that {describe_test(test)}."
            yield RuleResult("gpu-memory-fault", "likely", (sentence,), step_for("gpu-memory-fault", facts))


def _as_worker_fault(fault: Fault, symptom: str) -> Fault:
    """Fills in the fields that the rules read in a worker's fault.

    They recognise a cuDNN fault by its call, and a fault after start-up by its input seed.
    """
    call = fault.call or ("cudnn" if (fault.status or "").startswith("CUDNN_") else None)
    return structs.replace(fault, call=call, input_seed=None if to_faults.is_start_up_symptom(symptom) else 0)


def _from_installation_rules(facts: TextFacts, evidence: Evidence) -> Iterator[RuleResult]:
    known, faults = circumstances(facts, evidence), list(to_faults.program_faults(facts))
    # After a failed assertion, every call fails with an arbitrary status.
    context_lost = any(symptom == "assertion" for _, symptom in faults)
    for fault, symptom in faults:
        is_only_a_message = fault.status is None and not to_faults.is_start_up_symptom(symptom)
        if is_only_a_message or (context_lost and symptom != "assertion"):
            continue
        # Another version of cuDNN cannot supply a kernel that is missing from some other library.
        is_other_kernel = symptom == "no-kernel" and not (fault.status or "").startswith("CUDNN_")
        relevant = replace(known, mapped=None) if is_other_kernel else known
        if found := installation.installation_cause(_as_worker_fault(fault, symptom), relevant):
            # The other facts in the text may be from another time or another environment.
            confidence = found.confidence if found.cause == "library-mismatch" else "likely"
            step = step_for_error(found.cause, facts) or found.next_step
            # The rule's own step for these is about stressgpu's cuDNN, and not the framework's libraries.
            if found.cause.startswith("library-") or found.evidence == (installation.NO_KERNEL_FOR_GPU,):
                step = step_for(found.cause, facts)
            yield replace(
                found, confidence=confidence, evidence=(fault.detail, *found.evidence), next_step=step
            )


def _from_messages(facts: TextFacts) -> Iterator[RuleResult]:
    ignored = _ONLY_WITHOUT_A_FAULT if to_faults.all_faults(facts) or facts.kernel_log else ()
    for kind, words in facts.messages.items():
        if kind in MESSAGE_MEANINGS and kind not in ignored:
            cause, confidence, reason, step = MESSAGE_MEANINGS[kind]
            sentences = (to_faults.quote_message(words), reason)
            yield RuleResult(cause, confidence, sentences, step or step_for(cause, facts))


def _from_start_up_notices(facts: TextFacts, evidence: Evidence) -> Iterator[RuleResult]:
    """Yields an explanation for a notice that a library or the driver was not found.

    Frameworks also print these when all is well, so they explain nothing if the GPU then did any work.
    """
    faults = list(to_faults.program_faults(facts))
    if not all(to_faults.is_start_up_symptom(symptom) for _, symptom in faults):
        return
    is_unrelated = "PyTorch" in facts.versions.frameworks or "python-error" in facts.messages
    if "unloaded-library" in facts.messages and not is_unrelated:
        sentence = to_faults.quote_message(facts.messages["unloaded-library"])
        yield RuleResult("library-missing", "likely", (sentence,), step_for("library-missing", facts))
    no_driver = [fault.detail for fault, symptom in faults if symptom == "no-driver"]
    if "no-driver" in facts.messages:
        no_driver.append(to_faults.quote_message(facts.messages["no-driver"]))
    gpu_was_seen = evidence.discovery.gpus or facts.kernel_log or facts.memory
    if no_driver and not (gpu_was_seen or _REMARKS_THAT_IMPLY_A_GPU & set(facts.remarks)):
        yield RuleResult("no-gpu", "likely", tuple(no_driver), step_for("no-gpu", facts))


def proven_causes(facts: TextFacts, evidence: Evidence) -> list[RuleResult]:
    found = [
        *_from_hardware_rules(facts),
        *_from_fatal_link_errors(facts),
        *_from_other_tests(facts),
        *_from_messages(facts),
        *_from_installation_rules(facts, evidence),
        *_from_start_up_notices(facts, evidence),
    ]
    if to_faults.kernel_crashes(facts):
        return [each for each in found if each.cause not in _CAUSES_THAT_CRASH_NO_KERNEL]
    return found
