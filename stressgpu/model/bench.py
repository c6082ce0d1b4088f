"""What `bench` is to time, and what it found."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

# `host` and `device` time each step of a launch. `batch` times whole batches, to the end of their work.
Clock = Literal["host", "device", "batch"]
Section = Literal["set-up", "conv", "rnn", "rate"]
# Nanoseconds, by step: a cuDNN call's name, `handle` or `set-up`. A batch has `began` and `ended`.
Laps = dict[str, list[int]]
# Starts the names of the steps that a case takes once, before anything in cuDNN has been cached.
FIRST = "first "
LEAST_PASSES = 3  # that say anything of the noise between runs
LEAST_SAMPLES_FOR_P99 = 100

Microseconds = Annotated[float, Meta(ge=0.001, le=1e12)]
Outcome = Literal[
    "slower", "faster", "within-noise", "too-few-passes", "other-size", "only-now", "only-earlier"
]


class Timing(Struct, frozen=True, kw_only=True):
    """How to time a trial's case."""

    section: Section
    clock: Clock
    seconds: float  # of samples, however long the set-up takes
    launches: int  # in a batch, at most
    names: tuple[tuple[str, str], ...]  # each step to keep, with its name in the report


class Measurement(Struct, frozen=True, kw_only=True):
    gpu: str
    section: Section
    name: str
    clock: Clock
    work: str  # the case, at the size that it ran at
    engine: int | None = None  # the legacy algorithm or graph engine
    samples: int
    median_us: Microseconds  # of the passes' medians
    p99_us: float | None  # None with too few samples
    spread: float | None  # the interquartile range, as a share of the median
    pass_medians_us: tuple[Microseconds, ...]
    tflops: float | None = None
    calls_per_second: float | None = None


class BenchedGpu(Struct, frozen=True, kw_only=True):
    uuid: str
    index: int
    name: str
    power_limit_watts: float | None = None


class EarlierBench(Struct, frozen=True, kw_only=True):
    """What a comparison needs of another run's report."""

    file: str
    verdict: str
    version: str
    cudnn: str | None
    driver: str | None
    system: dict[str, str]
    gpus: Annotated[tuple[BenchedGpu, ...], Meta(min_length=1)]
    timings: tuple[Measurement, ...]


class TimingChange(Struct, frozen=True, kw_only=True):
    """`ratio` is the time now over the time earlier. Within a factor of `noise`, either way, it is chance."""

    gpu: str
    section: Section
    name: str
    outcome: Outcome
    earlier_us: float | None = None
    earlier_engine: int | None = None
    ratio: float | None = None
    noise: float | None = None


class Comparison(Struct, kw_only=True):
    file: str
    differences: list[str]  # in versions and GPUs
    contrasts: list[TimingChange]
