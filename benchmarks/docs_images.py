"""Redraws the pictures in docs/images from a run folder: `python -m benchmarks.docs_images RUN`."""

import argparse
import io
import tempfile
from pathlib import Path

import msgspec
from rich.console import Console
from rich.terminal_theme import MONOKAI

from benchmarks.browser import chromium
from stressgpu.diagnose.build_report import build_report
from stressgpu.diagnose.evidence import Evidence
from stressgpu.model.events import Event, TrialStarted
from stressgpu.model.trials import TRIAGE
from stressgpu.report.html import page
from stressgpu.report.live_view import ProgressView
from stressgpu.report.sections import build_document

_SCREEN = """<!doctype html><meta charset="utf-8">
<body style="margin:12px;color:{foreground};background:{background}">
<pre style="margin:0;font:15px/20px monospace">{code}</pre>"""
_HIDE_MINOR_SECTIONS = "<style>section:not(#findings, #gpus, #plots), footer { display: none }</style>"
_LINE_PIXELS, _MARGIN_PIXELS, _SCREEN_PIXELS = 20, 12, 750
_UNPAINTED_PIXELS = 75  # at the bottom of the window, which Chromium reserves for its toolbars


def _live_view(events: list[Event], seconds: float) -> tuple[str, int]:
    """Returns the live view at that time in the run, as HTML, and its height in pixels."""
    evidence = Evidence()
    view = ProgressView(Console(file=io.StringIO(), width=80, height=24), evidence)
    for event in events:
        if event.time - events[0].time > seconds:
            break
        evidence.add(event)
        view.show(event.time - events[0].time)
    screen = Console(file=io.StringIO(), width=80, record=True, color_system="truecolor")
    screen.print(view.picture())
    lines = screen.export_text(clear=False).count("\n")
    html = screen.export_html(theme=MONOKAI, code_format=_SCREEN, inline_styles=True)
    return html, lines * _LINE_PIXELS + 2 * _MARGIN_PIXELS + _UNPAINTED_PIXELS


def _screenshot(html: str, width: int, height: int, picture: Path) -> None:
    with tempfile.TemporaryDirectory() as folder:
        (source := Path(folder, "page.html")).write_text(html, encoding="utf-8")
        chromium(f"--window-size={width},{height}", f"--screenshot={picture.resolve()}", source.as_uri())
    print(picture)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument(
        "--at", type=float, help="seconds into the run (default: triage's last try, or halfway)"
    )
    parser.add_argument("--height", type=int, default=1500, help="height of the report picture, in pixels")
    parser.add_argument("--out", type=Path, default=Path("docs/images"))
    options = parser.parse_args()
    events = msgspec.json.Decoder(Event).decode_lines((options.run / "journal.jsonl").read_bytes())
    evidence = Evidence()
    for event in events:
        evidence.add(event)
    report = build_report(evidence)
    triage_times = [
        event.time - report.started
        for event in events
        if isinstance(event, TrialStarted) and event.workload == TRIAGE
    ]
    screen, height = _live_view(events, options.at or max(triage_times, default=report.seconds / 2))
    options.out.mkdir(parents=True, exist_ok=True)
    _screenshot(screen, _SCREEN_PIXELS, height, options.out / "live-view.png")
    _screenshot(
        page(build_document(report, evidence.timeline)) + _HIDE_MINOR_SECTIONS,
        900,
        options.height,
        options.out / "report.png",
    )


if __name__ == "__main__":
    main()
