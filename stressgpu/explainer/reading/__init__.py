"""Finds the facts in an error, a log or a forum post. It draws no conclusion."""

import math
import re
from collections.abc import Iterable
from typing import Literal

from msgspec.structs import replace

from stressgpu.explainer.reading import environment, error_codes, gpu_facts, shell_commands
from stressgpu.explainer.reading.cudnn_log_facts import REPLAYED
from stressgpu.explainer.reading.message_patterns import MESSAGES
from stressgpu.explainer.reading.relevant_text import Excerpt
from stressgpu.explainer.reading.symptom_patterns import REMARKS
from stressgpu.explainer.reading.text_search import Passage
from stressgpu.log_parsers import kernel_log
from stressgpu.model.installation import KernelMessage
from stressgpu.model.text_facts import Failure, TextFacts

_MOST_XIDS, _OPENING = 16, 40
_OPERATIONS: dict[Literal["RNN", "3-D convolution", "convolution"], str] = {
    "RNN": r"(?<![a-z])(?:lstm|gru|rnn)s?(?![a-z])|cudnn(?:rnn|lstm|gru)|dropoutdescriptor",
    "3-D convolution": r"conv(?:olution|_?transpose)?_?3d|3-?d conv",
    "convolution": r"conv(?:_?transpose)?[12]d|convolution",
}
# A retelling adds nothing to the message itself.
_RETOLD: dict[str, set[object]] = {
    "told-lost": {"lost", "off-the-bus", 79},
    "told-ecc": {"cudaErrorECCUncorrectable", 48, 94, 95, 140, 171, 172},
    "told-link": {"cudaErrorNvlinkUncorrectable"},
    "told-driver-halves": {"driver-halves"},
}
_SIZES = r"\d{1,10}(?:(?:, ?| ?x ?)\d{1,10}){2,4}"
_SHAPE = (
    r"(?<![a-z])(?:input|shape|size|tensor|randn?|zeros|ones|empty|output|b?f(?:16|32))"
    rf"[a-z_ :=]{{0,16}}[(\[]{{1,2}}({_SIZES})",
    rf"\bdima = ({_SIZES})",  # PyTorch's dump of a descriptor
    r"\b(?:input|shape|tensor)[a-z :]{1,16}(\d{1,10}(?: ?x ?\d{1,10}){2,4})",
)
_XID = r"\bxid(?: errors?| code| \([\w:.]{5,20}\))?[ :=]{0,2}(\d{1,3})\b"
_REPLAYABLE = r"convolutionparams.{0,300}?data_type = |data ?= ?torch\.randn\(.{0,600}?nn\.conv[123]d\("


def _largest_tensor(passage: Passage) -> tuple[int, ...]:
    written = (found[1] for pattern in _SHAPE for found in passage.all(pattern))
    shapes = (tuple(map(int, re.findall(r"\d+", sizes))) for sizes in written)
    return max(shapes, key=math.prod, default=())


def _was_logged(message: KernelMessage, passage: Passage) -> bool:
    """The driver names the card in its own lines, as people do not when they retell them."""
    retold = message.kind in ("xid", "off-the-bus") and not (message.pci_address or "Xid (" in message.line)
    return not (retold or passage.only_speaks_of(re.split(r'["?]', message.line[:_OPENING])[0]))


def _messages(passage: Passage, failures: list[Failure]) -> dict[str, str]:
    messages = passage.kinds(MESSAGES)
    if "unloaded-library" not in messages:
        messages.pop("python-error", None)
    if failures or len(messages) > 1:
        messages.pop("unnamed-error", None)
    return messages


def _remarks(passage: Passage, shown: set[object]) -> dict[str, str]:
    remarks = passage.kinds(REMARKS)
    return {kind: words for kind, words in remarks.items() if not shown & _RETOLD.get(kind, set())}


def read_facts(lines: Iterable[str], source: str = "-") -> TextFacts:
    excerpt = Excerpt()
    logged = kernel_log.messages(excerpt.sift(lines))
    passage, log = Passage(excerpt.text()), excerpt.log
    logged = tuple(message for message in logged if _was_logged(message, passage))
    failures = error_codes.merged([*log.failures.values(), *error_codes.failures(passage)])
    xids = dict.fromkeys(int(found[1]) for found in passage.all(_XID))
    versions, messages = environment.versions(passage), _messages(passage, failures)
    shown: set[object] = {*messages, *(each.xid or each.kind for each in logged)}
    shown |= {failure.cuda_error for failure in failures}
    failing = next((failure.call for failure in failures if failure.status and failure.call), None)
    beyond_replay = failing if failing and not REPLAYED.match(failing) else None
    has_work = log.has_work or any(REPLAYED.match(call or "") for call, _ in log.failures)
    calls = Passage(" ".join(failure.call or "" for failure in failures))
    operations = (name for text in (calls, passage) for name, way in _OPERATIONS.items() if text.first(way))
    return TextFacts(
        source=source,
        failures=tuple(failures),
        messages=messages,
        remarks=_remarks(passage, shown),
        kernel_log=logged,
        xids_mentioned=tuple(xid for xid in xids if all(xid != each.xid for each in logged))[:_MOST_XIDS],
        operation=next(operations, None),
        largest_tensor=log.largest_tensor or _largest_tensor(passage),
        cards=(log.card,) if log.card else gpu_facts.cards(passage),
        cpu=environment.cpu(passage),
        windows=environment.is_windows(passage),
        memory=gpu_facts.memory(passage),
        memory_at_failure=gpu_facts.memory_at_failure(passage),
        celsius=gpu_facts.celsius(passage),
        versions=replace(
            versions,
            cudnn=log.version or versions.cudnn,
            driver_cuda=log.driver_cuda or versions.driver_cuda,
        ),
        variables=environment.variables(passage),
        logged_calls=log.calls,
        replayable=not beyond_replay and bool(has_work or passage.first(_REPLAYABLE)),
        beyond_replay=beyond_replay,
        abridged=excerpt.abridged,
        names=shell_commands.names("\n".join(excerpt.lines())),
    )
