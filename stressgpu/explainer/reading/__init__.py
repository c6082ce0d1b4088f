"""Finds the facts in an error message, a log or a forum post. It draws no conclusions."""

import math
import re
from collections.abc import Iterable

from msgspec.structs import replace

from stressgpu.explainer.reading import environment, error_codes, gpu_facts, other_tests, shell_commands
from stressgpu.explainer.reading.cudnn_log_facts import CudnnLogFacts
from stressgpu.explainer.reading.message_patterns import HARMLESS, MESSAGES
from stressgpu.explainer.reading.relevant_text import RelevantText
from stressgpu.explainer.reading.search_ignoring_denials import SearchableText
from stressgpu.explainer.reading.symptom_patterns import REMARKS
from stressgpu.log_parsers import kernel_log
from stressgpu.model.installation import KernelMessage
from stressgpu.model.text_facts import Failure, LayerKind, TextFacts
from stressgpu.ops.registry import TEXT_MENTIONS, operations_of_call

_MAX_XIDS = 16
_MESSAGE_START_LENGTH = 40  # enough characters of a kernel message to find it again in the text

# Remarks that describe a message in the writer's own words. Each is dropped if the text also has the
# original: one of these message kinds, Xid numbers, CUDA errors or tools.
_ORIGINALS_OF_REMARK: dict[str, set[object]] = {
    "told-lost": {"lost", "gpu-not-started", "off-the-bus", 79},
    "told-ecc": {"cudaErrorECCUncorrectable", 48, 94, 95, 140, 171, 172},
    "told-link": {"cudaErrorNvlinkUncorrectable"},
    "told-driver-halves": {"driver-halves"},
    "gpu-memory-test-fails": {"memtest_vulkan"},
    "other-work-fails": {"gpu-burn"},
    "not-a-number": {"attention-nan", "nan-values"},
}
_SIZES = r"\d{1,10}(?:(?:, ?| ?x ?)\d{1,10}){2,4}"  # 3 to 5 numbers: "8, 3, 224" or "8x3x224"
_TENSOR_SHAPES = (
    # In brackets, as in "torch.randn(8, 3, 224)" or "f32[8,3,224]".
    r"(?<![a-z])(?:input|shape|size|tensor|randn?|zeros|ones|empty|output|b?f(?:16|32))"
    rf"[a-z_ :=]{{0,16}}[(\[]{{1,2}}({_SIZES})",
    rf"\bdima = ({_SIZES})",  # PyTorch's dump of a descriptor
    r"\b(?:input|shape|tensor)[a-z :]{1,16}(\d{1,10}(?: ?x ?\d{1,10}){2,4})",  # "the input is 8x3x224"
)
# An Xid number in any form, such as "Xid 79" or "Xid error: 79".
_XID = r"\bxid(?: errors?| code| \([\w:.]{5,20}\))?[ :=]{0,2}(\d{1,3})\b"
# The descriptions of a convolution from which `repro` can make a case.
_REPLAYABLE_CONVOLUTIONS = (
    r"convolutionparams.{0,300}?data_type = |data ?= ?torch\.randn\(.{0,600}?nn\.conv[123]d\(",  # PyTorch
    r"custom_call_target=\"__cudnn\$conv",  # XLA
    r"debug: cudnn \(v\d+\) function cudnnconvolution\w+\(\) called",  # a cuDNN log in Julia's frame
)
_HALF_COMPUTE = "dataType: CUDNN_DATA_HALF"
# A message of one of these kinds describes the circumstances, and does not name the error.
_NOT_AN_ERROR = {
    "unnamed-error",
    "half-compute",
    "many-remaps",
    "old-ecc",
    "fork-warning",
    "driver-assertion",
    "no-toolkit",
    "inforom",
    "driver-allocation",
}


def _layer_named_in(text: SearchableText) -> LayerKind | None:
    """Returns the kind of layer that the text mentions."""
    return next((kind for kind, mention in TEXT_MENTIONS.items() if text.first(mention.pattern)), None)


def _largest_tensor(text: SearchableText) -> tuple[int, ...]:
    written = (found[1] for pattern in _TENSOR_SHAPES for found in text.all(pattern))
    shapes = (tuple(map(int, re.findall(r"\d+", sizes))) for sizes in written)
    return max(shapes, key=math.prod, default=())


def _was_logged(message: KernelMessage, text: SearchableText) -> bool:
    """Returns whether the kernel really printed the message, and the writer does not just mention it."""
    # The driver's own lines give the GPU's address. People who describe the message leave the address out.
    lacks_address = not (message.pci_address or "Xid (" in message.line)
    if message.kind in ("xid", "off-the-bus") and lacks_address:
        return False
    return not text.mentions_without_asserting(re.split(r'["?]', message.line[:_MESSAGE_START_LENGTH])[0])


def _messages(text: SearchableText, failures: list[Failure], log: CudnnLogFacts) -> dict[str, str]:
    """Returns the kinds of message in the text, without the general kinds that would add nothing."""
    messages = text.find_kinds(MESSAGES)
    # A Python error matters only as another explanation of a failure that follows a library warning.
    if "python-error" in messages:
        messages.pop("no-toolkit", None)
    if "unloaded-library" not in messages:
        messages.pop("python-error", None)
    if log.computes_in_half or "half-compute" in messages:
        messages["half-compute"] = _HALF_COMPUTE
    if not failures:
        messages.pop("half-compute", None)
    if failures or set(messages) - _NOT_AN_ERROR:
        messages.pop("unnamed-error", None)
    return messages


def _remarks(text: SearchableText, originals: set[object]) -> dict[str, str]:
    remarks = text.find_kinds(REMARKS)
    return {
        kind: words
        for kind, words in remarks.items()
        if not originals & _ORIGINALS_OF_REMARK.get(kind, set())
    }


def read_facts(lines: Iterable[str]) -> TextFacts:
    """Returns the facts in the lines."""
    relevant = RelevantText()
    kernel_messages = kernel_log.messages(relevant.read(lines))
    text, log = SearchableText(relevant.as_one_line()), relevant.cudnn_log
    kernel_messages = tuple(message for message in kernel_messages if _was_logged(message, text))
    failures = error_codes.without_duplicates([*log.failures.values(), *error_codes.failures(text)])
    logged_xids = {xid for message in kernel_messages for xid in (message.xid, message.caused_by)}
    tests = other_tests.results(text)
    mentioned_xids = dict.fromkeys(int(found[1]) for found in text.all(_XID))
    versions, messages = environment.versions(text), _messages(text, failures, log)
    originals: set[object] = {*messages, *(message.xid or message.kind for message in kernel_messages)}
    originals |= {failure.cuda_error for failure in failures} | {test.tool for test in tests}
    failed_call = next((failure.call for failure in failures if failure.status and failure.call), None)
    beyond_replay = failed_call if failed_call and not operations_of_call(failed_call) else None
    failed_calls = SearchableText(" ".join(failure.call or "" for failure in failures))
    return TextFacts(
        failures=tuple(failures),
        messages=messages,
        remarks=_remarks(text, originals),
        harmless=text.find_kinds(HARMLESS),
        other_tests=tests,
        kernel_log=kernel_messages,
        xids_mentioned=tuple(xid for xid in mentioned_xids if xid not in logged_xids)[:_MAX_XIDS],
        operation=_layer_named_in(failed_calls) or _layer_named_in(text),
        largest_tensor=log.largest_tensor or _largest_tensor(text),
        cards=(log.gpu,) if log.gpu else gpu_facts.gpus(text),
        cpu=environment.cpu(text),
        windows=environment.is_windows(text),
        memory=gpu_facts.memory(text),
        memory_at_failure=gpu_facts.memory_at_failure(text),
        celsius=gpu_facts.celsius(text),
        versions=replace(
            versions,
            cudnn=log.version or versions.cudnn,
            driver_cuda=log.driver_cuda or versions.driver_cuda,
        ),
        variables=environment.variables(text),
        logged_calls=log.call_count,
        replayable=not beyond_replay
        and bool(log.has_replayable_call or text.first(*_REPLAYABLE_CONVOLUTIONS)),
        beyond_replay=beyond_replay,
        abridged=relevant.abridged,
        names=shell_commands.private_names("\n".join(relevant.lines())),
    )
