"""Converts a text's facts to faults, and gives each fault a symptom: the general way in which it failed."""

import re
from collections.abc import Iterator

from stressgpu.diagnose.rules.installation import CALLS_THAT_START_CUDA
from stressgpu.diagnose.xid_categories import HARDWARE_XIDS, subject_of
from stressgpu.model.faults import Fault, FaultKind
from stressgpu.model.installation import KernelMessage
from stressgpu.model.text_facts import Failure, TextFacts

# A status or a CUDA error has the first symptom whose pattern matches its name.
_SYMPTOM_PATTERNS = {
    "host-allocation": "HOST_ALLOCATION",
    "allocation": "ALLOC|MemoryAllocation",
    "installation": "VERSION_MISMATCH|SUBLIBRARY|PREREQUISITE|INCOMPATIBLE_CUDART",
    "no-kernel": "ARCH_MISMATCH|NoKernelImage|Invalid(DeviceFunction|KernelImage|Ptx)|CompilationDisabled",
    "driver": "Driver|DRIVER$(?<!FAILED_CUDA_DRIVER)|Compat|PtxVersion|Stub|JitCompiler",
    "start-up": "NOT_INITIALIZED",
    "mapping": "MAPPING_ERROR|TEXTURE",
    "internal": "INTERNAL_ERROR",
    "execution": "EXECUTION_FAILED",
    "bad-argument": "BAD_PARAM|INVALID_VALUE|Invalid(Value|Device$|Resource)|OutOfResources|Capture",
    "not-supported": "NOT_SUPPORTED",
    "launch-configuration": "InvalidConfiguration",
    "not-available": "NotSupported|NotPermitted|OperatingSystem|PeerAccess",
    "symbol": "SymbolNotFound",
    "illegal-address": "IllegalAddress|Misaligned|AddressSpace",
    "illegal-instruction": "IllegalInstruction|InvalidPc|HardwareStack",
    "launch-failed": "LaunchFailure",
    "timeout": "LaunchTimeout",
    "assertion": "Assert",
    "initialisation": "InitializationError|Uninitialized",
    "unavailable": "DevicesUnavailable|SystemNotReady|Mps",
    "no-driver": "NoDevice",
    "no-context": "Unknown",
    "ecc": "ECC",
    "link": "Nvlink",
    "contained": "Contained",
}
_SYMPTOMS_WHEN_CUDA_STARTS = {
    "symbol": "driver-library",
    **dict.fromkeys(("allocation", "bad-argument", "not-available"), "driver-start"),
}
_START_UP_SYMPTOMS = {
    "start-up", "no-handle", "no-dnn", "initialisation", "unavailable", "no-context", "no-driver", "driver",
    "driver-library", "driver-start",
}  # fmt: skip
# The kinds of message that show a fault. The kind of the message is also the fault's symptom.
_FAULT_KINDS_BY_MESSAGE: dict[str, FaultKind] = {
    **dict.fromkeys(("out-of-memory", "missing-library", "wrong-version", "wrong-symbol"), "status"),
    **dict.fromkeys(("driver-halves", "old-driver", "no-context", "no-access", "forked"), "status"),
    **dict.fromkeys(("no-permission", "no-plan", "attention-failed", "unsupported"), "status"),
    **dict.fromkeys(("nccl-error", "shared-gpu-rank", "nvlink-multicast"), "status"),
    "collective-timeout": "hang",
    **dict.fromkeys(("too-large", "assertion", "misuse", "no-algorithm", "no-dnn"), "status"),
    **dict.fromkeys(("unknown-architecture", "launch-failed", "unnamed-error"), "status"),
    **dict.fromkeys(("segfault", "division-by-zero", "corruption", "internal-assert"), "crash"),
}
# The kinds of message that show a GPU's own reading. The kind is also the topic of a telemetry fault.
TELEMETRY_MESSAGES = (
    "lost", "ecc", "remap-failed", "remap-pending", "sram-failed", "hardware-thermal-slowdown", "power-brake",
)  # fmt: skip


def error_name(failure: Failure) -> str:
    return failure.status or failure.cuda_error or ""


def symptom_of(failure: Failure) -> str:
    name = failure.cuda_error or error_name(failure)
    matches = (symptom for symptom, pattern in _SYMPTOM_PATTERNS.items() if re.search(pattern, name))
    symptom = next(matches, "execution")
    if failure.call in CALLS_THAT_START_CUDA:
        return _SYMPTOMS_WHEN_CUDA_STARTS.get(symptom, symptom)
    creates_handle = re.fullmatch(r"cu(dnn|blas)Create(_v2)?", failure.call or "")
    return "no-handle" if creates_handle and symptom in ("internal", "execution", "mapping") else symptom


def failed_libraries(facts: TextFacts) -> set[str]:
    """Returns which of CUDNN and CUBLAS gave an error."""
    named = {failure.status.partition("_")[0] for failure in facts.failures if failure.status}
    return named | {"CUBLAS", "CUDNN"} & set(facts.messages.get("unnamed-error", "").upper().split())


def kernel_crashes(facts: TextFacts) -> list[Failure]:
    """Returns the errors that show that a kernel was stopped while it ran."""
    symptoms = ("illegal-address", "illegal-instruction", "launch-failed")
    return [failure for failure in facts.failures if symptom_of(failure) in symptoms]


def is_start_up_symptom(symptom: str) -> bool:
    return symptom in _START_UP_SYMPTOMS


def describe_failure(failure: Failure) -> str:
    start = f"{failure.call} returned" if failure.call else "The text shows"
    cuda_error = f" (CUDA error: {failure.cuda_error})" if failure.status and failure.cuda_error else ""
    return f"{start} {error_name(failure)}{cuda_error}" + (
        f': "{failure.reason}".' if failure.reason else "."
    )


def quote_message(words: str) -> str:
    return f'The text contains "{words}".'


def quote_kernel_log(message: KernelMessage) -> str:
    return f'The kernel log contains "{message.line}".'


def logged_errors(facts: TextFacts) -> list[KernelMessage]:
    """Returns the kernel's messages that show a failure, without corrected errors and routine Xids."""

    def is_failure(message: KernelMessage) -> bool:
        # XC1 marks an NVLink error that is not fatal to the link, but still stops the programs on the GPU.
        if message.corrected or (message.fatal is False and " XC1 " not in message.line):
            return False
        return bool(message.recovery) or subject_of(message.caused_by or message.xid) not in (
            "clean-up",
            "notice",
        )

    return list(filter(is_failure, facts.kernel_log))


def program_faults(facts: TextFacts) -> Iterator[tuple[Fault, str]]:
    """Yields each failure that the program printed, as a fault and its symptom."""
    free = facts.memory_at_failure.free_bytes if facts.memory_at_failure else None
    for failure in facts.failures:
        fault = Fault(
            kind="status",
            detail=describe_failure(failure),
            call=failure.call,
            status=error_name(failure),
            cuda_error=failure.cuda_error,
            last_error=failure.reason,
            free_bytes=free,
        )
        yield fault, symptom_of(failure)
    for kind, words in facts.messages.items():
        if kind in _FAULT_KINDS_BY_MESSAGE:
            yield (
                Fault(kind=_FAULT_KINDS_BY_MESSAGE[kind], detail=quote_message(words), free_bytes=free),
                kind,
            )


def telemetry_faults(facts: TextFacts) -> list[Fault]:
    """Returns the hardware errors that the GPU or its driver reported, in the form that a burn records."""
    by_topic: dict[str, tuple[str, int]] = {}
    for message in logged_errors(facts):
        if message.xid in HARDWARE_XIDS or message.kind == "off-the-bus":
            topic = f"xid-{message.xid}" if message.xid else "lost"
            by_topic.setdefault(topic, (quote_kernel_log(message), message.count))
    for kind in TELEMETRY_MESSAGES:
        if kind in facts.messages:
            by_topic.setdefault(kind, (quote_message(facts.messages[kind]), 1))
    return [
        Fault(kind="telemetry", topic=topic, detail=detail, count=count)
        for topic, (detail, count) in by_topic.items()
    ]


def all_faults(facts: TextFacts) -> list[Fault]:
    return [*(fault for fault, _ in program_faults(facts)), *telemetry_faults(facts)]
