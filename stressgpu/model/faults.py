"""What is known about one fault."""

from typing import Literal

from msgspec import Struct

from stressgpu.model.cases import Case, ConvCase, CudnnCase
from stressgpu.model.trials import Conditions

OUT_OF_MEMORY = "cudaErrorMemoryAllocation"
WILL_NOT_LOAD = "dlopen"  # the call of a fault that is a library's failure to load

FaultKind = Literal["status", "mismatch", "crash", "hang", "telemetry"]
Check = Literal[
    "anchor", "repeat", "reference", "range", "input", "guard", "keep-rate", "seed",
    "pattern", "retention", "cores", "transfer", "cpu", "ram",
]  # fmt: skip


class Mismatch(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The first wrong value found. Bit patterns are hexadecimal."""

    check: Check
    wrong: int = 1  # how many values were wrong in all
    tensor: str | None = None
    index: int | None = None  # in memory order; outside the tensor for a guard band
    coordinates: tuple[int, ...] | None = None
    offset: int | None = None  # in bytes
    expected: str | None = None
    actual: str | None = None
    xor: str | None = None
    second_read: str | None = None
    tolerance: float | None = None
    unwritten: bool = False  # it still held the poison
    bit_histogram: dict[int, int] | None = None  # bit position to count, over the values recorded
    sm: int | None = None
    core: int | None = None
    recurs_in_another_buffer: bool | None = None
    buffer_fails_pattern_test: bool | None = None


class Fault(Struct, frozen=True, kw_only=True):
    kind: FaultKind
    detail: str
    gpu: str | None = None
    workload: str | None = None
    count: int = 1
    call: str | None = None
    status: str | None = None
    status_number: int | None = None
    last_error: str | None = None
    cuda_error: str | None = None
    free_bytes: int | None = None
    signal: str | None = None  # what killed a crashed worker
    topic: str | None = None  # which reading a telemetry fault is about
    mismatch: Mismatch | None = None
    case: Case | None = None
    input_seed: int | None = None  # which of the case's sets of inputs was in use
    provoked: bool = False  # caused on purpose, so no evidence against the machine
    conditions: Conditions = Conditions()

    @property
    def identity(self) -> str:
        """Faults with the same identity are repeats of one another."""
        wrong = self.mismatch
        place = (wrong.check, wrong.sm, wrong.core) if wrong else ()
        parts = (self.kind, self.gpu, self.workload, self.call, self.status, self.signal, self.topic, *place)
        return "/".join(str(part) for part in (*parts, self.provoked or None) if part is not None)

    @property
    def in_cudnn(self) -> bool:
        return isinstance(self.case, CudnnCase) or (self.call or "").startswith("cudnn")

    @property
    def complaint(self) -> tuple[object, ...]:
        """What went wrong, in what kind of work."""
        work = "cudnn" if self.in_cudnn else self.case.op if self.case else None
        return self.kind, self.status, self.signal, self.topic, work

    @property
    def rhythm(self) -> tuple[bool, bool]:
        return self.conditions.processes > 1, self.conditions.period is not None

    @property
    def symptom(self) -> tuple[object, ...]:
        """What faults with one cause would share, whichever GPU and workload met them."""
        return self.complaint, self.rhythm, self.conditions.setup

    @property
    def recurs(self) -> bool | None:
        """Whether the wrong result came again at once, in another buffer."""
        return self.mismatch.recurs_in_another_buffer if self.mismatch else None

    @property
    def algorithm(self) -> tuple[object, ...]:
        case = self.case
        if isinstance(case, ConvCase):
            return case.op, case.api, case.engine.index if case.engine else None
        return (case.op,) if case else ()

    @property
    def sighting(self) -> tuple[object, ...]:
        """Finer than the identity, so that one fault's repeats cannot hide a fault with another cause."""
        in_bad_buffer = bool(self.mismatch and self.mismatch.buffer_fails_pattern_test)
        beneath = self.cuda_error, (self.free_bytes or 0).bit_length()
        work = self.algorithm, self.conditions.period
        return self.identity, self.symptom, work, self.recurs, in_bad_buffer, beneath
