"""File helpers that raise no error for a missing file, a denied permission or an unusual name."""

import os
from pathlib import Path


def try_read_text(file: Path) -> str | None:
    """Returns the text of a regular file, or None if it cannot be read."""
    try:
        # Opening a pipe would block.
        return file.read_text(encoding="utf-8", errors="replace") if file.is_file() else None
    except OSError:
        return None


def exists(path: Path) -> bool:
    return os.access(path, os.F_OK)


def resolve_links(path: Path) -> Path:
    return Path(os.path.realpath(path)) if exists(path) else path


def valid_utf8(name: str | Path) -> str:
    """Replaces the bytes that are not UTF-8. Python keeps them as lone surrogates, which JSON forbids."""
    return os.fsencode(name).decode(errors="replace")


def mapped_files(prefix: str) -> tuple[str, ...]:
    """Returns the files that are mapped into this process, and whose names start with `prefix`."""
    fields = (line.split(maxsplit=5) for line in (try_read_text(Path("/proc/self/maps")) or "").splitlines())
    paths = {entry[5] for entry in fields if len(entry) == 6}
    return tuple(sorted(path for path in paths if Path(path).name.startswith(prefix)))
