"""Where a fault can act on the simulated machine, and what it can see there."""

import random
from dataclasses import dataclass
from typing import ClassVar

from stressgpu.machine.simulator.shared_state import SharedGpuState
from stressgpu.machine.simulator.statuses import execution_failed
from stressgpu.model.cases import TensorCase, Unit
from stressgpu.model.events import LibrariesMapped, TelemetrySample
from stressgpu.model.installation import Installation
from stressgpu.model.machine import MIB, CudnnCopy, Gpu
from stressgpu.model.trials import Setup
from stressgpu.reference.bit_patterns import Array

MULTIPROCESSORS = 8
CPU_CORES = 4
MEMORY_BYTES = 16 * MIB
OUR_CUDNN = CudnnCopy("/SIMULATED/venv/libcudnn.so.9")
OTHER_CUDNN = CudnnCopy("/SIMULATED/system/libcudnn.so.9")
CUDNN_VERSIONS = {OUR_CUDNN: "9.19.0", OTHER_CUDNN: "9.10.2"}


@dataclass(frozen=True)
class Launch:
    """What a mechanism can see of a call."""

    call: str
    case: TensorCase
    tensor_cores: bool
    repeated: bool  # the same plan has run several times already
    queued: int  # how many calls went just before it, with no gap
    after_rest: bool  # it starts a burst, and the card has stood idle since the last one
    output: Array  # bit patterns, to be altered in place


class Healthy:
    """Also the base of every fault. Each hook calls its parent's, so that faults can be combined.

    `draw` gives the same values in each process; `luck` differs.
    """

    everywhere: ClassVar[bool] = False  # or only on the GPU that was struck

    def __init__(self, draw: random.Random, card: SharedGpuState, setup: Setup, struck: bool) -> None:
        self.card, self.setup, self.struck = card, setup, struck
        self._luck_seed = draw.getrandbits(64)
        self.luck = random.Random(self._luck_seed)
        self.onset = draw.uniform(0.05, 0.4)  # in seconds of work done by the card
        self.place, self.bit, self.rate = draw.random(), draw.randrange(8), draw.uniform(0.02, 0.06)
        self.form = draw.randrange(36)  # which of its forms a fault takes

    @property
    def begun(self) -> bool:
        return self.card.busy_seconds >= self.onset

    def strikes(self, chance: float) -> bool:
        if self.begun and self.luck.random() < chance:
            self.card.strike()
            return True
        return False

    def flip(self, data: Array, place: float | None = None) -> None:
        flat = data.reshape(-1).view("uint8")
        flat[int((self.luck.random() if place is None else place) * len(flat))] ^= 1 << self.bit

    def variables(self) -> dict[str, str]:
        """Those of the user's shell."""
        return {}

    def is_set(self, name: str) -> bool:
        """In this process."""
        return dict(self.setup.variables).get(name, self.variables().get(name)) is not None

    def held_bytes(self) -> int:
        """Of the card's memory, by another program."""
        return 0

    def described(self, gpu: Gpu) -> Gpu:
        return gpu

    def inspected(self, installation: Installation) -> Installation:
        return installation

    def mapped(self, libraries: LibrariesMapped) -> LibrariesMapped:
        return libraries

    def loaded(self) -> None:
        """cuDNN loads its sub-libraries."""

    def opened(self) -> None:
        """A process starts to use the card, or the host."""
        self.luck = random.Random(self._luck_seed + self.card.open())

    def prepared(self, case: TensorCase, free_bytes: int) -> None:
        """cuDNN sets up a handle and a plan."""

    def touched(self, call: str) -> None:
        """Any use of the card."""

    def stored(self, memory: Array) -> None:
        """After any write to the card's memory."""

    def launched(self, launch: Launch) -> None:
        if launch.case.library == "cudnn" and self.is_set("CUDA_FORCE_PTX_JIT"):
            raise execution_failed(launch.call)

    def exercised(self, unit: Unit, multiprocessors: Array, digests: Array) -> None: ...

    def transferred(self, data: Array) -> None: ...

    def sampled(self, sample: TelemetrySample) -> TelemetrySample:
        return sample

    def computed_on_cpu(self, core: int, result: Array) -> None: ...
