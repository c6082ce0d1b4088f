"""The supervisor's memory use must not grow with the run, and its limits must not change any result."""

from contextlib import closing
from statistics import median

import pytest

from stressgpu.model import events
from stressgpu.model.totals import Series
from stressgpu.run.journal import Journal
from tests.support.event_builders import evidence_of, journal, report_of, worked


def test_a_series_stays_short_in_order_and_evenly_spread():
    series = Series()
    for number in range(50_000):
        series.add(number)
    assert 128 <= len(series.values) <= 256 and series.values == sorted(series.values)
    assert median(series.values) == pytest.approx(25_000, rel=0.02)


def test_a_series_samples_periodic_values_without_bias():
    series = Series()
    for number in range(50_000):
        series.add(number % 16)
    assert median(series.values) == pytest.approx(7.5, abs=1.5)


def test_a_gpu_that_slows_down_is_detected_in_a_long_run():
    spans = [
        worked("GPU-0", "conv", time=1 + at, steady=True, flops=100 if at < 3000 else 80)
        for at in range(5000)
    ]
    assert "became 20% slower" in report_of(*spans).warnings[0].message


def test_skips_beyond_the_limit_are_counted_and_the_skip_reason_is_kept():
    skips = [
        events.Skipped(gpu="GPU-0", workload="conv", case=f"case {at}", reason="no") for at in range(500)
    ]
    skip_reason = events.Skipped(gpu="GPU-0", workload="conv", reason="too old", applies=False)
    conv = report_of(*skips, skip_reason, idle=[("GPU-0", "conv")]).gpus[0].workloads[0]
    assert (len(conv.skipped), conv.skipped[-1].case, conv.reason) == (102, "400 more", "too old")


def test_many_warnings_on_one_gpu_do_not_hide_a_warning_on_another():
    warnings = [
        events.WarningIssued(gpu="GPU-0", message=f"Grew by {at}.", next_step="") for at in range(500)
    ]
    report = report_of(
        *warnings, events.WarningIssued(gpu="GPU-1", message="Once.", next_step=""), strict=True
    )
    assert len(report.warnings) == 52
    assert [gpu.verdict for gpu in report.gpus] == ["inconclusive"] * 2


def test_the_heaviest_case_is_kept_when_there_are_too_many_cases():
    light = [worked("GPU-0", "conv", case=f"case {at}", steady=True, flops=1) for at in range(3000)]
    heavy = worked("GPU-0", "conv", case="heavy", steady=True, flops=9)
    counter = evidence_of(journal(heavy, *light)).workload_counters["GPU-0", "conv"]
    assert len(counter.steady) <= 1024 and counter.heaviest[0] == "heavy"


def test_the_journals_duplicate_filter_forgets_old_events_but_not_recurring_ones(tmp_path):
    seen, recurring = [], events.WarningIssued(gpu=None, message="Again.", next_step="")
    skips = [events.Skipped(gpu=None, workload="shapes", case=str(at), reason="no") for at in range(3000)]
    with closing(Journal(tmp_path, seen.append)) as writer:
        for skip in (*skips, skips[0]):
            writer.record(skip)
            writer.record(recurring)
    assert len(seen) == 3002
