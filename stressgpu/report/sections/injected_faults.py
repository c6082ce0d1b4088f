"""The faults that `selftest` injected, and whether each was detected."""

from stressgpu.model.report import Report
from stressgpu.report.document import Cell, Column, Section, Table, row
from stressgpu.report.sections.gpu_labels import gpu_label

_COLUMNS = (Column("Where"), Column("Result"), Column("Fault and details", "text"))


def section(report: Report) -> Section:
    rows = [
        row(
            gpu_label(report, injected.gpu) or "Host",
            Cell("detected", "pass") if injected.caught else Cell("MISSED", "hardware"),
            f"{injected.plant}: {injected.detail}",
        )
        for injected in report.plants
    ]
    return Section("injected", "Injected faults", [Table(_COLUMNS, rows)])
