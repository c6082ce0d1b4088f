"""Names a GPU by its index, as `nvidia-smi` shows it."""

from stressgpu.model.report import Report


def gpu_label(report: Report, uuid: str | None) -> str:
    """Returns "GPU 0". Returns "" for the host, and for anything that belongs to several GPUs."""
    return next((f"GPU {gpu.index}" for gpu in report.gpus if gpu.uuid == uuid), "")


def with_gpu_label(report: Report, uuid: str | None, text: str) -> str:
    """Puts "GPU 0: " before the text, unless the text already starts with that GPU's label."""
    label = gpu_label(report, uuid)
    return text if not label or text.startswith(label) else f"{label}: {text}"
