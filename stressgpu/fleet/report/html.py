"""Renders a summary's `report.html` from the template `fleet.html`."""

import os
from pathlib import Path
from urllib.parse import quote

from stressgpu.fleet.report.outlier_plots import outlier_plots
from stressgpu.fleet.report.wording import SummaryText
from stressgpu.report.html import template


def html_page(text: SummaryText, folder: Path) -> str:
    """Returns the page for `folder`. Its links are relative, so they still work in a copy of the folders."""
    start = folder.resolve()

    def link(path: str) -> str:
        return "./" + quote(os.fsencode(os.path.relpath(os.path.realpath(path), start)))

    return template("fleet.html", Path(__file__).parent).render(
        summary=text.summary, text=text, plots=outlier_plots(text.summary), link=link
    )
