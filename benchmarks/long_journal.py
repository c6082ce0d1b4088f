"""Times `report` on the journal of a long burn, and measures the files that it writes. Needs no GPU."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
import zipfile
from pathlib import Path

import msgspec

from benchmarks.synthetic_run import ROUND_SECONDS, made_up_run

_MB = 10**6


def _write(folder: Path, rounds: int, gpus: int) -> int:
    encode, lines = msgspec.json.Encoder().encode, 0
    with (folder / "journal.jsonl").open("wb") as file:
        for event in made_up_run(rounds, gpus):
            file.write(encode(event) + b"\n")
            lines += 1
    return lines


def _report(folder: Path, *options: str) -> tuple[float, float, float]:
    """Returns the elapsed seconds, the CPU seconds, and an upper bound on the memory used, in MB."""
    started, command = time.monotonic(), [sys.executable, "-m", "stressgpu", "report", str(folder), *options]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if (code := os.waitstatus_to_exitcode(status)) != 3:
        sys.exit(f"`{' '.join(command)}` exited with {code}, and the journal holds a hardware fault.")
    return time.monotonic() - started, usage.ru_utime + usage.ru_stime, 2 * usage.ru_maxrss * 1024 / _MB


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--hours", type=float, default=24)
    parser.add_argument("--gpus", type=int, default=8)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        run, unpacked = Path(scratch), Path(scratch, "unpacked")
        lines = _write(run, max(1, round(3600 * options.hours / ROUND_SECONDS)), options.gpus)
        size = (run / "journal.jsonl").stat().st_size / _MB
        rate = size / options.hours / options.gpus
        print(f"SIMULATED journal: {lines:,} lines, {size:,.0f} MB, {rate:.1f} MB for each GPU and hour")
        seconds, cpu, peak = _report(run)
        print(f"report: {seconds:.1f} s ({cpu:.1f} s of CPU), at most {peak:.0f} MB")
        with_bundle = _report(run, "--bundle")
        print("report --bundle: {:.1f} s ({:.1f} s of CPU), at most {:.0f} MB".format(*with_bundle))
        page, bundle = ((run / name).stat().st_size / _MB for name in ("report.html", "bundle.zip"))
        print(f"report.html: {page:.2f} MB; bundle.zip: {bundle:.2f} MB")
        with zipfile.ZipFile(run / "bundle.zip") as archive:
            archive.extractall(unpacked)
        _report(unpacked)
        same = (unpacked / "report.json").read_bytes() == (run / "report.json").read_bytes()
    targets = {
        "under 30 s": seconds < 30,
        "under 500 MB": max(peak, with_bundle[2]) < 500,
        "report.html under 5 MB": page < 5,
        "bundle.zip under 20 MB": bundle < 20,
        "the bundle's journal gives the same report.json": same,
    }
    for target, met in targets.items():
        print(f"{'met   ' if met else 'MISSED'} {target}")
    sys.exit(not all(targets.values()))


if __name__ == "__main__":
    main()
