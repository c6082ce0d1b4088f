"""The table with one row for each GPU and the host: verdict, checked calls, faults and peak readings."""

from stressgpu.model.report import GpuReport, Report
from stressgpu.report.document import Cell, Column, Detail, Section, Table, row

_COLUMNS = (
    Column("GPU"),
    Column("Verdict"),
    Column("Name", "text", detail=Detail.STANDARD),
    *(Column(name, "number") for name in ("Checked calls", "Faults", "Peak power", "Limit", "Peak temp.")),
)


def results_detail(report: Report) -> Detail:
    """Returns the detail level of per-GPU results. After light work, a brief "pass" would mislead."""
    return Detail.BRIEF if report.traits.stresses_hardware else Detail.STANDARD


def _fault_count(report: Report, uuid: str | None) -> str:
    return f"{sum(fault.count for fault in report.faults if fault.gpu == uuid and not fault.provoked):,}"


def _reading(value: float | None, unit: str) -> str:
    return "-" if value is None else f"{value:.0f} {unit}"


def _gpu_row(report: Report, gpu: GpuReport) -> list[Cell]:
    limits = ["not stressed"] * (gpu.verdict == "pass" and not gpu.hardware_tested)
    limits += ["MIG instance only"] * gpu.mig_instance
    return row(
        str(gpu.index),
        Cell(gpu.verdict, gpu.verdict, ", ".join(limits)),
        gpu.name,
        f"{gpu.coverage.checked_calls:,}",
        _fault_count(report, gpu.uuid),
        _reading(gpu.telemetry.peak_watts, "W"),
        _reading(gpu.power_limit_watts, "W"),
        _reading(gpu.telemetry.peak_celsius, "C"),
    )


def section(report: Report) -> Section:
    rows, host = [_gpu_row(report, gpu) for gpu in report.gpus], report.host
    if host.coverage.checked_calls or (rows and host.verdict != "pass"):
        counts = f"{host.coverage.checked_calls:,}", _fault_count(report, None)
        rows.append(
            row("Host", Cell(host.verdict, host.verdict), "CPU, RAM and software", *counts, "", "", "")
        )
    return Section("gpus", "Results", [Table(_COLUMNS, rows)], detail=results_detail(report))
