"""Values as C++ text. Nothing in them can end a comment or a string, splice a line or form a trigraph."""

import re
import textwrap

_WIDTH = 107


def literal(text: str) -> str:
    """Returns a string literal. Escapes are octal, because a hexadecimal one would include later digits."""
    data = text.encode(errors="surrogateescape")
    return '"' + "".join(chr(b) if 32 <= b < 127 and b not in b'"\\?' else f"\\{b:03o}" for b in data) + '"'


def printable(text: str) -> str:
    """Returns the text as one line of ASCII."""
    escaped = re.sub(r"[^ -~]", lambda found: ascii(found[0])[1:-1], text)
    return re.sub(r"\?(?=\?)", r"?\\", escaped)


def comment(line: str) -> str:
    text = printable(line).rstrip()
    return f"// {text} //" if text.endswith("\\") else f"// {text}".rstrip()


def wrapped(text: str, first: str = "", rest: str = "") -> list[str]:
    return textwrap.wrap(text, _WIDTH, initial_indent=first, subsequent_indent=rest, break_on_hyphens=False)


def braced(value: object) -> str:
    """Returns nested tuples of numbers as a C++ initialiser list."""
    return "{" + ", ".join(map(braced, value)) + "}" if isinstance(value, tuple) else str(value)
