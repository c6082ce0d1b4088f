"""Decides whether a job's end shows a problem with the GPU, and which of its failed calls are faults."""

import io
import re
import signal
from collections.abc import Callable, Iterator, Sequence

from msgspec.structs import replace

from stressgpu.diagnose.error_text.proven_causes import MESSAGE_MEANINGS
from stressgpu.diagnose.error_text.to_faults import (
    all_faults,
    program_faults,
    symptom_of,
    telemetry_faults,
)
from stressgpu.explainer.reading import read_facts
from stressgpu.model.causes import SIDES
from stressgpu.model.cudnn_statuses import status_name
from stressgpu.model.errors import UsageError
from stressgpu.model.faults import Fault
from stressgpu.model.text_facts import TextFacts
from stressgpu.model.trials import WATCH, Conditions
from stressgpu.readers.job_records import ProcessRecord, RecordedCall, unfinished_calls
from stressgpu.readers.text_lines import read_lines
from stressgpu.watching.judging import place_of, replayable

_CRASH_SIGNALS = {
    each.value: each.name
    for each in (signal.SIGSEGV, signal.SIGBUS, signal.SIGABRT, signal.SIGILL, signal.SIGFPE)
}
# How torchrun and mpirun report a rank that crashed.
_CRASHED_RANK = re.compile(
    r"Signal (?P<signal>\d+) \(\w+\) received by PID (?P<pid>\d+)|exited on signal (?P<mpi_signal>\d+) "
)
_TRACEBACK, _LAUNCHER_ERROR = "Traceback (most recent call last)", "ChildFailedError"
_EXCEPTION = re.compile(f"{re.escape(_TRACEBACK)}|terminate called after throwing")
_CHAINED = re.compile(r"(?:another exception occurred|cause of the following exception):\s*\Z")
_WARNING_LINE = re.compile(r"^.*(?:Warning|WARNING|\bW\d{4} |\[W\d* ).*$", re.MULTILINE)
_LAST_LINES = 100
# After one of these, a process can do nothing more on its GPU, so the job cannot have recovered.
_FATAL_SYMPTOMS = {
    "illegal-address",
    "illegal-instruction",
    "launch-failed",
    "timeout",
    "ecc",
    "link",
    "contained",
}
_FAILED_WORK_SYMPTOMS = {"execution", "internal", "mapping", "no-handle", "no-context", "attention-failed"}
_SURVIVABLE_SYMPTOMS = {"allocation", "driver"}
# Without the three that are known to make later work fail.
_SURVIVABLE_MESSAGES = {
    kind for kind, meaning in MESSAGE_MEANINGS.items() if SIDES[meaning.cause] == "software"
} - {"assertion", "unsupported-gpu", "wrong-version"}
_TERMINAL_CODES = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]|[\x00-\x08\x0b\x0c\x0e-\x1f]")


def as_text(output: bytes) -> str:
    return _TERMINAL_CODES.sub("", output.decode(errors="replace"))


def _facts(text: str) -> TextFacts:
    """A program's output has no person's remarks, so a word such as NaN in it is not evidence."""
    try:
        return replace(read_facts(read_lines(io.BytesIO(text.encode()))), remarks={})
    except UsageError:  # the text is empty
        return TextFacts()


def _last_error(stderr: str) -> str:
    """Returns the part that says why the job ended. A launcher prints its own traceback after its ranks'."""
    if _LAUNCHER_ERROR in stderr:
        return stderr
    start = stderr.rfind(_TRACEBACK)
    while start > 0 and _CHAINED.search(stderr, max(0, start - 100), start):
        start = max(0, stderr.rfind(_TRACEBACK, 0, start))
    return stderr[start:] if start >= 0 else "\n".join(stderr.splitlines()[-_LAST_LINES:])


def _may_be_hardware(facts: TextFacts) -> bool:
    """Returns whether the text has an error that a faulty GPU can cause."""
    symptoms = {symptom for _, symptom in program_faults(facts)}
    return bool(symptoms & (_FATAL_SYMPTOMS | _FAILED_WORK_SYMPTOMS) or telemetry_faults(facts))


def _without_survivable_errors(facts: TextFacts) -> TextFacts:
    """Removes the errors that would put the blame on software, although a job can carry on after them."""
    return replace(
        facts,
        failures=tuple(each for each in facts.failures if symptom_of(each) not in _SURVIVABLE_SYMPTOMS),
        messages={kind: words for kind, words in facts.messages.items() if kind not in _SURVIVABLE_MESSAGES},
    )


def gpu_errors_in(stderr: str, exit_code: int) -> TextFacts | None:
    """Returns the facts if the job ended with an error about the GPU, or had one that hardware can cause.

    The latter counts with any exit code, because a script or a pipe can exit with 0 after its program died.
    """
    facts, errors = _facts(stderr), _WARNING_LINE.sub("", stderr)
    if _FATAL_SYMPTOMS.intersection(map(symptom_of, facts.failures)):
        return _without_survivable_errors(facts)
    exception = _EXCEPTION.search(errors)
    has_failed = exception is not None and _may_be_hardware(_facts(errors[exception.start() :]))
    if exit_code and not has_failed:
        ending = all_faults(_facts(_last_error(errors)))
        has_failed = bool(telemetry_faults(facts)) or any(fault.kind != "crash" for fault in ending)
    if not has_failed:
        return None
    return _without_survivable_errors(facts) if _may_be_hardware(_facts(errors)) else facts


def _shell_reports(signal_number: int, stderr: str) -> bool:
    return bool(re.search(rf"(?m)(?:^|\d ){signal.strsignal(signal_number)}(?:$|  | \(core dumped)", stderr))


def crash_faults(signal_name: str | None, stderr: str, records: Sequence[ProcessRecord]) -> Iterator[Fault]:
    """Yields a fault if the job crashed during a cuDNN call. Any other crash is no sign of a GPU problem."""
    # A shell prints the description of the signal that ended a program, even if it then exits with 0.
    described = (name for number, name in _CRASH_SIGNALS.items() if _shell_reports(number, stderr))
    name = signal_name if signal_name in _CRASH_SIGNALS.values() else next(described, None)
    if rank := _CRASHED_RANK.search(stderr):
        name = _CRASH_SIGNALS.get(int(rank["signal"] or rank["mpi_signal"]))
        # A launcher ends the other ranks afterwards, and those may be in cuDNN too.
        records = [each for each in records if rank["pid"] in (None, str(each.header.pid))]
    unfinished = (call for each in records if name for call in unfinished_calls(each))
    for call in sorted(unfinished, key=lambda call: call.time)[:1]:
        detail = (
            f"The job died of {name} while {call.work.function} was in progress. That was {place_of(call)}."
        )
        yield replace(_fault(call, detail), kind="crash", signal=name)


def status_faults(
    failures: Sequence[RecordedCall], job_failed: bool, free_bytes: Callable[[RecordedCall], int | None]
) -> Iterator[Fault]:
    """A job that carries on may have tried a plan that could not be built, or that needed more memory."""
    for call in failures:
        status = status_name(call.status)
        if job_failed or not (call.is_set_up or "ALLOCATION" in status):
            fault = _fault(call, f"{call.work.function} returned {status}. This was {place_of(call)}.")
            yield replace(fault, status=status, status_number=call.status, free_bytes=free_bytes(call))


def _fault(call: RecordedCall, detail: str) -> Fault:
    return Fault(
        kind="status",
        detail=detail,
        gpu=call.gpu_uuid,
        workload=WATCH,
        call=call.work.function,
        case=replayable(call),
        conditions=Conditions(must_fit=True, as_a_program=call.work.function == "cudnnCreate"),
    )
