"""Measures the time and peak memory of `stressgpu explain` on large logs. The target is 300 MB in 20 s."""

import argparse
import gzip
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

_LOGS = Path(__file__).resolve().parent.parent / "tests/data/logs"
_MAX_SECONDS, _MAX_MEGABYTES = 20, 200


def _cudnn_log(_: int) -> bytes:
    return gzip.decompress((_LOGS / "torch-lstm.log.gz").read_bytes())


def _with_ranks(number: int) -> bytes:
    return b"".join(b"[rank0]: " + line for line in _cudnn_log(number).splitlines(keepends=True))


def _training_log(number: int) -> bytes:
    steps = range(number * 10_000, (number + 1) * 10_000)
    lines = (
        f"epoch {step // 999} step {step} loss {1 / (step + 1):.6f} lr 3e-4 eta 0:12:01\n" for step in steps
    )
    return "".join(lines).encode()


def _training_log_with_gpu(number: int) -> bytes:
    return _training_log(number).replace(b" eta ", b" GPU memory 9120 MiB eta ")


_INPUTS = {
    "cuDNN log": _cudnn_log,
    "cuDNN log with ranks": _with_ranks,
    "training log": _training_log,
    "training log that names the GPU": _training_log_with_gpu,
}


def _write(path: Path, make_part: Callable[[int], bytes], size: int) -> None:
    """Writes a log of this size. The failure is last, so a correct cause shows that all of it was read."""
    with path.open("wb") as file:
        number = 0
        while file.tell() < size:
            file.write(make_part(number))
            number += 1
        file.write((_LOGS / "conv-failed.log").read_bytes())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=int, default=300)
    size, missed = parser.parse_args().megabytes * 10**6, False
    for name, make_part in _INPUTS.items():
        with tempfile.TemporaryDirectory() as folder:
            path, report = Path(folder, "input.log"), Path(folder, "report.json")
            # A child process writes the file, because `explain` would inherit this process's peak memory.
            if not (writer := os.fork()):
                _write(path, make_part, size)
                os._exit(0)
            os.waitpid(writer, 0)
            started, command = time.monotonic(), [sys.executable, "-m", "stressgpu", "explain", "--json"]
            with report.open("wb") as output:
                child = subprocess.Popen([*command, str(path)], stdout=output, stderr=subprocess.DEVNULL)
                usage = os.wait4(child.pid, 0)[2]
            seconds, megabytes = time.monotonic() - started, usage.ru_maxrss * 1024 / 10**6
            cause = json.loads(report.read_bytes())["findings"][0]["cause"]
            print(
                f"{name}: {path.stat().st_size / 10**6:.0f} MB in {seconds:.1f} s "
                f"({usage.ru_utime + usage.ru_stime:.1f} s of CPU), peak {megabytes:.0f} MB, {cause}"
            )
        missed |= cause != "arch-unsupported" or megabytes > _MAX_MEGABYTES
        missed |= seconds > _MAX_SECONDS
    sys.exit(missed)


if __name__ == "__main__":
    main()
