"""The table of installation checks, which is the main result of `doctor`."""

from stressgpu.model.report import Check, Notice, Report
from stressgpu.report.document import Cell, Column, Detail, Section, Subsection, Table, Tone, row

_COLUMNS = (Column("Check"), Column("Status"), Column("Result", "text"))
_TONES: dict[str, Tone] = {"ok": "pass", "warning": "incomplete"}


def _row(report: Report, check: Check) -> list[Cell]:
    is_warning = Notice(check.gpu, check.message, check.next_step) in report.warnings
    result = (
        Cell("See the warnings or findings.") if is_warning else Cell(check.message, note=check.next_step)
    )
    return row(check.name, Cell(check.status, _TONES.get(check.status, "plain")), result)


def section(report: Report) -> Section:
    rows, title = [_row(report, check) for check in report.checks], "Installation checks"
    if not report.traits.reports_installation:
        folded = Subsection(f"Show {len(rows)} checks", [Table(_COLUMNS, rows)], fold="closed")
        return Section("checks", title, [folded] if rows else [], detail=Detail.FULL)
    rows += [
        row(
            f"GPU {gpu.index}", Cell("ok", "pass"), "A test convolution and a test LSTM gave correct results."
        )
        for gpu in report.gpus
        if gpu.verdict == "pass"
    ]
    return Section("checks", title, [Table(_COLUMNS, rows)])
