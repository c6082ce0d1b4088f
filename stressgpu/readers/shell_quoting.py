"""Quotes a path for a shell command."""

import os
import shlex

_PLAIN_BYTES = frozenset(b"abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_./-")


def argument(path: str) -> str:
    """Returns the path quoted for a shell. It is printable, and does not look like an option or a recipe."""
    if path.startswith("-") or not {".", "/"} & set(path):
        path = f"./{path}"
    # Reports put commands between backticks and merge spaces, so those characters need escapes too.
    if path.isprintable() and "`" not in path and "  " not in path:
        return shlex.quote(path)
    escaped = (chr(byte) if byte in _PLAIN_BYTES else f"\\{byte:03o}" for byte in os.fsencode(path))
    return f"$'{''.join(escaped)}'"
