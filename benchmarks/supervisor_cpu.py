"""Measures the supervising process's CPU use during a burn on eight SIMULATED GPUs. Needs no GPU."""

import argparse
import os
import tempfile
import time
from pathlib import Path

from msgspec.structs import replace
from rich.console import Console

from stressgpu.commands.burn import BurnOptions, burn
from stressgpu.model.machine import CudnnCopy, MachineSpec, SimulatedSpec
from stressgpu.session.shared_options import SharedOptions

_GPUS = 8


class _ManyGpus(SharedOptions):
    def machine(self, seed: int) -> tuple[MachineSpec, list[CudnnCopy]]:
        machine, others = super().machine(seed)
        assert isinstance(machine, SimulatedSpec)
        return replace(machine, gpus=_GPUS, in_use=tuple(range(_GPUS))), others


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=3)
    minutes = parser.parse_args().minutes
    with tempfile.TemporaryDirectory() as scratch, Path(os.devnull).open("w") as nowhere:
        terminal = Console(file=nowhere, force_terminal=True, width=80)  # so that the live view is drawn
        started, used = time.monotonic(), time.process_time()
        report, _ = burn(_ManyGpus(Path(scratch, "run"), simulate="healthy"), BurnOptions(minutes), terminal)
        wall, used = time.monotonic() - started, time.process_time() - used
    print(f"SIMULATED burn on {len(report.gpus)} GPUs: {report.verdict} after {wall:.0f} s")
    print(f"The supervisor used {used:.1f} s of CPU: {used / wall:.1%} of a core (target under 10%)")


if __name__ == "__main__":
    main()
