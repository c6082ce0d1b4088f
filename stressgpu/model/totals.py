"""What a run's readings add up to, in a size that does not grow with its length."""

from msgspec import Struct, field

_MOST_KEPT = 256


def _scattered(number: int) -> int:
    """A regular choice could keep in step with the rounds, and see only one moment of each."""
    return number * 2654435761 % 2**32 >> 8


class Series(Struct, omit_defaults=True):
    """Every value, in order. Once there are many, one from each run of `stride` values."""

    values: list[float] = []
    stride: int = 1
    count: int = 0

    def add(self, value: float) -> None:
        block, place = divmod(self.count, self.stride)
        self.count += 1
        if place == _scattered(block) % self.stride:
            self.values.append(value)
        if self.count == _MOST_KEPT * self.stride:
            pairs = zip(self.values[::2], self.values[1::2], strict=True)
            self.values = [pair[_scattered(self.count + at) % 2] for at, pair in enumerate(pairs)]
            self.stride *= 2


class CaseTotals(Struct, omit_defaults=True):
    """The spans in which one case had its GPU to itself."""

    seconds: float = 0.0
    flops: int = 0
    bytes: int = 0
    in_integers: bool = False
    power: Series = field(default_factory=Series)
    rates: Series = field(default_factory=Series)
    running_since: float = 0.0
    running_until: float = 0.0

    @property
    def watts(self) -> list[float]:
        return self.power.values

    @property
    def warm_rates(self) -> list[float]:
        """Operations a second, in order."""
        return self.rates.values

    @property
    def weight(self) -> tuple[bool, int, int]:
        """By floating-point work. Transfers and sweeps count by their bytes."""
        return not self.in_integers, self.flops, self.bytes


class WorkTotals(Struct, kw_only=True):
    """One workload on one GPU, or on the host."""

    gpu: str | None
    workload: str
    seconds: float
    calls: int
    checked_calls: int
    dtypes: list[str]
    operations: list[str]
    steady: dict[str, CaseTotals]
    unlisted_skips: int


class TelemetryTotals(Struct, omit_defaults=True):
    """Counters, peaks and flags are keyed by their names in a reading, and slowdowns by their bits."""

    samples: int = 0
    answered: bool = False
    first: dict[str, int] = {}
    last: dict[str, int] = {}
    growth: dict[str, int] = {}
    peaks: dict[str, float] = {}
    flags: list[str] = []
    xids: dict[int, int] | None = None
    slowed_samples: dict[int, int] = {}
    longest_slowdown: dict[int, float] = {}
