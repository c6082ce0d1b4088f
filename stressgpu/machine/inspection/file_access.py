"""File access for which a missing, barred or oddly named file is an answer, not an error."""

import os
from pathlib import Path


def text_of(file: Path) -> str | None:
    try:
        # Opening a pipe would block.
        return file.read_text(encoding="utf-8", errors="replace") if file.is_file() else None
    except OSError:
        return None


def exists(path: Path) -> bool:
    return os.access(path, os.F_OK)


def real(path: Path) -> Path:
    return Path(os.path.realpath(path)) if exists(path) else path


def encodable(name: str | Path) -> str:
    """Python keeps bytes that are not UTF-8 as lone surrogates, which JSON cannot hold."""
    return os.fsencode(name).decode(errors="replace")


def mapped_files(prefix: str) -> tuple[str, ...]:
    fields = (line.split(maxsplit=5) for line in (text_of(Path("/proc/self/maps")) or "").splitlines())
    paths = {entry[5] for entry in fields if len(entry) == 6}
    return tuple(sorted(path for path in paths if Path(path).name.startswith(prefix)))
