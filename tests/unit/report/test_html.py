"""report.html, as text and in a real browser."""

import json
import re
import threading
from html import unescape
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from markupsafe import escape

from benchmarks.browser import CHROMIUM, chromium
from stressgpu.model import events
from stressgpu.report import html as html_renderer
from stressgpu.report.html.plots import plots
from stressgpu.report.sections import build_document
from tests.support.event_builders import card
from tests.support.sample_reports import STORED, built, crash, every_command, lines_of, viewed

HOSTILE = (
    "</title></style></pre></svg>\"'><img src=/stolen onerror=document.title=1><script src=/stolen></script>"
    "<link rel=stylesheet href=/stolen>{{7*7}}&lt;" + "W" * 150
)
# The /control image must be fetched, which shows that the test would notice any other fetch.
HARNESS = """<!doctype html><img src=/control>{frames}<script>
const shown = [...document.querySelectorAll("iframe")];
onload = () => document.body.textContent = JSON.stringify(shown.map(frame => {{
  const page = frame.contentDocument;
  return {{
    title: page.title, text: page.body.textContent, width: page.documentElement.scrollWidth,
    intruders: page.querySelectorAll("img, script, link[rel=stylesheet], [onerror]").length,
    plotted: [...page.querySelectorAll("svg.watts")].map(plot => plot.getBoundingClientRect().width > 200),
  }};
}}));
</script>"""
PHONE_PIXELS = 360


def page(report, timeline):
    return html_renderer.page(build_document(report, timeline))


def sample(time, gpu="GPU-0", **readings):
    return events.TelemetrySample(gpu=gpu, time=time, **readings)


def test_the_sections_come_in_the_order_in_which_they_are_needed():
    order = [
        "verdict",
        "findings",
        "warnings",
        "gpus",
        "checks",
        "experiments",
        "plots",
        "faults",
        "reproduce",
        "coverage",
        "environment",
        "send",
    ]
    report, timeline = viewed(lines_of(STORED / "triage"))
    html = page(report, timeline)
    assert re.findall(r'<(?:header|section) id="(\w+)"', html) == order
    top = unescape(re.sub("<.*?>", "", html[html.index("<header") : html.index("</section>")]))
    assert "SIMULATED FAIL (software)" in top
    assert all(finding.next_step.replace("`", "") in top for finding in report.findings)


@pytest.mark.parametrize(
    ("command", "sections"), [("explain", ["findings", "facts", "send"]), ("dry run", ["tries"])]
)
def test_a_command_that_ran_nothing_shows_no_work(command, sections):
    assert re.findall(r'<section id="(\w+)"', page(*every_command("words")[command])) == sections


def test_readings_the_limit_workloads_and_faults_are_drawn_in_their_places():
    run = built(
        sample(10, watts=150.0),
        sample(12, watts=300.0),
        sample(12, "GPU-1", watts=0.0),
        events.FaultSeen(time=50, fault=crash()),
        sample(100, watts=100.0),
    )
    drawn = plots(*run)
    first, second = drawn.figures
    power, temperature, *_ = first.panels
    places = {label: y for y, label in power.ticks}
    assert places["0"] == 100
    assert power.limit == places["300"] > 0
    half = (places["0"] + places["300"]) / 2
    assert power.line == f"M10,{half:g} 12,{places['300']:g}M100,{places['100']:g}"
    assert power.dots == f"M100,{places['100']:g}h0"
    assert second.panels[0].ticks == power.ticks
    assert (temperature.line, temperature.note) == ("", "not reported")
    assert ([x for x, _ in first.marks], second.marks) == ([50], [])
    assert [band.workload for band in first.bands] == ["conv"]
    assert (drawn.ticks, drawn.time_unit) == ([(0, "0"), (30, "30"), (60, "60"), (90, "90")], "seconds")


@pytest.mark.skipif(CHROMIUM is None, reason="no chromium is on PATH")
@pytest.mark.slow
def test_in_a_browser_outside_text_stays_text_nothing_is_fetched_and_the_page_fits_a_phone():
    runs = every_command(HOSTILE) | {
        "eight": built(
            *(sample(1, f"GPU-{at}", watts=9.0) for at in range(8)),
            gpus=[card(at, name=HOSTILE) for at in range(8)],
        )
    }
    # The content security policy is removed, because it would hide a failure to escape.
    pages = [re.subn("<meta http-equiv=.Content-Security-Policy.*>", "", page(*run)) for run in runs.values()]
    assert [policies for _, policies in pages] == [1] * len(runs)
    frames = "".join(f'<iframe width={PHONE_PIXELS} srcdoc="{escape(html)}"></iframe>' for html, _ in pages)
    asked = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            self.send_response(200)
            self.send_header("Content-Type", "text/html; charset=utf-8")
            self.end_headers()
            self.wfile.write(HARNESS.format(frames=frames).encode() if self.path == "/" else b"")

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        try:
            dom = chromium("--dump-dom", f"http://127.0.0.1:{server.server_port}/")
        finally:
            server.shutdown()
    assert set(asked) - {"/favicon.ico"} == {"/", "/control"}
    seen = dict(zip(runs, json.loads(unescape(re.search("<body>(.*)</body>", dom, re.S)[1])), strict=True))
    for name, each in seen.items():
        assert each["title"].startswith("stressgpu "), name
        assert (each["intruders"], each["width"]) == (0, PHONE_PIXELS), name
        assert HOSTILE in each["text"] or name == "dry run", name
    assert seen["eight"]["plotted"] == [True] * 8
