"""What a summary prints. The last few lines are the verdict and the nodes to pull."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from rich.text import Text

from stressgpu.fleet.report.text import SummaryText
from stressgpu.model.fleet_summary import Node, Summary
from stressgpu.report import wording
from stressgpu.report.terminal import COLOURS, line

_MOST_ROWS, _MOST_LINES, _WIDEST_NAME = 30, 8, 40


def _what(telling: SummaryText, node: Node) -> str:
    why, warnings = telling.why(node), len(telling.warnings_of(node))
    more = [f"(and {len(why) - 1:,} more)"] * (len(why) > 1)
    return " ".join([*why[:1], *more, *[f"({wording.counted(warnings, 'warning')})"] * bool(warnings)])


def _table(telling: SummaryText) -> Iterator[Text]:
    nodes = telling.summary.nodes
    shown = nodes[:_MOST_ROWS]
    width = min(_WIDEST_NAME, max(len("Node"), *(len(node.node) for node in shown)))
    yield line(f"{'Node':{width}}  {'Verdict':12}  {'State':13}  GPUs  Why", "bold")
    for node in shown:
        gpus = "-" if node.gpu_count is None else node.gpu_count
        yield Text.assemble(
            line(f"{node.node:{width}}  "),
            line(f"{node.verdict:12}", COLOURS[node.verdict]),
            line(f"  {node.state:13}  {gpus:>4}  {_what(telling, node)}".rstrip()),
        )
    if rest := nodes[_MOST_ROWS:]:
        yield line(f"And {len(rest):,} more" + (", which passed." if rest[0].verdict == "pass" else "."))


def _section(title: str, lines: Sequence[str], style: str = "") -> Iterator[Text]:
    if lines:
        yield line(f"{title}:", "bold")
        yield from (line(f"  {each}", style) for each in lines[:_MOST_LINES])
    if more := len(lines[_MOST_LINES:]):
        yield line(f"  The report has {more:,} more.")


def lines(summary: Summary, folder: Path) -> Iterator[Text]:
    telling = SummaryText(summary)
    if summary.nodes:
        yield from _table(telling)
    yield from _section("Failures across nodes", telling.failures())
    for title, notices in telling.warnings().items():
        yield from _section(title, [notice.message for notice in notices], "yellow")
    notes = (f"{node.node}: {note}" for node in summary.nodes for note in node.notes)
    yield from _section("Notes", list(dict.fromkeys(notes)))
    yield from _section("Set aside", [f"{each.run}: {each.reason}" for each in summary.set_aside])
    if summary.mixed:
        yield line(str(telling.banner), "yellow")
    yield line(f"{telling.verdict_word}: {telling.meaning}", f"bold {COLOURS[summary.verdict]}")
    yield from (line(f"  {title}: {names}") for title, _, names in telling.lists())
    yield line(f"Report: {folder / 'report.html'}, with report.json and junit.xml beside it")
