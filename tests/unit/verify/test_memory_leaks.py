"""A leak grows with our steps. A neighbour's memory grows with the clock."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from stressgpu.model.events import FaultSeen, WarningIssued
from stressgpu.model.machine import MIB
from stressgpu.verify.memory_leaks import LeakWatch


def watched(used_mib, least_steps=0):
    """Drives a watch as a worker does, with steps of one second. `used_mib` takes the step and the time."""
    watch, now = LeakWatch(), 0.0
    while watch.wants_more or len(watch.readings) < least_steps:
        assert len(watch.readings) < 100, "the watch never has enough"
        now += watch.pause_seconds + 1
        watch.add(int((500 + used_mib(len(watch.readings), now)) * MIB), 1.0)
    return list(watch.events("GPU-0", "handles", "steps")), watch, now


def outcome(used_mib, least_steps=0):
    return [type(event) for event in watched(used_mib, least_steps)[0]]


@pytest.mark.parametrize("least_steps", [0, 30])
@pytest.mark.parametrize("mib", [12, 64, 900])
def test_growth_with_every_step_is_a_fault(mib, least_steps):
    (event,), watch, _ = watched(lambda step, _: mib * step, least_steps)
    fault = event.fault
    assert (fault.kind, fault.topic, fault.gpu, fault.workload) == ("telemetry", "leak", "GPU-0", "handles")
    assert f"{mib * (len(watch.readings) - 1)} MiB" in fault.detail


def test_a_slow_leak_that_shows_in_whole_pages_is_caught_in_a_long_run():
    assert outcome(lambda step, _: 2 * (step // 3), 80) == [FaultSeen]


def test_a_leak_from_every_other_step_is_a_fault():
    # Only every other relaunched process is killed.
    assert outcome(lambda step, _: 600 * (step // 2)) == [FaultSeen]


def test_flat_use_says_nothing_after_a_few_steps_and_no_pause():
    events, watch, seconds = watched(lambda *_: 0)
    assert (events, len(watch.readings), seconds) == ([], 4, 4)


@given(st.lists(st.integers(0, 20), min_size=12, max_size=12))
def test_the_drivers_own_pools_say_nothing(noise):
    assert outcome(lambda step, _: noise[step], len(noise)) == []


def test_memory_that_comes_back_or_shrinks_says_nothing():
    assert outcome(lambda step, _: 4000 * (step == 2), 10) == []
    assert outcome(lambda step, _: -40 * step, 10) == []


@pytest.mark.parametrize("at", range(1, 12))
def test_a_neighbour_that_takes_memory_once_is_a_warning(at):
    assert outcome(lambda step, _: 4000 * (step >= at), 12) == [WarningIssued]


@pytest.mark.parametrize("least_steps", [0, 30])
@pytest.mark.parametrize("mib", [12, 64, 900])
def test_a_neighbour_that_grows_with_time_is_a_warning(mib, least_steps):
    assert outcome(lambda _, now: mib * now, least_steps) == [WarningIssued]


@pytest.mark.parametrize("until", range(2, 14))
def test_a_neighbour_that_grows_and_then_stops_is_a_warning(until):
    # As when another program loads a model. Once it stops, our own steps take nothing.
    assert outcome(lambda _, now: 200 * min(now, until)) == [WarningIssued]


def test_an_interrupted_leak_check_reports_no_fault():
    watch = LeakWatch()
    assert list(watch.events("GPU-0", "handles", "steps")) == []
    for step in range(7):
        watch.add(step * 100 * MIB, 1.0)
    assert [type(event) for event in watch.events("GPU-0", "handles", "steps")] == [WarningIssued]


@given(st.lists(st.integers(0, 5000), min_size=13, max_size=13))
def test_a_dozen_steps_are_enough_whatever_the_readings(readings):
    assert len(watched(lambda step, _: readings[step])[1].readings) <= 12
