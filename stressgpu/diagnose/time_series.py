"""Readings over time, in memory that does not grow with the run."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

MOST_BUCKETS = 600
_LONGEST_WORK_SECONDS = 30  # of one report's span, beyond which it is only set-up or a suspend
_MOST_OPEN_SECONDS = 300


@dataclass(slots=True)
class Bucket:
    """Consecutive readings. Their least and greatest survive any merging."""

    first: float
    last: float
    low: float
    high: float
    total: float
    count: int

    @property
    def mean(self) -> float:
        return self.total / self.count

    def __or__(self, other: "Bucket") -> "Bucket":
        return Bucket(
            min(self.first, other.first),
            max(self.last, other.last),
            min(self.low, other.low),
            max(self.high, other.high),
            self.total + other.total,
            self.count + other.count,
        )


class Series:
    """Times are seconds since the run began. Buckets double in width whenever the run outgrows them."""

    def __init__(self, gap_seconds: float) -> None:
        """Nothing is drawn across a longer silence than `gap_seconds`."""
        self._gap_seconds, self._width = gap_seconds, 0.25
        self._buckets: dict[int, Bucket] = {}

    def extend(self, times: Sequence[float], values: Sequence[float]) -> None:
        """`times` are in order."""
        while times and times[-1] >= self._width * MOST_BUCKETS:
            self._width *= 2
            narrow, self._buckets = self._buckets, {}
            for index, bucket in narrow.items():
                self._put(index // 2, bucket)
        start = 0
        while start < len(times):
            index = int(times[start] // self._width)
            end = bisect_left(times, (index + 1) * self._width, start + 1)
            some = values[start:end]
            self._put(index, Bucket(times[start], times[end - 1], min(some), max(some), sum(some), len(some)))
            start = end

    def _put(self, index: int, bucket: Bucket) -> None:
        self._buckets[index] = self._buckets[index] | bucket if index in self._buckets else bucket

    def copy(self) -> "Series":
        other = Series(self._gap_seconds)
        other._width, other._buckets = self._width, dict(self._buckets)
        return other

    def stretches(self) -> Iterator[list[Bucket]]:
        """Each has a gap before the next. One narrower than a bucket is too fine to be told."""
        stretch: list[Bucket] = []
        for _, bucket in sorted(self._buckets.items()):
            if stretch and bucket.first - stretch[-1].last > max(self._gap_seconds, self._width):
                yield stretch
                stretch = []
            stretch.append(bucket)
        if stretch:
            yield stretch


class Rate:
    """Work done in each second, by however many processes share the GPU."""

    def __init__(self) -> None:
        self._settled = Series(gap_seconds=1.0)
        self._open: dict[int, list[float]] = {}  # by second: the work, and its time

    def add(self, end: float, seconds: float, work: int, processes: int) -> None:
        rate, start = work / seconds, end - seconds
        if seconds > _LONGEST_WORK_SECONDS or start < 0:
            start = max(0.0, end - _LONGEST_WORK_SECONDS)
        second = int(start)
        while start < end:
            slot = self._open.get(second) or self._begin(second)
            second += 1
            share = (second if second < end else end) - start
            slot[0] += rate * share
            slot[1] += share / processes
            start = second

    def _begin(self, second: int) -> list[float]:
        if len(self._open) >= _MOST_OPEN_SECONDS:
            old = sorted(self._open)[:-_LONGEST_WORK_SECONDS]
            self._extend(self._settled, old)
            for each in old:
                del self._open[each]
        slot = self._open[second] = [0.0, 0.0]
        return slot

    def during(self, second: int) -> float | None:
        return self._rates([second])[0] if second in self._open else None

    def series(self) -> Series:
        series = self._settled.copy()
        self._extend(series, sorted(self._open))
        return series

    def _extend(self, series: Series, seconds: Sequence[int]) -> None:
        series.extend([second + 0.5 for second in seconds], self._rates(seconds))

    def _rates(self, seconds: Sequence[int]) -> list[float]:
        # Reports that were held up and journalled together overlap, which must not look like a peak.
        return [work / busy if busy > 1 else work for work, busy in map(self._open.__getitem__, seconds)]
