"""The files of a summary of many runs."""

import contextlib
import os
import re
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import quote

from stressgpu.fleet.report.junit import junit
from stressgpu.fleet.report.plots import plots
from stressgpu.fleet.report.text import SummaryText
from stressgpu.model.fleet_summary import Summary
from stressgpu.report.files import as_json
from stressgpu.report.html import template

_OPENINGS = re.compile(
    rb'\{.{0,200}"mixed": \w+,\s*"command": "(?:report|fleet)"'
    rb"|\s*<!doctype html>.{0,500}<title>stressgpu summary: "
    rb'|<\?xml.{0,100}<testsuites name="stressgpu summary',
    re.DOTALL,
)


def is_ours(file: Path) -> bool:
    with contextlib.suppress(OSError):
        if file.is_file():
            with file.open("rb") as opened:
                return bool(_OPENINGS.match(opened.read(1000)))
    return False


def page(telling: SummaryText, folder: Path) -> str:
    """Links are relative, so that they survive a copy of the whole."""
    start = folder.resolve()

    def link(path: str) -> str:
        return "./" + quote(os.fsencode(os.path.relpath(os.path.realpath(path), start)))

    summary = telling.summary
    return template("fleet.html", Path(__file__).parent).render(
        summary=summary, telling=telling, plots=plots(summary), link=link
    )


def render(summary: Summary, folder: Path) -> Iterator[tuple[str, bytes]]:
    telling = SummaryText(summary)
    yield "report.json", as_json(summary)
    yield "junit.xml", junit(telling)
    yield "report.html", page(telling, folder).encode()
