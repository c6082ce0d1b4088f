"""What `repro` has to say, in sentences."""

from collections.abc import Iterator

from stressgpu.diagnose.confidence_intervals import highest_rate
from stressgpu.model.machine import GIB, MIB
from stressgpu.model.report import Report
from stressgpu.model.repro import Replay, Target

_MOST_CASES_AFTER_A_RUN = 5
_LOG_YOUR_PROGRAM = (
    "Next, log the program that fails: "
    "`CUDNN_LOGLEVEL_DBG=3 CUDNN_LOGDEST_DBG=cudnn-%i.log python YOUR_PROGRAM` "
    "(before cuDNN 9, add CUDNN_LOGINFO_DBG=1). Then replay the log with that program's own libraries: "
    "`stressgpu repro cudnn-PID.log --cudnn YOUR_ENVIRONMENT`."
)
_TRY_HARDER = "To chase a rare fault, add `--minutes 30 --under clean,contention,hot`."


def _counted(count: int, one: str, many: str) -> str:
    return f"{count:,} {one if count == 1 else many}"


def _percent(share: float) -> str:
    return f"{100 * share:.3g}%"


def _size(size: int) -> str:
    unit, name = (GIB, "GiB") if size >= 10 * GIB else (MIB, "MiB") if size >= 10 * MIB else (1024, "KiB")
    return f"{size / unit:,.0f} {name}"


def _target(target: Target, most: int | None) -> Iterator[str]:
    yield f"{target.name}: {_counted(len(target.cases), 'case', 'cases')}."
    for number, case in enumerate(target.cases[:most], 1):
        yield f"Case {number}: {case.label}."
    if most is not None and len(target.cases) > most:
        yield f"And {len(target.cases) - most:,} more, which `--dry-run` lists."
    for each in target.left_out:
        calls = _counted(each.count, "call", "calls")
        yield f"Cannot be replayed: {each.name} ({calls}): {each.reason.rstrip('.')}."
    yield from target.notes


def _row(row: Replay, report: Report) -> str:
    place = "".join(f" on GPU {gpu.index}" for gpu in report.gpus if gpu.uuid == row.gpu)
    start = f"Under {row.condition}{place}:"
    if not row.tries:
        return f"{start} not run, since {row.problem}."
    low, high = map(_percent, row.interval)
    tries = _counted(row.tries, "try", "tries")
    parts = [f"{start} {row.failures} of {tries} failed (95% interval {low} to {high})."]
    if row.errors:
        parts.append(f"Seen: {'; '.join(row.errors)}.")
    fails, works = row.fails_with_free_bytes, row.works_with_free_bytes
    if fails is not None:
        parts.append(
            f"It fails with {_size(fails)} free" + (f", and works with {_size(works)}." if works else ".")
        )
    if row.provoked:
        parts.append("PROVOKED on purpose: it shows a way to get this error, and no fault in the machine.")
    if row.problem:
        parts.append(f"There were no more tries, since {row.problem}.")
    return " ".join(parts)


def _not_reproduced(report: Report) -> Iterator[str]:
    tries = sum(row.tries for row in report.replays if not row.failures)
    if not tries or report.verdict != "pass":
        return
    rate, unprovoked = (
        highest_rate(0, tries, 0.05),
        " unless provoked" * any(row.failures for row in report.replays),
    )
    yield (
        f"The fault was not reproduced in {_counted(tries, 'try', 'tries')}{unprovoked}. "
        f"With 95% confidence, that rules out one that strikes more than {_percent(rate)} of such tries."
    )
    yield _LOG_YOUR_PROGRAM
    if "--minutes" not in " ".join(report.arguments):
        yield _TRY_HARDER


def sentences(report: Report) -> list[str]:
    """The target's cases, each condition's failures, and what to do if there were none."""
    if report.target is None:
        return []
    cases = _target(report.target, _MOST_CASES_AFTER_A_RUN if report.replays else None)
    return [*cases, *(_row(row, report) for row in report.replays), *_not_reproduced(report)]
