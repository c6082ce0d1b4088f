"""Turns a text's facts into what triage's rules read: faults, and the circumstances in which they came."""

import math
import re
from collections.abc import Iterator

from msgspec.structs import replace

from stressgpu.diagnose.installation_checks.helpers import numbers
from stressgpu.diagnose.rules.installation import Circumstances, Program
from stressgpu.diagnose.xids import subject_of
from stressgpu.model.events import LibrariesMapped
from stressgpu.model.faults import Fault, FaultKind
from stressgpu.model.installation import Driver, GpuState, Installation
from stressgpu.model.machine import MIB, Gpu
from stressgpu.model.text_facts import Failure, MemoryReading, TextFacts

# The first Linux driver that runs each CUDA. From 11 on, any driver of a major version runs all of it.
OLDEST_DRIVERS = {
    8000: "367.48", 9000: "384.81", 9010: "390.46", 9020: "396.26", 10000: "410.48", 10010: "418.39",
    10020: "440.33", 11000: "450.36", 12000: "525.60", 13000: "580.65",
}  # fmt: skip
_PROCESS_BYTES = 784 * MIB  # on the largest GPUs
_FULL_SHARE = 0.1
# The first that fits a status or a CUDA error is its symptom.
_SYMPTOMS = {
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
    "not-supported": "NOT_SUPPORTED|InvalidConfiguration|PeerAccess",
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
_AT_START_UP = {
    "start-up", "no-handle", "no-dnn", "initialisation", "unavailable", "no-context", "no-driver", "driver",
}  # fmt: skip
_SHOWN_BY_MESSAGES: dict[str, FaultKind] = {
    **dict.fromkeys(("out-of-memory", "missing-library", "wrong-version", "wrong-symbol"), "status"),
    **dict.fromkeys(("driver-halves", "old-driver", "no-context", "no-access", "forked"), "status"),
    **dict.fromkeys(("too-large", "assertion", "misuse", "no-algorithm", "no-dnn"), "status"),
    **dict.fromkeys(("unknown-architecture", "launch-failed", "unnamed-error"), "status"),
    **dict.fromkeys(("segfault", "corruption", "internal-assert"), "crash"),
}


def name_of(failure: Failure) -> str:
    return failure.status or failure.cuda_error or ""


def symptom_of(failure: Failure) -> str:
    name = failure.cuda_error or name_of(failure)
    symptom = next((symptom for symptom, way in _SYMPTOMS.items() if re.search(way, name)), "execution")
    creating = re.fullmatch(r"cu(dnn|blas)Create(_v2)?", failure.call or "")
    return "no-handle" if creating and symptom in ("internal", "execution", "mapping") else symptom


def describe(failure: Failure) -> str:
    said = f"{failure.call} returned" if failure.call else "The text shows"
    beneath = f", over {failure.cuda_error}" if failure.status and failure.cuda_error else ""
    return f"{said} {name_of(failure)}{beneath}" + (f': "{failure.reason}".' if failure.reason else ".")


def quoted(words: str) -> str:
    return f'The text says "{words}".'


def faults(facts: TextFacts) -> Iterator[tuple[Fault, str]]:
    """Each with its symptom."""
    free = facts.memory_at_failure.free_bytes if facts.memory_at_failure else None
    for failure in facts.failures:
        fault = Fault(
            kind="status",
            detail=describe(failure),
            call=failure.call,
            status=name_of(failure),
            cuda_error=failure.cuda_error,
            last_error=failure.reason,
            free_bytes=free,
        )
        yield fault, symptom_of(failure)
    for kind, words in facts.messages.items():
        if kind in _SHOWN_BY_MESSAGES:
            yield Fault(kind=_SHOWN_BY_MESSAGES[kind], detail=quoted(words), free_bytes=free), kind


def host_ran_out(facts: TextFacts) -> bool:
    return "host-out-of-memory" in facts.messages


def is_of_nvlink(facts: TextFacts) -> bool:
    xids = (*facts.xids_mentioned, *(message.xid for message in facts.kernel_log))
    symptoms = set(map(symptom_of, facts.failures))
    told = "nvlink" in map(subject_of, xids) or "told-link" in facts.remarks
    return told or bool(symptoms & {"link", "contained"})


def is_at_start_up(symptom: str) -> bool:
    return symptom in _AT_START_UP


def as_if_ours(fault: Fault, symptom: str) -> Fault:
    """The rules know a fault of cuDNN's by its call, and one in mid-work by its having inputs."""
    call = fault.call or ("cudnn" if (fault.status or "").startswith("CUDNN_") else None)
    return replace(fault, call=call, input_seed=None if is_at_start_up(symptom) else 0)


def is_full(reading: MemoryReading) -> bool:
    return reading.free_bytes < min(2 * _PROCESS_BYTES, _FULL_SHARE * reading.total_bytes)


def driver_cuda(facts: TextFacts) -> int | None:
    """The newest CUDA that the driver runs. From 11 on, only its major version is sure."""
    driver = numbers(facts.versions.driver or "")
    runs = (cuda for cuda, oldest in OLDEST_DRIVERS.items() if driver >= numbers(oldest))
    return facts.versions.driver_cuda or max(runs, default=None)


def gpu(facts: TextFacts) -> Gpu:
    """The text seldom says which of several GPUs failed, so this has only what holds for them all."""
    card = facts.cards[0] if len(facts.cards) == 1 else None
    named = (facts.versions.cudnn or "", *facts.versions.other_cudnn)
    is_cudnn_9 = named[0].startswith("9.") and not any(other.startswith("9.") for other in named[1:])
    roomiest = max(facts.memory, key=lambda reading: reading.free_bytes, default=None)
    return Gpu(
        uuid="",
        index=facts.memory.index(roomiest) if roomiest else 0,
        name=card.name if card else "",
        capability=(card.capability or 0) if card and is_cudnn_9 else 0,
        multiprocessors=0,
        total_bytes=roomiest.total_bytes if roomiest else 0,
        process_bytes=_PROCESS_BYTES,
        call_flops=0,
    )


def circumstances(facts: TextFacts) -> Circumstances:
    versions, card = facts.versions, gpu(facts)
    all_full = facts.memory and all(map(is_full, facts.memory))
    mapped = LibrariesMapped(version=versions.cudnn or "", files=(), cuda_version=versions.cudnn_cuda)
    return Circumstances(
        installation=Installation(
            driver=Driver(cuda_version=driver_cuda(facts), slept="suspended" in facts.remarks),
            variables=facts.variables,
            kernel_log=facts.kernel_log,
        ),
        mapped=mapped if versions.cudnn else None,
        gpu=card,
        state=GpuState(uuid="", free_bytes=facts.memory[card.index].free_bytes) if all_full else None,
        program=Program(
            forks="forks" in facts.remarks or "fork-warning" in facts.messages,
            largest_tensor=math.prod(facts.largest_tensor) if facts.largest_tensor else 0,
        ),
    )
