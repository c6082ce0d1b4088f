"""The terminal, Markdown and HTML show the same document, and differ only in their level of detail."""

import re
from collections import Counter
from dataclasses import fields, is_dataclass
from html import unescape

import pytest
from markdown_it import MarkdownIt
from msgspec.structs import replace

from stressgpu.model import events
from stressgpu.model.report import GENERAL_EVIDENCE
from stressgpu.report.document import Detail
from stressgpu.report.html import page
from stressgpu.report.markdown import markdown
from stressgpu.report.sections import build_document
from stressgpu.report.terminal import document_lines
from tests.support.sample_reports import STORED, built, crash, every_command, lines_of, viewed

STORED_RUNS = {run.name: viewed(lines_of(run)) for run in sorted(STORED.iterdir())}
RUNS = STORED_RUNS | {f"sample {name}": run for name, run in every_command("words").items()}
LAYOUT_FIELDS = {"id", "kind", "tone", "fold", "link"}


def words(text):
    return Counter(re.findall(r"\w+", text))


def strings_in(part):
    """Yields every string that a part of a document has for its reader."""
    if isinstance(part, str):
        yield part
    elif isinstance(part, list | tuple):
        yield from (text for each in part for text in strings_in(each))
    elif is_dataclass(part):
        yield from strings_in(
            [getattr(part, each.name) for each in fields(part) if each.name not in LAYOUT_FIELDS]
        )


def without_tags(html):
    return unescape(re.sub(r"<[^>]*>", " ", html))


def in_terminal(document):
    """Returns the text above the sections and then that of each section, as the next two functions do."""
    return "\n".join(line.plain for line in document_lines(document)).split("\n\n")[::-1]


def in_markdown(document):
    html = MarkdownIt().render(markdown(document))
    return list(map(without_tags, html[: html.rindex("<p>")].split("<h2>")))


def in_html(document):
    html = page(document)
    html = re.sub(r'<p class="legend">.*</figure>', "", html, flags=re.DOTALL)  # the plots
    return list(
        map(without_tags, re.split("<section .*>", html[html.index("<main>") : html.index("<footer")]))
    )


RENDERERS = {Detail.BRIEF: in_terminal, Detail.STANDARD: in_markdown, Detail.FULL: in_html}


@pytest.mark.parametrize("name", RUNS)
@pytest.mark.parametrize("level", RENDERERS, ids=lambda level: level.name)
def test_each_renderer_shows_exactly_the_documents_words_in_each_section(name, level):
    document = build_document(*RUNS[name])
    expected = document.at_detail(level)
    top, *sections = RENDERERS[level](document)
    headline = expected.headline
    assert headline.result in top
    assert words(" ".join(strings_in([headline.meaning, headline.blocks])).lower()) <= words(top.lower())
    assert list(map(words, sections)) == [words(" ".join(strings_in(each))) for each in expected.sections]


@pytest.mark.parametrize("name", RUNS)
def test_the_terminal_shows_nothing_that_markdown_lacks_and_markdown_nothing_that_html_lacks(name):
    document = build_document(*RUNS[name])
    brief, standard, full = (
        dict(zip((each.id for each in document.at_detail(level).sections), render(document)[1:], strict=True))
        for level, render in RENDERERS.items()
    )
    for shorter, longer in ((brief, standard), (standard, full)):
        assert [key for key, text in shorter.items() if not words(text) <= words(longer[key])] == []


@pytest.mark.parametrize("name", [name for name, (report, _) in STORED_RUNS.items() if report.findings])
@pytest.mark.parametrize("render", RENDERERS.values())
def test_a_finding_is_stated_once(name, render):
    def normalised(text):
        return " ".join(re.findall(r"\w+", text)).lower()

    report, timeline = RUNS[name]
    texts = render(build_document(report, timeline))
    top, findings, *others = map(normalised, texts)
    elsewhere = " ".join([top, *others])
    for finding in report.findings:
        details = [fault.detail for fault in report.faults if fault.detail in " ".join(finding.evidence)]
        evidence = [sentence for sentence in finding.evidence if sentence != GENERAL_EVIDENCE]
        for text in map(normalised, [*evidence, finding.next_step, *details]):
            assert (text in findings, text in elsewhere) == (True, False), text


@pytest.mark.parametrize("render", [in_markdown, in_html])
def test_a_fault_that_no_finding_quotes_is_described_in_full(render):
    report, timeline = built(events.FaultSeen(fault=crash("A rare detail.", signal="SIGBUS")))
    assert "A rare detail." in "".join(render(build_document(replace(report, findings=[]), timeline)))
