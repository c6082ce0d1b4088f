"""Searches a text for what it asserts, and not what it only speaks of."""

import re
from collections.abc import Iterator, Mapping
from itertools import islice

from stressgpu.explainer.reading.negation import is_asserted

_LONGEST_QUOTE, _MOST_MATCHES = 200, 2000

# Advice that libraries print with every error of a kind, whatever its cause.
_BOILERPLATE = re.compile(
    r"(?<=\[hint: ')(\w+)'\. [^\]]{0,900}|could not destroy cudnn handle: \w+|"
    r"for debugging consider passing cuda_launch_blocking=1|search for '?cudaerror\w+|"
    r"cudnn_status_\w+: the [^\]]{0,600}(?=\])|"
    r"(?:plan failed with a cudnnexception:.{0,160}?|cudnn_status: )cudnn_status_not_supported(?= \(trig)|"
    r"reboot the system to recover this gpu|https?://\S+"
)


class Passage:
    """Patterns are written in lower case, with single spaces."""

    def __init__(self, text: str) -> None:
        self.original = text
        # Only ASCII is lowered, so that every position stays the same.
        lowered = text.encode().lower().decode()
        self.text = _BOILERPLATE.sub(lambda advice: (advice[1] or "").ljust(len(advice[0]), "#"), lowered)

    def _is_asserted(self, found: re.Match[str]) -> bool:
        return is_asserted(self.text, *found.span())

    def only_speaks_of(self, words: str) -> bool:
        """Whether they are in the text, and never as something that happened."""
        pattern = re.escape(words.encode().lower().decode())
        return re.search(pattern, self.text) is not None and self.first(pattern) is None

    def all(self, pattern: str) -> Iterator[re.Match[str]]:
        return filter(self._is_asserted, islice(re.finditer(pattern, self.text, re.ASCII), _MOST_MATCHES))

    def first(self, *patterns: str) -> re.Match[str] | None:
        """Of the first pattern that is found at all."""
        return next((found for pattern in patterns for found in self.all(pattern)), None)

    def quote(self, found: re.Match[str], group: int = 0) -> str:
        words = self.original[slice(*found.span(group))].strip()
        return words if len(words) <= _LONGEST_QUOTE else f"{words[:_LONGEST_QUOTE]}..."

    def kinds(self, patterns: Mapping[str, tuple[str, ...]]) -> dict[str, str]:
        """Those that are found, in the text's order, each with the words that show it."""
        found = [(kind, match) for kind, ways in patterns.items() if (match := self.first(*ways))]
        return {kind: self.quote(match) for kind, match in sorted(found, key=lambda pair: pair[1].start())}
