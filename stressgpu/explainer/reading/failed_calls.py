"""Which call gave which error, in a text that may name several of each."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from stressgpu.explainer.reading.text_search import Passage

_NEARBY = 240
# TensorFlow's and JAX's words for the calls, and CuPy's names for them.
_IN_WORDS = {
    r"(?:could not|failed to) create cudnn handle:? $": "cudnnCreate",
    r"(?:could not|failed to) create cublas handle:? $": "cublasCreate",
    r"failed call to cuinit:.{0,20}$|cuinit\(0\) failed:.{0,20}$": "cuInit",
    r"cudagetdevicecount\(\)\. did you run.{0,140}$": "cudaGetDeviceCount",
}
_IN_CUPY = re.compile(r" in cupy[\w.]{0,30}\.cudnn\.(?!check_|get_)([a-z][A-Za-z_0-9]{3,50})")
_CALL = re.compile(
    r"\b(?:(?:cudnn|cublas|cuda|cu)(?!Error|Success|Status|GetError|GetLast)[A-Z][a-z]|cudnn(?:RNN|CTC|LRN))"
    r"\w{1,60}"
)
_ARGUMENTS = r"(?: ?\((?:[^()]|\([^()]*\))*\))?['\"]?"
# All that may stand between a call and its error, and between an error and its call.
_GIVES = re.compile(
    rf"{_ARGUMENTS}(?: ?(?::|=+>?|->)| (?:\w+ )?(?:return|fail|g[ai]ve|rais|thr[eo]w|report)\w*)"
    r"(?:[ :,=('\"]|with|the|an?|status|error|code|cuda|cudnn|\d+\)?)*+"
)
_COMES_FROM = re.compile(
    r"""(?::|[ ,)'"]*(?:\(|from|in|at|on|by|during|(?:when|while) calling|(?:was )?returned by)|"""
    r" in \S+\(\d+\):| ;.* expr=)[ '\"]*"
)
_WORKED = re.compile(rf"{_ARGUMENTS} (?:succeed|work|(?:is|was) (?:fine|ok))")


class Mention(NamedTuple):
    start: int
    end: int
    name: str


def _claims(passage: Passage, library: str, one: Mention, other: Mention) -> Iterator[tuple[str, bool, bool]]:
    """The calls between two errors, each with whether the words tie it to the first, and to the second."""
    for call in _CALL.finditer(passage.original, one.end, other.start):
        is_advice = passage.text[call.start()] == "#"
        if re.match(f"{library}[A-Z]", call[0]) and not (
            is_advice or _WORKED.match(passage.text, call.end())
        ):
            to_first = one.name and _COMES_FROM.fullmatch(passage.text, one.end, call.start())
            to_second = other.name and _GIVES.fullmatch(passage.text, call.end(), other.start)
            yield call[0], bool(to_first), bool(to_second)


def call_of(passage: Passage, library: str, mentions: Sequence[Mention], index: int) -> str | None:
    """`mentions` are the library's, in order. A call that could be either of two errors' is neither's."""
    own = mentions[index]
    start, end = max(0, own.start - _NEARBY), own.end + _NEARBY
    for words, call in _IN_WORDS.items():
        if re.match(f"{library}[A-Z]", call) and re.search(words, passage.text[start : own.start]):
            return call
    if traceback := re.search("Traceback", passage.original[own.end : end]):
        end = own.end + traceback.start()
    earlier = next((each for each in mentions[index - 1 : index] if each.end >= start), Mention(0, start, ""))
    later = next((each for each in mentions[index + 1 : index + 2] if each.start <= end), Mention(end, 0, ""))
    before = list(_claims(passage, library, earlier, own))[::-1]
    after = list(_claims(passage, library, own, later))
    inside = _CALL.findall(passage.original, own.start, own.end)  # as in "cuInit failed: unknown error"
    calls: list[str] = [call for call in inside if re.match(f"{library}[A-Z]", call)]
    calls += [call for call, theirs, ours in before if ours and not theirs]
    calls += [call for call, ours, theirs in after if ours and not theirs]
    # Most libraries name the call just after the error, and a few just before it.
    if later.name in ("", own.name):
        calls += [call for call, _, _ in after]
    if earlier.name in ("", own.name):
        calls += [call for call, _, _ in before]
    if library == "cudnn":
        in_cupy = _IN_CUPY.findall(passage.original, earlier.end, own.start)
        calls += [f"cudnn{name[0].upper()}{name[1:]}" for name in in_cupy]
    return next(iter(calls), None)
