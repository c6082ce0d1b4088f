"""Lays out `report.html`: a single file that has no script and fetches nothing."""

import functools
from pathlib import Path

import jinja2

from stressgpu.report import wording
from stressgpu.report.document import Detail, Document
from stressgpu.report.html.plots import plots


def _without_control_characters(value: object) -> object:
    """Cleans each value that a template prints. Jinja's autoescaping handles only markup."""
    return wording.printable(value) if type(value) is str else value


@functools.cache
def template(name: str, *more_folders: Path) -> jinja2.Template:
    """Loads a template from this folder, or from one of `more_folders`."""
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader([Path(__file__).parent, *more_folders]),
        autoescape=True,
        finalize=_without_control_characters,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(wording=wording, lay_out_plots=plots)
    environment.filters.update(
        grouped="{:,}".format, capital=wording.capital, class_name=lambda value: type(value).__name__
    )
    return environment.get_template(name)


def page(document: Document) -> str:
    return template("page.html").render(report=document.at_detail(Detail.FULL))
