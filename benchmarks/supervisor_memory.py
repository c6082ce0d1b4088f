"""Shows whether the supervising process grows as a run goes on. Needs no GPU."""

import argparse
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from statistics import median

import psutil

from benchmarks.synthetic_run import ROUND_SECONDS, made_up_run
from stressgpu.diagnose.evidence import Evidence

_MB = 10**6
_PARTS = 8
_FLAT = 0.05  # the most that the second half of a run may add


def _during_a_burn(minutes: float) -> list[int]:
    with tempfile.TemporaryDirectory() as scratch:
        options = ["--simulate", "healthy", "--minutes", str(minutes), "--out", str(Path(scratch, "run"))]
        command, sizes = [sys.executable, "-m", "stressgpu", "burn", *options], []
        with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as burn:
            # Measure only during the work, because writing the reports at the end needs more memory once.
            until = time.monotonic() + 60 * minutes
            while burn.poll() is None and time.monotonic() < until:
                sizes.append(psutil.Process(burn.pid).memory_info().rss)
                time.sleep(0.5)
    if burn.returncode:
        sys.exit(f"The burn exited with {burn.returncode}.")
    return sizes


def _over_made_up_events(hours: float, gpus: int) -> list[int]:
    evidence, sizes, due = Evidence(), [], 0.0
    for event in made_up_run(max(_PARTS, round(3600 * hours / ROUND_SECONDS)), gpus):
        evidence.add(event)
        if event.time >= due:
            sizes.append(psutil.Process().memory_info().rss)
            due = event.time + ROUND_SECONDS / 2
    return sizes


def _is_flat(title: str, sizes: Sequence[int]) -> bool:
    length = len(sizes) / _PARTS
    parts = [median(sizes[int(at * length) : int((at + 1) * length) + 1]) / _MB for at in range(_PARTS)]
    growth = parts[-1] / parts[_PARTS // 2 - 1] - 1
    print(f"{title}, resident MB in each eighth: {' '.join(f'{part:.1f}' for part in parts)}")
    outcome = "met   " if growth < _FLAT else "MISSED"
    print(f"{outcome} its second half added {growth:.1%}; flat is under {_FLAT:.0%}")
    return growth < _FLAT


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=30, help="of a real burn on two simulated GPUs")
    parser.add_argument("--hours", type=float, default=24, help="of made-up events for the running summary")
    options, flat = parser.parse_args(), []
    if options.minutes:
        flat.append(_is_flat(f"SIMULATED burn of {options.minutes:g} min", _during_a_burn(options.minutes)))
    if options.hours:
        title = f"SIMULATED events of 8 GPUs for {options.hours:g} h"
        flat.append(_is_flat(title, _over_made_up_events(options.hours, 8)))
    sys.exit(not all(flat))


if __name__ == "__main__":
    main()
