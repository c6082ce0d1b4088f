"""The timeline and its series, which the plots and the live view show."""

import pickle

import pytest
from hypothesis import given
from hypothesis import strategies as st

from stressgpu.diagnose.activity_over_time import MAX_MARKS, MAX_SPANS, CurrentState
from stressgpu.diagnose.time_series import MAX_BUCKETS, Series
from stressgpu.model import events
from stressgpu.model.faults import Fault
from stressgpu.model.trials import Background, Conditions
from tests.support.event_builders import START, evidence_of, journal, worked
from tests.support.fault_builders import CONV

GPU = "GPU-0"


def timeline_of(*lines):
    return evidence_of(journal(*lines, planned=(), end=None)).timeline


def stretches(timeline, quantity):
    return list(timeline.track(GPU).series(quantity).stretches())


def extents(timeline, quantity):
    return [(segment[0].first, segment[-1].last) for segment in stretches(timeline, quantity)]


def sample(time, **readings):
    return events.TelemetrySample(gpu=GPU, time=time, **readings)


def trial_started(time, workload, processes=1, **others):
    conditions = Conditions(processes=processes, **others)
    return events.TrialStarted(gpu=GPU, time=time, workload=workload, seconds=1, conditions=conditions)


def trial_ended(time, workload):
    return events.TrialEnded(gpu=GPU, time=time, workload=workload, seconds=1)


def fault_at(time, **changes):
    return events.FaultSeen(time=time, fault=Fault(kind="crash", detail="It died.", gpu=GPU, **changes))


@given(st.lists(st.lists(st.tuples(st.floats(0, 1e7), st.integers(0, 999)), min_size=1), min_size=1))
def test_merging_keeps_every_count_minimum_and_maximum_in_any_order_of_times(batches):
    series = Series(gap_seconds=3)
    for batch in batches:
        series.extend(*zip(*sorted(batch), strict=True))
    buckets = [bucket for segment in series.stretches() for bucket in segment]
    for bucket in buckets:
        own = [value for batch in batches for time, value in batch if bucket.first <= time <= bucket.last]
        assert (bucket.low, bucket.high, bucket.total, bucket.count) == (
            min(own),
            max(own),
            sum(own),
            len(own),
        )
    assert sum(bucket.count for bucket in buckets) == sum(map(len, batches))


def test_memory_use_is_bounded_and_a_single_outlier_is_kept():
    evidence, sizes = evidence_of(journal(planned=(), end=None)), []
    timeline, odd = evidence.timeline, {1001: 900.0, 7001: 5.0}
    for second in range(1, 12_001):
        time, name = START + second, "ab"[second % 2]
        for event in (
            trial_started(time, name),
            sample(time, watts=odd.get(second, 300.0)),
            worked(GPU, name, time=time + 1, flops=10**12),
            fault_at(time),
            trial_ended(time + 1, name),
        ):
            timeline.add(event)
        if second % 500 == 0:
            sizes.append(len(pickle.dumps(timeline)))
    assert max(sizes[12:]) < 1.2 * max(sizes[:12])
    [buckets], track = stretches(timeline, "watts"), timeline.track(GPU)
    assert (min(each.low for each in buckets), max(each.high for each in buckets)) == (5, 900)
    assert MAX_BUCKETS / 2 <= len(buckets) <= MAX_BUCKETS
    assert len(track.marks()) <= MAX_MARKS
    assert track.marks()[0].time == 1
    spans = track.spans(0)
    assert len(spans) <= MAX_SPANS
    assert (spans[0].workload, spans[0].start, spans[-1].end) == (None, 1, 12_001)


def test_a_missing_reading_is_a_gap_and_never_zero():
    read = [sample(time, watts=None if 4 <= time < 10 else 250.0, sm_mhz=1500) for time in range(1, 13)]
    timeline = timeline_of(*read, sample(60, watts=250.0))
    assert extents(timeline, "watts") == [(1, 3), (10, 12), (60, 60)]
    assert extents(timeline, "sm_mhz") == [(1, 12)]
    assert extents(timeline, "celsius") == extents(timeline, "flops") == []


@pytest.mark.parametrize(
    ("processes", "ends", "expected"),
    [
        (1, [2, 3, 4, 5, 6], 100),
        (1, [2, 4, 4, 5, 6], 100),  # two events were journalled together
        (4, [second + shift / 4 for second in range(2, 7) for shift in range(4)], 400),
        (4, [second + shift / 2 for second in range(2, 7) for shift in range(2)], 200),  # only two started
    ],
)
def test_throughput_is_that_of_the_whole_gpu(processes, ends, expected):
    work = (worked(GPU, "conv", time=end, flops=100) for end in ends)
    timeline = timeline_of(trial_started(1, "conv", processes), *work)
    assert max(each.high for segment in stretches(timeline, "flops") for each in segment) == pytest.approx(
        expected
    )
    assert timeline.now(GPU, START + ends[-1]).flops == pytest.approx(expected)


def test_the_work_of_threads_is_added_to_that_of_the_background():
    started = trial_started(1, "handles", threads=4, background=Background(CONV))
    work = (worked(GPU, "handles", time=end, flops=each) for end in range(2, 7) for each in (600, 1, 1, 1, 1))
    assert timeline_of(started, *work).now(GPU, START + 6).flops == pytest.approx(604)


def test_the_current_values_expire_when_a_gpu_stops_reporting():
    timeline = timeline_of(
        trial_started(1, "conv"), worked(GPU, "conv", time=2, flops=7), sample(2, watts=250.0)
    )
    assert timeline.now(GPU, START + 2) == CurrentState("conv", 7, 250)
    assert timeline.now(GPU, START + 9) == CurrentState("conv", None)


def test_a_trial_that_never_ended_lasts_to_the_end_and_a_long_one_keeps_its_name():
    brief = (
        each(time / 100, "ab"[time % 2])
        for time in range(10_000, 12_000)
        for each in (trial_started, trial_ended)
    )
    spans = (
        timeline_of(trial_started(1, "conv"), trial_ended(99, "conv"), *brief, trial_started(130, "pulse"))
        .track(GPU)
        .spans(140)
    )
    assert [(span.workload, span.start, span.end) for span in (spans[0], spans[-1])] == [
        ("conv", 1, 99),
        ("pulse", 130, 140),
    ]


def test_faults_their_repeats_and_the_gpus_own_alarms_are_marked():
    first = fault_at(2, workload="conv")
    timeline = timeline_of(
        sample(1, ecc_uncorrected=3, clock_events=0x4, xids=()),  # an old count, and the power cap
        first,
        events.FaultRepeated(time=3, identity=first.fault.error_and_place_key, count=9),
        fault_at(4, provoked=True),
        sample(5, ecc_uncorrected=4),
        sample(6, clock_events=0x40),
        sample(7, xids=(79,)),
        sample(8, lost=True),
    )
    assert [(mark.time, mark.kind, mark.what) for mark in timeline.track(GPU).marks()] == [
        (2, "fault", "a crash in conv"),
        (3, "fault", "a crash in conv"),
        (4, "provoked", "a crash"),
        (5, "alarm", "an uncorrectable ECC error"),
        (6, "alarm", "a hardware slowdown"),
        (7, "alarm", "Xid 79"),
        (8, "alarm", "the GPU was lost"),
    ]
    assert timeline.track("GPU-1").marks() == []
