"""Decides whether a text reports something, or only denies it, asks about it or quotes it from code."""

import re

_CONTEXT_LENGTH, _LOOKAHEAD_LENGTH = 160, 4  # characters

# The only words allowed between a denial and the thing that it denies. If any word were allowed, "does not
# work: CUDA error" would deny the CUDA error.
_FILLER_WORD = (
    r"(?:a|an|the|any|my|it|its|is|was|were|be|been|to|of|by|due|from|about|caused|related|really|even|just|"
    r"simply|usual|typical|classic|longer|more|single|such|signs?|traces?|mentions?|evidence|get|gets|"
    r"getting|got|see|seen|seeing|saw|find|found|shows?|showing|contains?|have|has|had|hit|hitting|think|"
    r"believe|this|that|it's|seem|seems|looks?|like|us(?:e|es|ed|ing)|run|running|ran|gpu|card|cuda|cudnn|"
    r"says?|said|prints?|reports?|anything|same|as|nvrm:?|error:?|runtimeerror:)"
)
# "no", "never", "ruled out"
_DENIAL = r"\b(?:no|not|never|without|nor|neither|none|nothing|unlike|rul(?:e|ed|es) out)|n't"
# "might be", "I wonder if", "someone got"
_GUESS = (
    r"\b(?:(?:could|might|may) be|maybe|perhaps|suspect\w*|guess|wonder\w*(?: if)?|whether|"
    r"(?:sure|know) if|if (?:it|this|there) (?:was|were|is)|if you|in case of|suggested|"
    r"(?:i|we) (?:read|heard|expected)|"
    r"(?:others?|people|someone|somebody|friend|they) (?:\w+ )?(?:gets?|got|had|sa(?:w|ys?|id)|reports?))"
)
# "checked the logs for"
_SEARCH = r"\b(?:check|look|search|grep|scan|watch|monitor)\w*(?: [\w./'-]+){0,5} for"
_QUOTED = r"""["'][^"'\0]{1,80}["']"""
# The earlier items of a list, as in "no Xid 13, Xid 48 or ...". A comma or "and" can also start a new clause,
# so these count only between quotations or numbers.
_EARLIER_ITEMS = (
    rf"(?:(?:(?:{_QUOTED}|[\w-]+(?: [\w-]+){{0,4}}?|xids? [\d, ]{{1,30}}),? n?or (?:{_FILLER_WORD} ){{0,3}})|"
    rf"""(?:{_QUOTED}|xids? \d+|\d+)(?:,? and |, ?| ?/ ?)(?=["'\d]|\0?xid)){{0,4}}"""
)
# The text between a denial and the match. \0 marks the start of the match, which may be inside a quotation.
_UP_TO_MATCH = rf""" (?:{_FILLER_WORD} ){{0,6}}{_EARLIER_ITEMS}(?:["'](?:\w[^"'\0]{{0,100}})?)?\0"""
_DENIED_OR_GUESSED = re.compile(rf"(?:{_DENIAL}|{_GUESS}){_UP_TO_MATCH}")
# "Pending : No" in `nvidia-smi -q`, or "RST: No" in an Xid. It ends a line, and does not negate the next.
_NO_AS_FIELD_VALUE = re.compile(
    r"(?:processes|pending|blacklist|occurred|exceeded|attached|\brst) ?: no(?:ne)?(?= )"
)
_SEARCHED_FOR = re.compile(_SEARCH + _UP_TO_MATCH)
# "... and found it"
_SEARCH_SUCCEEDED = re.compile(r"[^.?!]{0,60}\b(?:found (?:it|one|them|several|many)|there it (?:is|was))\b")
# A denial that follows the match: "... is not the cause", "... never appears", "...: nothing".
_DENIED_AFTER = re.compile(
    r"""\w*["']?(?:(?:,|,? n?or|,? and) (?:xid )?\d+)*(?: errors?| messages?| lines?)?"""
    r"(?: (?:is|was|are|were)(?: not|n't) (?:(?:the|an?|to) (?:cause|problem|issue|reason|blame)|there|"
    r"present|logged|in (?:the |my )?(?:\w+ )?(?:logs?|dmesg|output))|"
    r" (?:is|was|are|were|has been|can be) (?:ruled out|absent|nowhere)|"
    r" (?:or something else|but (?:i|we) (?:have )?(?:fixed|solved))|"
    r" (?:never|(?:do|does|did)(?: not|n't)) (?:appear|happen|occur|show)|"
    r" (?:would|should) (?:be (?:in|there|logged)|appear|show|have (?:been|appeared|shown))\b|"
    r"(?:[:?]| -+| (?:gives|gave|returns|returned|finds|found|shows)) (?:nothing|none|no(?: hits| match|\.)))"
)
# A quotation that is still open where the match starts.
_OPEN_QUOTATION = re.compile(r"""(?:^|\s)(["'])(?:\w(?:(?!\1).)*)?$""")

# "Could this be ...", "Do I have ...". This does not match "Why do I get ...?" or "Can anyone help with
# ...?", because those questions say that the error happened.
_QUESTION_START = re.compile(
    r"(?<!why )(?<!how )(?<!what )(?<!where )(?<!when )\b(?:(?:is|was|could|can|might|would|does|did|has)"
    r"(?:n't)? (?:it|this|that|(?:the|my) \w+)|(?:do|did|am|should|could) (?:i|we) (?:hav|get|hit|look|check|"
    r"see|worry)\w*|(?:what|how) about|any chance|do you (?:think|see|get|have))\b"
    r"(?:[^.?!:;]|nvrm:|error:|\):|:\w){0,80}$"
)
_QUESTION_END = re.compile(r"(?:[^.!?]|\.(?=\w)){0,120}\?")
# The match alone as a question: "Overheating?"
_BARE_QUESTION = re.compile(r"""(?:^|[.?!] )(?:or |an? )?["']?\0\w*["']?\?""")

# A string in source code: `raise Error("...")` or `if "..." in str(e)`. A notebook shows the source lines
# around the failing line, and these can hold messages that were never printed.
_SOURCE_BEFORE = re.compile(
    r"""(?:\braise [\w.]+\(|\bwarn\(|\b(?:if|elif|or|and)(?: not)?|==) ?(?:\d+ )?f?["']$"""
)
_SOURCE_AFTER = re.compile(r"""[^"']{0,40}["'] (?:not )?in (?:str\(|repr\(|e\b|err|exc|msg)""")


def is_asserted(text: str, start: int, end: int) -> bool:
    """Returns whether the text states `text[start:end]` as a fact. It must be lower case, single-spaced."""
    before, after = text[max(0, start - _CONTEXT_LENGTH) : start], text[end : end + _CONTEXT_LENGTH]
    marked = f"{_NO_AS_FIELD_VALUE.sub(';', before)}\0{text[start : start + _LOOKAHEAD_LENGTH]}"
    opening_quote = _OPEN_QUOTATION.search(before)
    closing_quote = max(0, after.find(opening_quote[1])) if opening_quote else 0
    is_question = "?" in after and (
        (text.startswith("xid", start) and after.startswith("?"))
        or (_QUESTION_END.match(after) and _QUESTION_START.search(before))
        or _BARE_QUESTION.search(f"{before}\0{after}")
    )
    return not (
        is_question
        or _DENIED_OR_GUESSED.search(marked)
        or (" for " in before and _SEARCHED_FOR.search(marked) and not _SEARCH_SUCCEEDED.match(after))
        or _DENIED_AFTER.match(after, closing_quote)
        or _SOURCE_BEFORE.search(before)
        or _SOURCE_AFTER.match(after)
    )
