"""Creates a check with each of the four statuses."""

from stressgpu.model.report import Check


def ok(name: str, message: str, gpu: str | None = None) -> Check:
    return Check(name=name, status="ok", message=message, gpu=gpu)


def note(name: str, message: str, next_step: str, gpu: str | None = None) -> Check:
    """Returns a check for something unusual that is probably harmless. A strict burn can still pass."""
    return Check(name=name, status="note", message=message, next_step=next_step, gpu=gpu)


def warning(name: str, message: str, next_step: str, gpu: str | None = None) -> Check:
    return Check(name=name, status="warning", message=message, next_step=next_step, gpu=gpu)


def unknown(name: str, message: str, next_step: str = "", gpu: str | None = None) -> Check:
    """Returns a check for something that could not be read."""
    return Check(name=name, status="unknown", message=message, next_step=next_step, gpu=gpu)
