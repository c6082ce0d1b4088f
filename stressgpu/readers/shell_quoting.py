"""Writes a path as it must be typed in a shell."""

import os
import shlex

_PLAIN_BYTES = frozenset(b"abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_./-")


def argument(path: str) -> str:
    """Returns the path quoted for a shell, printable, and unlike an option or a recipe's name."""
    if path.startswith("-") or not {".", "/"} & set(path):
        path = f"./{path}"
    if path.isprintable() and "`" not in path and "  " not in path:
        return shlex.quote(path)
    escaped = (chr(byte) if byte in _PLAIN_BYTES else f"\\{byte:03o}" for byte in os.fsencode(path))
    return f"$'{''.join(escaped)}'"
