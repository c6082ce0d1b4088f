"""Finds cuDNN and cuBLAS statuses and CUDA errors in a text, by name, by number or by description."""

import re
from collections.abc import Iterator
from itertools import islice

from stressgpu.explainer.reading.failed_calls import ErrorMention, failed_call
from stressgpu.explainer.reading.search_ignoring_denials import SearchableText
from stressgpu.log_parsers.cudnn_log import OLD_STATUSES
from stressgpu.model import cudnn_statuses
from stressgpu.model.text_facts import Failure

_MAX_FAILURES, _MAX_REPEATS = 16, 20

# The statuses of cuDNN 8 and older, without those that point to none of the causes that `explain` ranks.
_OLD_FAILURE_STATUSES = {
    number: name
    for number, name in OLD_STATUSES.items()
    if name not in ("SUCCESS", "LICENSE_ERROR", "RUNTIME_IN_PROGRESS", "RUNTIME_FP_OVERFLOW")
}
_MAX_STATUSES_IN_CATEGORY = 20
# By the runtime API's name: the number, the driver API's name, and the description from cudaGetErrorString.
_CUDA_ERRORS = {
    "InvalidValue": (1, "invalid_value", "invalid argument"),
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
    "OperatingSystem": (304, "operating_system", "os call failed or operation not supported on this os"),
    "SymbolNotFound": (500, "not_found", "named symbol not found"),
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
    "NotPermitted": (800, "not_permitted", "operation not permitted(?! when)"),
    "NotSupported": (801, "not_supported", "operation not supported(?! on (?:this|global))"),
    "SystemNotReady": (802, "system_not_ready", "system not yet initialized"),
    "SystemDriverMismatch": (803, "system_driver_mismatch", "unsupported display driver / cuda driver"),
    "CompatNotSupportedOnDevice": (
        804, "compat_not_supported_on_device", "forward compatibility was attempted on non supported hw",
    ),
    "MpsConnectionFailed": (805, "mps_connection_failed", "mps client failed to connect"),
    "MpsRpcFailure": (806, "mps_rpc_failure", "remote procedural call between the mps"),
    "MpsServerNotReady": (807, "mps_server_not_ready", "mps server is not ready"),
    "StreamCaptureUnsupported": (900, "stream_capture_unsupported", "not permitted when stream is capturing"),
    "StreamCaptureInvalidated": (901, "stream_capture_invalidated", "due to a previous error during capture"),
    "Unknown": (999, "unknown", "unknown error"),
}  # fmt: skip
# Any program might print these descriptions, so they count only directly after `_CUDA_ERROR_PREFIX`.
_GENERIC_DESCRIPTIONS = (
    "InvalidValue",
    "MemoryAllocation",
    "InitializationError",
    "MisalignedAddress",
    "NotPermitted",
    "NotSupported",
    "Unknown",
)
# These show a hardware fault, so they count only in the form that a program prints, not inside a sentence.
_HARDWARE_ERRORS = ("ECCUncorrectable", "NvlinkUncorrectable")
# What programs print before the description: "CUDA error: ", "cudaMalloc failed: ", "line=58 error=2 : ".
_CUDA_ERROR_PREFIX = (
    r"(?:cuda(?: runtime| driver| kernel)? ?(?:error|failure|status|failed with error)|"
    r"cu(?:da[a-z]{3,30}|init)(?:\(\))? (?:failed|error|returned)(?:\. status)?|"
    r"(?:init|initiali[sz]e) cuda|error \[cuda\]|cuda error(?: \d{1,3})? at \S{1,200}(?=: )|"
    r"error code \d: cuda (?:runtime|driver)|an error\? error|line=\d{1,6} error=|cudaerror_t)"
    r"(?: ?\(?\d{1,3}\)?| \d{1,3} [a-z]{2,8})?[ :,=(\['\"-]{1,5}"
)
# What programs print before a CUDA error's number: "CUDA error ", "cuInit returned ", "cudaError_t(".
_BEFORE_NUMBER = (
    r"(?:\bcuda(?: runtime| driver| api)?(?: library)?(?: init\w{0,10})? ?(?:error|failure|err)(?:_t)?"
    r"(?: with error| ?code| id)?|"
    r"\bcu(?:da[a-z]{3,30}|init|devicegetcount)(?:\([^()]{0,20}\))? (?:failed|returned|err(?:or)?)"
    r"(?: with)?(?: error)?(?: code| status)?|an error\? error|\bcuresult)[ :=(#]{1,3}"
)
# CUDA 10.1 renumbered the errors. A number below 100 can be an old one, so a description after it decides.
_CUDA_NUMBER = rf"{_BEFORE_NUMBER}(\d{{3}}|\d{{1,2}}(?!\)?[ ,:(]+[a-z]))\b(?!\.\d)"
_STATUS_NAME = r"\b(cudnn|cublas)_status_([a-z_]{3,60}[a-z])"
# A cuDNN status that is given only as a number: "cuDNN error(8)".
_STATUS_NUMBER = r"cudnn (?:error|failure|status)(?: code)?[ :=(]{1,3}(\d{1,4})\b(?!\.\d|.{0,30}cudnn_status)"


def cudnn_status(value: str) -> str | None:
    """Returns the full name of a failure status that is given by name or by number. None for other values."""
    if named := re.match(r"CUDNN_STATUS_(?!SUCCESS)[A-Z_]{3,60}", value):
        return named[0]
    number = int(value) if re.fullmatch(r"[0-9]{1,4}", value) else 0
    category = (
        cudnn_statuses.CATEGORIES.get(number // 1000) if number % 1000 < _MAX_STATUSES_IN_CATEGORY else None
    )
    name = _OLD_FAILURE_STATUSES.get(number) or "_".join(
        filter(None, (category, cudnn_statuses.DETAILS.get(number)))
    )
    return f"CUDNN_STATUS_{name}" if name else None


def _cuda_errors(text: SearchableText) -> Iterator[tuple[re.Match[str], str]]:
    """Yields each match of a CUDA error, with the runtime API's name for it."""
    names_by_number = {}
    for name, (number, driver_name, description) in _CUDA_ERRORS.items():
        names_by_number[number] = name
        prefix = (
            _CUDA_ERROR_PREFIX
            if name in _GENERIC_DESCRIPTIONS
            else f"(?:{_CUDA_ERROR_PREFIX}|: )" * (name in _HARDWARE_ERRORS)
        )
        patterns = [rf"cudaerror{name.lower()}\b", prefix + description]
        patterns += [rf"cuda_error_{driver_name}\b"] if driver_name else []
        for pattern in patterns:
            yield from ((match, f"cudaError{name}") for match in islice(text.all(pattern), _MAX_REPEATS))
    for match in text.all(_CUDA_NUMBER):
        if int(match[1]) in names_by_number:
            yield match, f"cudaError{names_by_number[int(match[1])]}"


def cuda_error_in(reason: str) -> str | None:
    """Returns the CUDA error that the reason of an error in a cuDNN log mentions."""
    return next((name for _, name in _cuda_errors(SearchableText(reason))), None) if reason else None


def _errors_of_library(text: SearchableText, library: str) -> Iterator[tuple[re.Match[str], str]]:
    if library not in ("cudnn", "cublas"):
        yield from _cuda_errors(text)
        return
    yield from ((match, match[0].upper()) for match in text.all(_STATUS_NAME) if match[1] == library)
    if library == "cudnn":
        yield from ((match, name) for match in text.all(_STATUS_NUMBER) if (name := cudnn_status(match[1])))


def failures(text: SearchableText) -> list[Failure]:
    """Returns the distinct errors in the order of the text, each with its failed call if that is known."""
    found: list[tuple[int, Failure]] = []
    for library in ("cudnn", "cublas", "cu(?:da)?"):
        mentions = sorted(
            ErrorMention(*match.span(), name) for match, name in _errors_of_library(text, library)
        )
        for index, (start, _, name) in enumerate(mentions):
            # A success is in `mentions` only so that its call is not assigned to an error near it.
            if not name.endswith("SUCCESS"):
                status, error = (name, None) if name.isupper() else (None, name)
                call = failed_call(text, library, mentions, index)
                found.append((start, Failure(status=status, cuda_error=error, call=call)))
    return without_duplicates([failure for _, failure in sorted(found, key=lambda pair: pair[0])])


def without_duplicates(found: list[Failure]) -> list[Failure]:
    """Keeps one failure for each error, in order of first appearance, with the first call named for it."""
    distinct: dict[str | None, Failure] = {}
    for failure in found:
        known = distinct.get(name := failure.status or failure.cuda_error)
        if known is None or (failure.call and not known.call):
            distinct[name] = failure
    return list(distinct.values())[:_MAX_FAILURES]
