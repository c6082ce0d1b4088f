"""The warnings, and the reasons why planned work did not run."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from stressgpu.model.report import Notice, Report
from stressgpu.report import wording
from stressgpu.report.document import BulletList, Detail, Item, Paragraph, Section
from stressgpu.report.sections.findings import MAX_BRIEF_EVIDENCE
from stressgpu.report.sections.gpu_labels import with_gpu_label

_WARNINGS = "warnings"


def _is_stated_by_a_finding(report: Report, notice: Notice) -> bool:
    """Returns whether a finding gives the notice's message, and a next step that replaces the notice's."""
    return any(
        finding.gpu == notice.gpu
        and notice.message in finding.evidence[:MAX_BRIEF_EVIDENCE]
        and (finding.side != "unknown" or finding.next_step == notice.next_step)
        for finding in report.findings
    )


def _items(report: Report, notices: Iterable[Notice]) -> list[Item]:
    """Returns one item for each distinct notice, with the GPUs that it applies to."""
    indices, groups = {gpu.uuid: gpu.index for gpu in report.gpus}, defaultdict(list)
    for notice in dict.fromkeys(notices):
        if not _is_stated_by_a_finding(report, notice):
            groups[notice.message, notice.next_step, notice.gpu in indices].append(notice.gpu)
    items = []
    for (message, next_step, is_about_gpus), uuids in groups.items():
        if is_about_gpus and len(uuids) > 1:
            text = f"GPUs {', '.join(str(indices[uuid]) for uuid in uuids if uuid)}: {message}"
        else:
            text = with_gpu_label(report, uuids[0], message)
        items.append(Item(text, next_step))
    return items


def shortfalls_section(report: Report) -> Section:
    items = _items(report, report.shortfalls)
    return Section("shortfalls", "What is missing", [BulletList(items)], tone="incomplete")


def warnings_section(report: Report) -> Section:
    return Section(_WARNINGS, "Warnings", [BulletList(_items(report, report.warnings))], tone="incomplete")


def headline_blocks(report: Report) -> Iterator[Paragraph]:
    if count := len(_items(report, report.warnings)):
        yield Paragraph(f"See {wording.counted(count, 'warning')} below.", link=_WARNINGS, detail=Detail.FULL)
