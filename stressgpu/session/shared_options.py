"""The options that commands share, checked before anything is written."""

import random
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from stressgpu.machine.cudnn_copies import installed_copies, named_copy
from stressgpu.machine.simulator.fault_hooks import CUDNN_VERSIONS, OUR_CUDNN
from stressgpu.machine.simulator.machine import SimulatedMachine
from stressgpu.machine.simulator.scenarios import SCENARIOS
from stressgpu.machine.simulator.shared_state import create_board
from stressgpu.model.errors import UsageError
from stressgpu.model.machine import CudnnCopy, MachineSpec, RealSpec, SimulatedSpec
from stressgpu.run.gpu_discovery import choose

MOST_MINUTES = 30 * 24 * 60
_SEEDS = 2**53  # a JSON reader that uses doubles keeps these exact


def names_in(option: str, text: str) -> list[str]:
    names = list(dict.fromkeys(text.replace(",", " ").split()))
    if not names:
        raise UsageError(f"{option} needs at least one name")
    return names


def require_range(option: str, value: float, least: float, most: float) -> None:
    if not least <= value <= most:
        raise UsageError(f"{option} must be from {least:g} to {most:.16g}, and is {value:.16g}")


@dataclass(frozen=True)
class SharedOptions:
    out: Path | None = None
    gpus: str | None = None
    seed: int | None = None
    cudnn: Path | None = None
    simulate: str | None = None

    def chosen_seed(self) -> int:
        if self.seed is None:
            return random.SystemRandom().getrandbits(32)
        if not 0 <= self.seed < _SEEDS:
            raise UsageError(f"--seed must be from 0 to {_SEEDS - 1}")
        return self.seed

    @property
    def wanted_gpus(self) -> list[str] | None:
        return None if self.gpus is None else names_in("--gpus", self.gpus)

    def machine(self, seed: int) -> tuple[MachineSpec, list[CudnnCopy]]:
        """Also gives the copies of cuDNN other than the one to test."""
        machine: MachineSpec
        if self.simulate is not None:
            machine, copies = self._simulated(self.simulate, seed), list(CUDNN_VERSIONS)
        else:
            copies = installed_copies()
            machine = RealSpec(next(iter(copies), None) if self.cudnn is None else named_copy(self.cudnn))
        return machine, [copy for copy in copies if copy != machine.cudnn]

    def _simulated(self, text: str, seed: int) -> SimulatedSpec:
        scenarios = names_in("--simulate", text)
        for name in scenarios:
            if name not in SCENARIOS:
                raise UsageError(
                    f"--simulate: no scenario is named {name!r}; there are {', '.join(SCENARIOS)}"
                )
        cudnn = OUR_CUDNN if self.cudnn is None else CudnnCopy(str(self.cudnn))
        if cudnn not in CUDNN_VERSIONS:
            simulated = " or ".join(copy.library for copy in CUDNN_VERSIONS)
            raise UsageError(f"--simulate loads no real cuDNN, so --cudnn can only be {simulated}")
        machine = SimulatedSpec(",".join(scenarios), seed, create_board(), cudnn=cudnn)
        in_use = choose(SimulatedMachine(machine).inventory().gpus, self.wanted_gpus)
        return replace(machine, in_use=tuple(gpu.index for gpu in in_use))
