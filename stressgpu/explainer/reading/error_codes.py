"""Statuses and CUDA errors, however a library spells them: by name, by number or by description."""

import re
from collections.abc import Iterator
from itertools import islice

from stressgpu.explainer.reading.failed_calls import Mention, call_of
from stressgpu.explainer.reading.text_search import Passage
from stressgpu.model.text_facts import Failure

_MOST_FAILURES, _MOST_REPEATS = 16, 20

_STATUSES = {
    1: "NOT_INITIALIZED", 2: "ALLOC_FAILED", 3: "BAD_PARAM", 4: "INTERNAL_ERROR", 5: "INVALID_VALUE",
    6: "ARCH_MISMATCH", 7: "MAPPING_ERROR", 8: "EXECUTION_FAILED", 9: "NOT_SUPPORTED",
    11: "RUNTIME_PREREQUISITE_MISSING", 14: "VERSION_MISMATCH",
}  # fmt: skip
# Version 9 numbers them afresh: a thousand for each kind, and then which of that kind it is.
_KINDS = {2: "BAD_PARAM", 3: "NOT_SUPPORTED", 4: "INTERNAL_ERROR", 5: "EXECUTION_FAILED"}
_OF_A_KIND = {
    1001: "NOT_INITIALIZED", 1002: "SUBLIBRARY_VERSION_MISMATCH", 1003: "SERIALIZATION_VERSION_MISMATCH",
    1008: "SUBLIBRARY_LOADING_FAILED", 3005: "INCOMPATIBLE_CUDA_DRIVER", 3006: "INCOMPATIBLE_CUDART",
    3007: "ARCH_MISMATCH", 3008: "RUNTIME_PREREQUISITE_MISSING", 3009: "SUBLIBRARY_UNAVAILABLE",
    4001: "COMPILATION_FAILED", 4003: "HOST_ALLOCATION_FAILED", 4004: "DEVICE_ALLOCATION_FAILED",
    4006: "TEXTURE_CREATION_FAILED", 5001: "CUDA_DRIVER", 5002: "CUBLAS", 5003: "CUDART", 5004: "CURAND",
}  # fmt: skip
_MOST_OF_A_KIND = 20
# The runtime's name, then its number, the driver's name, and what cudaGetErrorString says.
_CUDA_ERRORS = {
    "InvalidValue": (None, "invalid_value", "invalid argument"),
    "MemoryAllocation": (2, "out_of_memory", "out of memory"),
    "InitializationError": (3, "not_initialized", "initialization error"),
    "InvalidConfiguration": (9, None, "invalid configuration argument"),
    "StubLibrary": (34, "stub_library", "driver is a stub library"),
    "InsufficientDriver": (35, None, "driver version is insufficient for cuda runtime version"),
    "CallRequiresNewerDriver": (36, None, "api call is not supported in the installed cuda driver"),
    "DevicesUnavailable": (46, "device_unavailable", r"devices?(?:\(s\))? (?:is/)?are busy or unavailable"),
    "InvalidDeviceFunction": (98, None, "invalid device function"),
    "NoDevice": (100, "no_device", "no cuda-capable device is detected"),
    "InvalidDevice": (101, "invalid_device", "invalid device ordinal"),
    "InvalidKernelImage": (200, "invalid_image", "device kernel image is invalid"),
    "DeviceUninitialized": (201, "invalid_context", "invalid device context"),
    "NoKernelImageForDevice": (209, "no_binary_for_gpu", "no kernel image is available"),
    "ECCUncorrectable": (214, "ecc_uncorrectable", "uncorrectable ecc error encountered"),
    "InvalidPtx": (218, "invalid_ptx", "a ptx jit compilation failed"),
    "NvlinkUncorrectable": (220, "nvlink_uncorrectable", "uncorrectable nvlink error"),
    "JitCompilerNotFound": (221, "jit_compiler_not_found", "ptx jit compiler library not found"),
    "UnsupportedPtxVersion": (222, "unsupported_ptx_version", "ptx was compiled with an unsupported toolch"),
    "JitCompilationDisabled": (223, "jit_compilation_disabled", "ptx jit compilation was disabled"),
    "Contained": (226, "contained", "invalid access of peer gpu memory over nvlink"),
    "PeerAccessUnsupported": (217, "peer_access_unsupported", "peer access is not supported between"),
    "InvalidResourceHandle": (400, "invalid_handle", "invalid resource handle"),
    "IllegalAddress": (700, "illegal_address", "illegal memory access"),
    "LaunchOutOfResources": (701, "launch_out_of_resources", "too many resources requested for launch"),
    "LaunchTimeout": (702, "launch_timeout", "launch timed out"),
    "Assert": (710, "assert", "device-side assert triggered"),
    "HardwareStackError": (714, "hardware_stack_error", "hardware stack error"),
    "IllegalInstruction": (715, "illegal_instruction", "illegal instruction was encountered"),
    "MisalignedAddress": (716, "misaligned_address", "misaligned address"),
    "InvalidAddressSpace": (717, "invalid_address_space", "not supported on global/shared address space"),
    "InvalidPc": (718, "invalid_pc", "invalid program counter"),
    "LaunchFailure": (719, "launch_failed", "unspecified launch failure"),
    "SystemNotReady": (802, "system_not_ready", "system not yet initialized"),
    "SystemDriverMismatch": (803, "system_driver_mismatch", "unsupported display driver / cuda driver"),
    "CompatNotSupportedOnDevice": (
        804, "compat_not_supported_on_device", "forward compatibility was attempted on non supported hw",
    ),
    "MpsConnectionFailed": (805, "mps_connection_failed", "mps client failed to connect"),
    "StreamCaptureUnsupported": (900, "stream_capture_unsupported", "not permitted when stream is capturing"),
    "StreamCaptureInvalidated": (901, "stream_capture_invalidated", "due to a previous error during capture"),
    "Unknown": (999, "unknown", "unknown error"),
}  # fmt: skip
# Any program might say these, so they count only straight after CUDA is named.
_COMMON_WORDS = ("InvalidValue", "MemoryAllocation", "InitializationError", "MisalignedAddress", "Unknown")
# These convict the card, so they count only as a program prints them, and not in the course of a sentence.
_GRAVE_WORDS = ("ECCUncorrectable", "NvlinkUncorrectable")
_CUDA_SAYS = (
    r"(?:cuda(?: runtime| driver| kernel)? ?(?:error|failure|status|failed with error)|"
    r"cu(?:da[a-z]{3,30}|init)(?:\(\))? (?:failed|error|returned)(?:\. status)?|"
    r"an error\? error|line=\d{1,6} error=|cudaerror_t)"
    r"(?: ?\(?\d{1,3}\)?| \d{1,3} [a-z]{2,8})?[ :,=(\['\"-]{1,5}"
)
_CUDA_NUMBER = (
    r"cuda(?: runtime| driver)? (?:error|failure)(?: code)?[ :=(]{1,3}(\d{1,3})\b(?!\.\d|\)?[ ,:(]+[a-z])"
)
_STATUS = r"\b(cudnn|cublas)_status_([a-z_]{3,60}[a-z])"
_STATUS_NUMBER = r"cudnn (?:error|failure|status)(?: code)?[ :=(]{1,3}(\d{1,4})\b(?!\.\d|.{0,30}cudnn_status)"


def cudnn_version(number: int) -> str:
    """8907 is 8.9.7, and 92900 is 9.29.0."""
    major, rest = divmod(number, 10000 if number >= 90000 else 1000)
    return f"{major}.{rest // 100}.{rest % 100}"


def cudnn_status(value: str) -> str | None:
    """A failing status, from its name or its number."""
    if named := re.match(r"CUDNN_STATUS_(?!SUCCESS)[A-Z_]{3,60}", value):
        return named[0]
    number = int(value) if re.fullmatch(r"[0-9]{1,4}", value) else 0
    kind = _KINDS.get(number // 1000) if number % 1000 < _MOST_OF_A_KIND else None
    name = _STATUSES.get(number) or "_".join(filter(None, (kind, _OF_A_KIND.get(number))))
    return f"CUDNN_STATUS_{name}" if name else None


def _cuda_errors(passage: Passage) -> Iterator[tuple[re.Match[str], str]]:
    numbered = {}
    for name, (number, in_driver, words) in _CUDA_ERRORS.items():
        numbered[number] = name
        lead = _CUDA_SAYS if name in _COMMON_WORDS else f"(?:{_CUDA_SAYS}|: )" * (name in _GRAVE_WORDS)
        ways = [rf"cudaerror{name.lower()}\b", lead + words]
        ways += [rf"cuda_error_{in_driver}\b"] if in_driver else []
        for way in ways:
            yield from ((match, f"cudaError{name}") for match in islice(passage.all(way), _MOST_REPEATS))
    for match in passage.all(_CUDA_NUMBER):
        if int(match[1]) in numbered:
            yield match, f"cudaError{numbered[int(match[1])]}"


def cuda_error_in(reason: str) -> str | None:
    return next((name for _, name in _cuda_errors(Passage(reason))), None) if reason else None


def _named(passage: Passage, library: str) -> Iterator[tuple[re.Match[str], str]]:
    if library not in ("cudnn", "cublas"):
        yield from _cuda_errors(passage)
        return
    yield from ((match, match[0].upper()) for match in passage.all(_STATUS) if match[1] == library)
    if library == "cudnn":
        yield from (
            (match, name) for match in passage.all(_STATUS_NUMBER) if (name := cudnn_status(match[1]))
        )


def failures(passage: Passage) -> list[Failure]:
    found: list[tuple[int, Failure]] = []
    for library in ("cudnn", "cublas", "cu(?:da)?"):
        mentions = sorted(Mention(*match.span(), name) for match, name in _named(passage, library))
        for index, (start, _, name) in enumerate(mentions):
            if not name.endswith("SUCCESS"):  # which is there to keep its call from another's error
                status, error = (name, None) if name.isupper() else (None, name)
                call = call_of(passage, library, mentions, index)
                found.append((start, Failure(status=status, cuda_error=error, call=call)))
    return merged([failure for _, failure in sorted(found, key=lambda pair: pair[0])])


def merged(found: list[Failure]) -> list[Failure]:
    """One for each error, where it first came, with the first call that is named for it."""
    distinct: dict[str | None, Failure] = {}
    for failure in found:
        known = distinct.get(name := failure.status or failure.cuda_error)
        if known is None or (failure.call and not known.call):
            distinct[name] = failure
    return list(distinct.values())[:_MOST_FAILURES]
