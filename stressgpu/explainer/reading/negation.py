"""Tells what a text reports from what it denies, asks about, looks for or quotes from source code."""

import re

_CONTEXT, _PEEK = 160, 4

# Only these may stand between a denial and what it denies, or "does not work: CUDA error" would be one.
_FILLER = (
    r"(?:a|an|the|any|my|it|its|is|was|were|be|been|to|of|by|due|from|about|caused|related|really|even|just|"
    r"simply|usual|typical|classic|longer|more|single|such|signs?|traces?|mentions?|evidence|get|gets|"
    r"getting|got|see|seen|seeing|saw|find|found|shows?|showing|contains?|have|has|had|hit|hitting|think|"
    r"believe|this|that|it's|seem|seems|looks?|like|us(?:e|es|ed|ing)|run|running|ran|gpu|card|cuda|cudnn|"
    r"says?|said|prints?|reports?|anything|same|as|nvrm:?|error:?|runtimeerror:)"
)
_DENIAL = r"\b(?:no|not|never|without|nor|neither|none|nothing|unlike|rul(?:e|ed|es) out)|n't"
_GUESS = (
    r"\b(?:(?:could|might|may) be|maybe|perhaps|suspect\w*|guess|wonder\w*(?: if)?|whether|"
    r"(?:sure|know) if|if (?:it|this|there) (?:was|were|is)|in case of|suggested|"
    r"(?:i|we) (?:read|heard|expected)|"
    r"(?:others?|people|someone|somebody|friend|they) (?:\w+ )?(?:gets?|got|had|sa(?:w|ys?|id)|reports?))"
)
_SEARCH = r"\b(?:check|look|search|grep|scan|watch|monitor)\w*(?: [\w./'-]+){0,5} for"
_QUOTED = r"""["'][^"'\0]{1,80}["']"""
# The earlier items of a list. A comma or "and" may begin a new clause, so they join only like with like.
_OTHERS = (
    rf"(?:(?:(?:{_QUOTED}|[\w-]+(?: [\w-]+){{0,4}}?|xids? [\d, ]{{1,30}}),? n?or (?:{_FILLER} ){{0,3}})|"
    rf"""(?:{_QUOTED}|xids? \d+|\d+)(?:,? and |, ?| ?/ ?)(?=["'\d]|\0?xid)){{0,4}}"""
)
# \0 marks where the words in question begin, which may be some way into a quotation.
_UP_TO_IT = rf""" (?:{_FILLER} ){{0,6}}{_OTHERS}(?:["'](?:\w[^"'\0]{{0,100}})?)?\0"""
_DOUBTED = re.compile(rf"(?:{_DENIAL}|{_GUESS}){_UP_TO_IT}")
# In `nvidia-smi -q` this ends a line, and says nothing of the next.
_A_FIELDS_VALUE = re.compile(r"(?:processes|pending|blacklist|occurred|exceeded|attached) ?: no(?:ne)?(?= )")
_SOUGHT = re.compile(_SEARCH + _UP_TO_IT)
_FOUND = re.compile(r"[^.?!]{0,60}\b(?:found (?:it|one|them|several|many)|there it (?:is|was))\b")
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
_IN_A_QUOTATION = re.compile(r"""(?:^|\s)(["'])(?:\w(?:(?!\1).)*)?$""")

# "Why do I get this?" and "Can anyone help with this?" take it for granted, and so are not among these.
_ASKS = re.compile(
    r"(?<!why )(?<!how )(?<!what )(?<!where )(?<!when )\b(?:(?:is|was|could|can|might|would|does|did|has)"
    r"(?:n't)? (?:it|this|that|(?:the|my) \w+)|(?:do|did|am|should|could) (?:i|we) (?:hav|get|hit|look|check|"
    r"see|worry)\w*|(?:what|how) about|any chance|do you (?:think|see|get|have))\b"
    r"(?:[^.?!:;]|nvrm:|error:|\):|:\w){0,80}$"
)
_ENDS_AS_A_QUESTION = re.compile(r"(?:[^.!?]|\.(?=\w)){0,120}\?")
_BARE_QUESTION = re.compile(r"""(?:^|[.?!] )(?:or |an? )?["']?\0\w*["']?\?""")

# A notebook shows the lines around the one that failed, and so messages that were never printed.
_SOURCE_BEFORE = re.compile(
    r"""(?:\braise [\w.]+\(|\bwarn\(|\b(?:if|elif|or|and)(?: not)?|==) ?(?:\d+ )?f?["']$"""
)
_SOURCE_AFTER = re.compile(r"""[^"']{0,40}["'] (?:not )?in (?:str\(|repr\(|e\b|err|exc|msg)""")


def is_asserted(text: str, start: int, end: int) -> bool:
    """Of the words between those places, in a text that is in lower case with single spaces."""
    before, after = text[max(0, start - _CONTEXT) : start], text[end : end + _CONTEXT]
    marked = f"{_A_FIELDS_VALUE.sub(';', before)}\0{text[start : start + _PEEK]}"
    opening = _IN_A_QUOTATION.search(before)
    closing = max(0, after.find(opening[1])) if opening else 0
    asked = "?" in after and (
        (text.startswith("xid", start) and after.startswith("?"))
        or (_ENDS_AS_A_QUESTION.match(after) and _ASKS.search(before))
        or _BARE_QUESTION.search(f"{before}\0{after}")
    )
    return not (
        asked
        or _DOUBTED.search(marked)
        or (" for " in before and _SOUGHT.search(marked) and not _FOUND.match(after))
        or _DENIED_AFTER.match(after, closing)
        or _SOURCE_BEFORE.search(before)
        or _SOURCE_AFTER.match(after)
    )
