"""The folder in which the driver keeps the kernels that it has compiled."""

import os
import pwd
import shutil
import stat
from pathlib import Path

from stressgpu.machine.inspection.file_access import encodable, exists
from stressgpu.model.installation import JitCache


def _user(uid: int) -> str:
    try:
        return encodable(pwd.getpwuid(uid).pw_name)
    except KeyError:  # usual in a container
        return str(uid)


def describe() -> JitCache | None:
    # Path.home() raises for a user with no home.
    default = os.path.expanduser("~/.nv/ComputeCache")  # noqa: PTH111
    path = Path(os.environ.get("CUDA_CACHE_PATH") or default)
    nearest = next(filter(exists, (path, *path.parents)), path)
    try:
        status, free = nearest.stat(), shutil.disk_usage(nearest).free
    except OSError:
        return None
    there = nearest == path
    return JitCache(
        path=encodable(path),
        exists=there,
        disabled=os.environ.get("CUDA_CACHE_DISABLE") == "1",
        owner=_user(status.st_uid) if there else None,
        owned=not there or status.st_uid == os.geteuid(),
        mode=stat.filemode(status.st_mode) if there else None,
        writable=stat.S_ISDIR(status.st_mode) and os.access(nearest, os.W_OK | os.X_OK),
        free_bytes=free,
    )
