"""`bench --compare`: which changes are flagged, what the report says, and which files are refused."""

import gzip
import json
import random
from collections import Counter

import pytest
from msgspec.structs import replace

from stressgpu.diagnose.bench_comparison import compared
from stressgpu.model.bench import Measurement
from stressgpu.model.errors import UsageError
from stressgpu.readers import bench_reports
from stressgpu.readers.bench_reports import read_bench
from stressgpu.report.files import render
from tests.support.sample_reports import STORED, lines_of, printed_sections, viewed

REPORT, TIMELINE = viewed(lines_of(STORED / "bench"))
EARLIER = read_bench(STORED / "bench", simulated=True)
TEXT = (STORED / "bench" / "report.json").read_text()
(GPU,) = REPORT.gpus


def measured(*passes, name="layer", **changes):
    usual = Measurement(
        gpu=GPU.uuid, section="conv", name=name, clock="device", work="large", samples=1000, p99_us=None,
        spread=0.0, median_us=sorted(passes)[len(passes) // 2], pass_medians_us=passes,
    )  # fmt: skip
    return replace(usual, **changes)


def with_comparison(now, then, gpus=(GPU,), **earlier):
    report = replace(REPORT, timings=now, gpus=list(gpus))
    return replace(report, comparison=compared(report, replace(EARLIER, timings=tuple(then), **earlier)))


def outcomes(now, then):
    return [each.outcome for each in with_comparison(now, then).comparison.contrasts]


def text_of(report):
    return " ".join(" ".join(printed_sections(report, "comparison", "timings")).split())


@pytest.mark.parametrize(
    "now, clock, outcome",
    [
        ((110, 110, 110), "device", "slower"),
        ((90, 90, 90), "device", "faster"),
        ((104, 104, 104), "device", "within-noise"),  # even though each run's passes agree exactly
        ((120, 120, 120), "host", "within-noise"),
        ((130, 130, 130), "host", "slower"),
        ((105, 120, 135), "device", "within-noise"),  # the passes differ, although the samples in each agree
        ((900, 900), "device", "too-few-passes"),
    ],
)
def test_only_a_difference_beyond_the_noise_is_flagged(now, clock, outcome):
    assert outcomes([measured(*now, clock=clock)], [measured(100, 100, 100, clock=clock)]) == [outcome]


def test_a_difference_within_the_resolution_of_cuda_events_is_noise():
    assert outcomes([measured(4.5, 4.5, 4.5)], [measured(4, 4, 4)]) == ["within-noise"]


@pytest.mark.parametrize(
    "clock, of_runs, of_passes", [("device", 0.01, 0.02), ("host", 0.04, 0.1), ("host", 0.04, 0.3)]
)
@pytest.mark.parametrize("passes", [3, 5])
def test_reruns_flag_nothing_and_a_real_change_is_found(clock, of_runs, of_passes, passes):
    generator = random.Random(1)

    def a_run(time):
        levels = (time * generator.lognormvariate(0, of_runs) for _ in range(180))
        medians = (
            [level * generator.lognormvariate(0, of_passes) for _ in range(passes)] for level in levels
        )
        return [measured(*each, name=str(number), clock=clock) for number, each in enumerate(medians)]

    assert set(outcomes(a_run(100), a_run(100))) == {"within-noise"}
    assert Counter(outcomes(a_run(100 * (1 + of_passes) ** 14), a_run(100)))["slower"] > 170


def test_timings_in_only_one_run_or_at_different_sizes_are_listed():
    now = [measured(1, 1, 1, name="new"), measured(1, 1, 1, name="shrunk", work="small")]
    text = text_of(with_comparison(now, [measured(9, 9, 9, name="old"), measured(9, 9, 9, name="shrunk")]))
    assert "Only in this run: new." in text and "Only in the earlier run: old." in text
    assert "different sizes: shrunk." in text and "no timing could be compared" in text


def test_differences_between_the_machines_are_listed():
    other = replace(EARLIER.gpus[0], uuid="GPU-9", index=9, name="Another", power_limit_watts=250.0)
    then = [measured(1, 1, 1, gpu="GPU-9")]
    report = with_comparison([measured(1, 1, 1)], then, driver="550", cudnn=None, verdict="software")
    assert report.comparison.differences == [
        "cuDNN was unknown, and is now 9.10.2.",
        "The driver was 550, and is now SIMULATED.",
        "The earlier run did not pass: its verdict was software.",
    ]
    comparison = compared(report, replace(EARLIER, gpus=(other,), timings=tuple(then)))
    assert comparison.differences == [
        "GPU 0 (SIMULATED GPU) is compared with the earlier run's GPU 9 (Another).",
        "GPU 0's power limit was 250 W, and is now 300 W.",
    ]
    assert comparison.contrasts[0].outcome == "within-noise"


def test_a_gpu_is_compared_with_itself_and_a_new_gpu_with_the_one_it_replaced():
    gpus = [replace(GPU, uuid=uuid) for uuid in ("new", "kept")]
    earlier = replace(
        EARLIER,
        gpus=tuple(replace(EARLIER.gpus[0], uuid=uuid) for uuid in ("kept", "gone")),
        timings=(measured(1, gpu="kept"), measured(2, gpu="gone")),
    )
    report = replace(REPORT, gpus=gpus, timings=[measured(5, gpu=gpu.uuid) for gpu in gpus])
    assert [(each.gpu, each.earlier_us) for each in compared(report, earlier).contrasts] == [
        ("new", 2),
        ("kept", 1),
    ]


@pytest.mark.parametrize("compares", [True, False])
def test_the_table_fits_80_columns_and_escapes_untrusted_text(compares):
    name = "<script>\x1b[2J```" * 9
    now = [
        measured(9e8, 9e8, 9e8, name=name, p99_us=999.9, spread=99.0, calls_per_second=9e6),
        *REPORT.timings,
    ]
    report = with_comparison(now, [measured(0.1, 0.1, 0.1, name=name)], file=name, driver=name)
    report = report if compares else replace(report, comparison=None)
    lines = printed_sections(report, "comparison", "timings")
    assert max(map(len, lines)) <= 80 and all(line.isprintable() for line in lines)
    assert any("900 s" in line and "1.00 ms" in line and ("SLOWER" in line) == compares for line in lines)
    assert '"few": too few samples for a 99th percentile' in text_of(report)
    assert b"<script>" not in render(report, TIMELINE)["report.html"]


@pytest.mark.parametrize(
    "saved",
    [TEXT.encode("utf-8-sig"), TEXT.replace("\n", "\r\n").encode("utf-16"), gzip.compress(TEXT.encode())],
    ids=["bom", "powershell", "gzip"],
)
def test_a_report_reads_the_same_however_it_was_saved(tmp_path, saved):
    (file := tmp_path / "saved").write_bytes(saved)
    assert replace(read_bench(file, simulated=True), file=EARLIER.file) == EARLIER


def changed(**fields):
    return json.dumps(json.loads(TEXT) | fields)


REFUSALS = {
    "is empty": "",
    "is not a bench report (": TEXT[:500],
    "not a bench report (Expected `object`": "[]",
    "not a bench report (JSON is malformed: trailing": (STORED / "bench" / "journal.jsonl").read_text(),
    "is not a bench report;": "{}",
    "a report of `doctor`, and not a bench report": (STORED / "doctor" / "report.json").read_text(),
    "upgrade stressgpu": changed(format=2),
    "timed nothing": changed(timings=[]),
    "damaged bench report": changed(timings=[json.loads(TEXT)["timings"][0] | {"median_us": 0}]),
    "is from a real run, and cannot be compared with a SIMULATED one": changed(simulated=False),
    "over the limit": "{}\n" * 100_000,
}


@pytest.mark.parametrize("words", REFUSALS)
def test_any_other_file_is_refused_in_one_line(tmp_path, monkeypatch, words):
    monkeypatch.setattr(bench_reports, "MAX_CHARACTERS", 250_000)
    (tmp_path / "report.json").write_text(REFUSALS[words])
    with pytest.raises(UsageError, match=r"^--compare: .*report\.json .*\Z") as caught:
        read_bench(tmp_path, simulated=True)
    assert words in str(caught.value)


def test_a_simulated_report_is_refused_by_a_real_run():
    with pytest.raises(UsageError, match="is from a SIMULATED run, and cannot be compared with a real one"):
        read_bench(STORED / "bench", simulated=False)
