"""What a machine must offer. These are primitives only: every check is built above them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from stressgpu.machine.buffers import Buffer, Pending, Slots
from stressgpu.model.bench import Clock, Laps
from stressgpu.model.cases import AnyConv, Engine, TensorCase, Unit
from stressgpu.model.events import LibrariesMapped, TelemetrySample
from stressgpu.model.installation import GpuState, Installation
from stressgpu.model.machine import Gpu
from stressgpu.model.tensors import Pattern, WordPattern
from stressgpu.reference.bit_patterns import Array
from stressgpu.reference.contraction import Contraction
from stressgpu.reference.rnn import WeightLayout


@dataclass(frozen=True)
class Numerics:
    repeatable: bool = True  # the same inputs give the same bits
    transforms: bool = False  # FFT or Winograd, so even whole numbers are not exact


class ExecutionPlan(Protocol):
    """A case, ready to launch."""

    case: TensorCase  # with its engine resolved
    numerics: Numerics
    scratch: Mapping[str, int]  # bytes of working memory, by name
    weight_layout: WeightLayout | None

    @property
    def calls(self) -> int:
        """How many compute calls have been made."""

    def launch(
        self, shared: Mapping[str, Slots], outputs: Mapping[str, Slots], count: int, seed: int
    ) -> None:
        """Queues `count` launches. Each writes to its own slot of the outputs."""

    def time_by(self, clock: Clock | None) -> None:
        """Has later launches timed, or with None no longer."""

    def laps(self) -> Laps:
        """Those since it was last asked. At first they include the steps that made and first ran it."""

    def close(self) -> None: ...


class Device(Protocol):
    """One stream on one GPU. Work is queued in order; only reads and `wait` block."""

    gpu: Gpu

    def free_bytes(self) -> int: ...

    def used_bytes(self) -> int:
        """By this process where the driver can tell, and otherwise by all."""

    def allocate(self, size: int) -> Buffer: ...

    def allocate_pinned(self, size: int) -> Array:
        """Page-locked bytes of host memory."""

    def allocate_on_peer(self, size: int) -> Buffer:
        """Memory of the second visible GPU, which this one can reach directly."""

    def clear(self, buffer: Buffer, byte: int) -> None: ...

    def write(self, buffer: Buffer, data: Array) -> None: ...

    def read(self, buffer: Buffer, into: Array | None = None) -> Array:
        """The buffer's bytes."""

    def copy(self, target: Buffer, source: Buffer) -> None: ...

    def gather(self, slots: Slots, indices: Array) -> Array:
        """The bit patterns of some of the first slot's elements."""

    def fill(self, slots: Slots, pattern: Pattern) -> None: ...

    def compare(
        self, slots: Slots, expected: Slots | Pattern | None, tolerance: float | None, poison: bool = False
    ) -> Pending:
        """Compares every slot with `expected` (zeros, if None), and every guard band with poison.

        With no tolerance the bits must be equal; with one, the values must be that close, and NaN never is.
        `poison` overwrites what matched, and leaves what did not for a second read.
        """

    def sweep(
        self, buffer: Buffer, expect: WordPattern | None, write: WordPattern | None, descending: bool = False
    ) -> Pending:
        """Reads each word, then overwrites it unless it was wrong. Sizes are multiples of 16 bytes."""

    def contract_integers(self, sum_: Contraction, a: Slots, b: Slots, out: Slots) -> None:
        """Works in plain integer arithmetic, with no library."""

    def exercise_cores(self, unit: Unit, seed: int) -> tuple[Array, Array]:
        """Runs the same block many times over. Returns each block's SM, and its threads' digests."""

    def engines(self, case: AnyConv) -> list[Engine]:
        """Every engine that can run the case."""

    def finds_transform(
        self, plan: ExecutionPlan, shared: Mapping[str, Slots], outputs: Mapping[str, Slots]
    ) -> bool:
        """Whether a plan that was not declared as FFT or Winograd launches such kernels. Runs none of them.

        If so, `prepare` describes that engine truly from now on.
        """

    def prepare(
        self, case: TensorCase, scratch_limit: int, accept: Callable[[Numerics], bool]
    ) -> ExecutionPlan: ...

    def wait(self) -> None: ...

    def pending_error(self) -> str | None:
        """The name of the CUDA error that has spoilt this process, if one has."""

    def another_stream(self) -> "Device":
        """The same GPU, for the calling thread to use."""

    def close(self) -> None: ...


class Host(Protocol):
    def cores(self) -> Sequence[int]: ...

    def spare_bytes(self) -> int: ...

    def compute(self, core: int, work: Callable[[], Array]) -> Array:
        """Runs `work` on one core."""

    def store(self, target: Array, values: Array) -> None:
        """Writes to RAM."""


class Monitor(Protocol):
    def sample(self) -> list[TelemetrySample]: ...


@dataclass(frozen=True)
class Inventory:
    gpus: tuple[Gpu, ...] = ()
    driver: str | None = None
    problems: tuple[str, ...] = ()  # why there are no GPUs, or why some cannot be used
    untested: tuple[str, ...] = ()  # parts that are out of CUDA's sight for a good reason
    init_error: str | None = None  # the name of cuInit's status, if it failed


class Machine(Protocol):
    def inventory(self) -> Inventory: ...

    def libraries(self) -> LibrariesMapped:
        """Loads cuDNN if need be, and says which files this process has mapped."""

    def load_every_part(self) -> None:
        """Has cuDNN load the sub-libraries that real work would. Needs no GPU."""

    def installation(self) -> Installation: ...

    def gpu_states(self) -> tuple[GpuState, ...]: ...

    def start_cuda(self) -> None:
        """As a program does just by asking whether there is a GPU."""

    def first_handle(self, gpu: Gpu) -> None:
        """Creates and destroys a cuDNN handle before the GPU is opened, so that cuDNN makes the context."""

    def hold(self, gpu: Gpu, leave: int) -> None:
        """Keeps all but `leave` bytes of the GPU's memory from other processes, until this one ends."""

    def open(self, gpu: Gpu) -> Device: ...

    def host(self) -> Host: ...

    def monitor(self, gpus: Sequence[Gpu]) -> Monitor: ...
