"""Measures the time and memory that `repro` needs to read large cuDNN logs. Exits 1 if a target is missed."""

import argparse
import gzip
import itertools
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

_SAMPLES = Path(__file__).parent.parent / "tests/data/logs"
_MEGABYTES, _MAX_SECONDS, _MAX_MEMORY_MB = 300, 20, 200
# Runs in a new process for each log. It reads its peak memory from /proc, because the value from getrusage
# includes the parent's peak.
_READER = """
import pathlib, re, sys, time
from stressgpu.readers.repro_targets import read_target
cases = read_target(pathlib.Path(sys.argv[1])).cases
peak = re.search(r"VmHWM:\\s*(\\d+)", pathlib.Path("/proc/self/status").read_text())[1]
print(len(cases), time.process_time(), int(peak) * 1024 / 1e6)
"""


def _sample(name: str) -> str:
    return gzip.decompress((_SAMPLES / name).read_bytes()).decode()


def _records(name: str, wanted: str) -> str:
    records = re.split(r"(?m)^(?=[IWE]! )", _sample(name))
    return "".join(record for record in records if re.search(wanted, record.partition("\n")[0]))


def _steps() -> Iterator[str]:
    """Returns the log of a training loop after its plans are built. Most records are convolutions."""
    steps = _records("torch-conv.log.gz", "BackendExecute")
    return (steps.replace("0x7f8d", f"0x{number:x}") for number in itertools.count())


def _new_shapes() -> Iterator[str]:
    for batch, steps in enumerate(_steps(), 1):
        yield steps.replace("val=[4,", f"val=[{batch},")


def _ranks() -> Iterator[str]:
    lines = _sample("torch-conv.log.gz").splitlines()
    stamp = "2026-03-04T05:06:07.123456789Z"
    return itertools.repeat("".join(f"{stamp} [rank{n}]: {line}\r\n" for line in lines for n in range(4)))


# For each log: its generator, its file name, its encoding, and the number of cases in it.
_LOGS: dict[str, tuple[Callable[[], Iterator[str]], str, str, int]] = {
    "LSTM, repeated": (lambda: itertools.repeat(_sample("torch-lstm.log.gz")), "log", "utf-8", 1),
    "convolutions, repeated": (lambda: itertools.repeat(_sample("torch-conv.log.gz")), "log", "utf-8", 3),
    "training steps": (_steps, "log", "utf-8", 3),
    "training steps, gzip": (_steps, "log.gz", "utf-8", 3),
    "training steps, UTF-16": (_steps, "log", "utf-16-le", 3),
    "a new shape in every step": (_new_shapes, "log", "utf-8", 256),
    "4 ranks mixed, timestamps, CRLF": (_ranks, "log", "utf-8", 3),
}


def _write(path: Path, parts: Iterator[str], encoding: str) -> float:
    size = 0
    with gzip.open(path, "wb", compresslevel=1) if path.suffix == ".gz" else path.open("wb") as file:
        while size < _MEGABYTES * 10**6:
            size += file.write(next(parts).encode(encoding))
    return size / 10**6


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    missed = False
    print("| Log | MB | Seconds | CPU seconds | Peak memory, MB |\n|---|---|---|---|---|")
    for name, (parts, file, encoding, expected) in _LOGS.items():
        with tempfile.TemporaryDirectory() as folder:
            size = _write(path := Path(folder, file), parts(), encoding)
            started = time.monotonic()
            output = subprocess.check_output([sys.executable, "-c", _READER, path], text=True)
            seconds = time.monotonic() - started
        cases, cpu, memory = map(float, output.split())
        if cases != expected:
            sys.exit(f"{name}: {cases:g} cases were read, but {expected} were expected")
        missed |= seconds > _MAX_SECONDS or memory > _MAX_MEMORY_MB
        print(f"| {name} | {size:.0f} | {seconds:.1f} | {cpu:.1f} | {memory:.0f} |", flush=True)
    sys.exit(int(missed))


if __name__ == "__main__":
    main()
