"""Stores readings over time, in memory that does not grow with the length of the run."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

MAX_BUCKETS = 600
_MAX_WORK_SECONDS = 30  # in one `WorkDone` event. Any more time is setup or a suspend
_MAX_OPEN_SECONDS = 300  # recent seconds to which late events can still add work


@dataclass(slots=True)
class Bucket:
    """A summary of consecutive readings. Merging two buckets keeps the minimum and the maximum."""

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
    """Readings in time buckets, which double in width whenever there would be too many.

    Times are seconds since the run started.
    """

    def __init__(self, gap_seconds: float) -> None:
        """Readings that are more than `gap_seconds` apart are not joined in a plot."""
        self._gap_seconds, self._width = gap_seconds, 0.25
        self._buckets: dict[int, Bucket] = {}

    def extend(self, times: Sequence[float], values: Sequence[float]) -> None:
        """Adds readings. `times` must be sorted."""
        while times and times[-1] >= self._width * MAX_BUCKETS:
            self._width *= 2
            old_buckets, self._buckets = self._buckets, {}
            for index, bucket in old_buckets.items():
                self._merge_into(index // 2, bucket)
        start = 0
        while start < len(times):
            index = int(times[start] // self._width)
            end = bisect_left(times, (index + 1) * self._width, start + 1)
            in_bucket = values[start:end]
            self._merge_into(
                index,
                Bucket(
                    times[start],
                    times[end - 1],
                    min(in_bucket),
                    max(in_bucket),
                    sum(in_bucket),
                    len(in_bucket),
                ),
            )
            start = end

    def _merge_into(self, index: int, bucket: Bucket) -> None:
        self._buckets[index] = self._buckets[index] | bucket if index in self._buckets else bucket

    def copy(self) -> "Series":
        other = Series(self._gap_seconds)
        other._width, other._buckets = self._width, dict(self._buckets)
        return other

    def stretches(self) -> Iterator[list[Bucket]]:
        """Yields the buckets in groups, split at each gap. A gap shorter than a bucket is ignored."""
        segment: list[Bucket] = []
        for _, bucket in sorted(self._buckets.items()):
            if segment and bucket.first - segment[-1].last > max(self._gap_seconds, self._width):
                yield segment
                segment = []
            segment.append(bucket)
        if segment:
            yield segment


class Rate:
    """The work done in each second, summed over all processes and threads that share the GPU."""

    def __init__(self) -> None:
        self._closed = Series(gap_seconds=1.0)
        self._open: dict[int, list[float]] = {}  # by second: [work done, fraction of the second busy]

    def add(self, end: float, seconds: float, work: int, loops: int) -> None:
        """Spreads `work` evenly over the `seconds` before `end`. It is from one of `loops` parallel loops."""
        rate, start = work / seconds, end - seconds
        if seconds > _MAX_WORK_SECONDS or start < 0:
            start = max(0.0, end - _MAX_WORK_SECONDS)
        second = int(start)
        while start < end:
            totals = self._open.get(second) or self._open_second(second)
            second += 1
            overlap = (second if second < end else end) - start
            totals[0] += rate * overlap
            totals[1] += overlap / loops
            start = second

    def _open_second(self, second: int) -> list[float]:
        if len(self._open) >= _MAX_OPEN_SECONDS:
            old = sorted(self._open)[:-_MAX_WORK_SECONDS]
            self._extend(self._closed, old)
            for each in old:
                del self._open[each]
        totals = self._open[second] = [0.0, 0.0]
        return totals

    def during(self, second: int) -> float | None:
        """Returns the rate in one recent second, or None if no work was reported for that second."""
        return self._rates([second])[0] if second in self._open else None

    def series(self) -> Series:
        series = self._closed.copy()
        self._extend(series, sorted(self._open))
        return series

    def _extend(self, series: Series, seconds: Sequence[int]) -> None:
        series.extend([second + 0.5 for second in seconds], self._rates(seconds))

    def _rates(self, seconds: Sequence[int]) -> list[float]:
        # Delayed events that were journalled together overlap in time. That must not look like a peak.
        return [work / busy if busy > 1 else work for work, busy in map(self._open.__getitem__, seconds)]
