"""The section that holds the plots of each GPU's readings over time."""

from typing import get_args

from stressgpu.diagnose.activity_over_time import Quantity, Timeline
from stressgpu.model.report import Report
from stressgpu.report.document import Detail, Paragraph, Section, TimePlots

_EXPLANATION = (
    "All GPUs use the same scales. The dashed line is the power limit. Throughput and bandwidth count only "
    "checked work. Where readings were merged, the line is their mean, and the shading goes from their "
    "minimum to their maximum. A gap means that there was no reading, or no work of that kind."
)


def _has_data(report: Report, timeline: Timeline) -> bool:
    host, gpus = timeline.track(None), (timeline.track(gpu.uuid) for gpu in report.gpus)
    return bool(host.marks() and host.spans(report.seconds)) or any(
        track.spans(report.seconds) or any(any(track.series(each).stretches()) for each in get_args(Quantity))
        for track in gpus
    )


def section(report: Report, timeline: Timeline) -> Section:
    blocks = (TimePlots(report, timeline), Paragraph(_EXPLANATION, faint=True))
    return Section(
        "plots", "Readings over time", blocks if _has_data(report, timeline) else (), detail=Detail.FULL
    )
