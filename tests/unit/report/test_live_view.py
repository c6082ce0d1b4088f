"""The live view, on a terminal and in a pipe."""

import io

import pytest
from msgspec.structs import replace
from rich.console import Console
from rich.text import Text

from stressgpu.model import events
from stressgpu.model.repro import Replay
from stressgpu.model.trials import Conditions
from stressgpu.report.live_view import ProgressView
from tests.support.event_builders import START, card, evidence_of, journal, worked
from tests.support.sample_reports import crash


def trial_started(gpu, workload):
    return events.TrialStarted(gpu=gpu, workload=workload, seconds=1, conditions=Conditions())


def terminal(**options):
    return Console(
        file=io.StringIO(), width=80, height=24, soft_wrap=True, _environ={"TERM": "xterm"}, **options
    )


def screen(view):
    """Returns the lines shown on a wide console, so that only the view can limit them to 80 columns."""
    console = Console(file=io.StringIO(), width=200, soft_wrap=True)
    console.print(view.picture())
    return [line.rstrip() for line in console.file.getvalue().splitlines()]


def view_of(*extra, **options):
    evidence = evidence_of(journal(*extra, end=None, **options))
    return ProgressView(terminal(force_terminal=True), evidence), evidence


def experiment(change, description, **counts):
    return events.ExperimentRan(inquiry=1, change=change, description=description, gpu="GPU-0", **counts)


def test_eight_busy_gpus_fit_80_columns_with_nothing_cut():
    gpus = [card(index, power_limit_watts=1000.0) for index in range(8)]
    busy = [
        event
        for gpu in gpus
        for event in (
            trial_started(gpu.uuid, "contention"),
            worked(gpu.uuid, "contention", time=5, flops=1234 * 10**12, checked_calls=2_000_000_000),
            events.TelemetrySample(gpu=gpu.uuid, watts=1021.4, celsius=101, sm_mhz=1980),
        )
    ]
    seen = events.FaultSeen(fault=crash(gpu="GPU-7", count=12_345))
    view, _ = view_of(*busy, seen, gpus=gpus, seconds=86_400, simulated=True)
    view.show(5)
    bar, heading, *rows, host = lines = screen(view)
    assert max(map(len, lines)) <= 80
    assert bar.startswith("SIMULATED burn")
    assert bar.endswith("23:59:55 left, 16,000,002,700 checked, 12,345 faults")
    assert heading.split() == [
        "GPU",
        "Workload",
        "Checked",
        "TFLOP/s",
        "Power/limit",
        "Temp",
        "Clock",
        "Faults",
    ]
    assert " ".join(rows[7].split()) == "7 contention 2,000,000,300 1,234 1021/1000 W 101 C 1980 MHz 12,345"
    assert [row.split()[-1] for row in rows[:7]] == ["0"] * 7
    assert host.split() == ["host", "idle", "300", "0"]


def test_what_a_gpu_does_not_report_is_a_dash():
    view, _ = view_of(events.TelemetrySample(gpu="GPU-0"), gpus=[card(power_limit_watts=None)])
    assert screen(view)[2].split() == ["0", "idle", "300", "-", "-/-", "-", "-", "0"]


def test_triage_shows_its_latest_experiments_within_the_screen_and_stops_the_countdown():
    view, evidence = view_of(trial_started("GPU-0", "conv"), gpus=[card(index) for index in range(8)])
    view.show(10)
    many = [experiment("variable", f"with V{at} unset", subject=str(at), tries=1) for at in range(20)]
    hostile = experiment("copy", "with [red]\x1b[2J\n" + "long " * 30, tries=3, failures=2)
    for event in (
        events.InvestigationStarted(inquiry=1, fault=crash(), controls=1),
        trial_started("GPU-0", "triage"),
        *many,
        hostile,
    ):
        evidence.add(replace(event, time=START))
    view.show(40)
    lines = screen(view)
    assert len(lines) < 24
    assert max(map(len, lines)) <= 80
    assert "Triage of a crash in conv, on GPU 0" in lines
    assert " ".join(lines[-2].split()) == "may be chance 0 of 1 failed, with V19 unset"
    assert " ".join(lines[-1].split()).startswith("still fails 2 of 3 failed, with [red] [2J long")
    evidence.add(replace(trial_started("GPU-0", "conv"), time=START))
    view.show(45)
    assert "0:45 left" in screen(view)[0]
    view.show(100)
    assert "finishing" in screen(view)[0]


def test_repro_shows_its_tries_and_which_failures_were_provoked(monkeypatch):
    view, evidence = view_of(command="repro", seconds=0)
    clean = Replay(
        condition="clean", gpu="GPU-1", tries=9, failures=0, interval=(0, 1), provoked=False, errors=[]
    )
    monkeypatch.setattr(
        evidence.replays,
        "table",
        lambda: [clean, replace(clean, condition="fork", failures=9, provoked=True)],
    )
    assert [" ".join(line.split()) for line in screen(view)[-2:]] == [
        "1 clean 0 of 9 failed",
        "1 fork 9 of 9 failed (provoked on purpose)",
    ]


@pytest.mark.parametrize("kind", [{}, {"force_terminal": True, "_environ": {"TERM": "dumb"}}])
def test_a_pipe_or_a_dumb_terminal_gets_a_plain_line_at_intervals(kind):
    console = Console(file=io.StringIO(), soft_wrap=True, **{"_environ": {}} | kind)
    evidence = evidence_of(journal(trial_started("GPU-0", "conv"), end=None, seconds=120, simulated=True))
    view = ProgressView(console, evidence)
    for tick in range(280):
        view.show(tick / 4)
    view.close()
    assert console.file.getvalue().splitlines() == [
        "SIMULATED burn: 1:30 left, 900 checked, 0 faults: conv",
        "SIMULATED burn: 1:00 left, 900 checked, 0 faults: conv",
    ]


def test_a_terminal_gets_its_cursor_back():
    console = terminal(force_terminal=True)
    view = ProgressView(console, evidence_of(journal(end=None)))
    view.show(1)
    view.close()
    shown = console.file.getvalue()
    assert "Power/limit" in Text.from_ansi(shown.replace("\r", "")).plain
    assert shown.rindex("\x1b[?25h") > shown.rindex("\x1b[?25l")
