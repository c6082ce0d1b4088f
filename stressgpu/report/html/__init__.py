"""`report.html`: one file, with no script, that fetches nothing."""

import functools
from pathlib import Path

import jinja2

from stressgpu.diagnose.timeline import Timeline
from stressgpu.model.report import Report
from stressgpu.report import bench_section, bug_report, repro_section, wording
from stressgpu.report.html.plots import plots


def _shown(value: object) -> object:
    """Autoescaping deals with markup, and this with control characters."""
    return wording.printable(value) if type(value) is str else value


@functools.cache
def template(name: str, *more_folders: Path) -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader([Path(__file__).parent, *more_folders]),
        autoescape=True,
        finalize=_shown,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(
        wording=wording, filing=bug_report, replays=repro_section, timings=bench_section
    )
    environment.filters.update(grouped="{:,}".format, capital=wording.capital)
    return environment.get_template(name)


def page(report: Report, timeline: Timeline) -> str:
    return template("page.html").render(report=report, timeline=timeline, plots=plots(report, timeline))
