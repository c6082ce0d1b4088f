"""Describes the JIT cache: the folder in which the driver stores the kernels that it has compiled."""

import os
import pwd
import shutil
import stat
from pathlib import Path

from stressgpu.machine.inspection.file_access import exists, valid_utf8
from stressgpu.model.installation import JitCache


def _user_name(uid: int) -> str:
    try:
        return valid_utf8(pwd.getpwuid(uid).pw_name)
    except KeyError:  # common in a container
        return str(uid)


def describe() -> JitCache | None:
    """Describes the cache folder or, if that does not exist, whether it could be created."""
    # Path.home() raises for a user with no home folder.
    default = os.path.expanduser("~/.nv/ComputeCache")  # noqa: PTH111
    path = Path(os.environ.get("CUDA_CACHE_PATH") or default)
    existing = next(filter(exists, (path, *path.parents)), path)
    try:
        status, free = existing.stat(), shutil.disk_usage(existing).free
    except OSError:
        return None
    path_exists = existing == path
    return JitCache(
        path=valid_utf8(path),
        exists=path_exists,
        disabled=os.environ.get("CUDA_CACHE_DISABLE") == "1",
        owner=_user_name(status.st_uid) if path_exists else None,
        owned=not path_exists or status.st_uid == os.geteuid(),
        mode=stat.filemode(status.st_mode) if path_exists else None,
        writable=stat.S_ISDIR(status.st_mode) and os.access(existing, os.W_OK | os.X_OK),
        free_bytes=free,
    )
