"""Decides whether a job's end shows a problem with the GPU, and which of its failed calls are faults."""

import io
import re
import signal
from collections.abc import Callable, Iterator, Sequence

from msgspec.structs import replace

from stressgpu.diagnose.error_text.proven_causes import MESSAGE_MEANINGS
from stressgpu.diagnose.error_text.to_faults import (
    all_faults,
    error_name,
    is_start_up_symptom,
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
# PyTorch puts the rank before each line of an exception that nothing caught.
_UNCAUGHT_IN_RANK = re.compile(r"\[rank\d+\]: ?Traceback")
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
    "assertion",
}
_FAILED_WORK_SYMPTOMS = {"execution", "internal", "mapping"}
# The messages that would put the blame on software, but after which a program can carry on.
_SURVIVABLE_MESSAGES = {
    kind for kind, meaning in MESSAGE_MEANINGS.items() if SIDES[meaning.cause] == "software"
} - _FATAL_SYMPTOMS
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
        if uncaught := _UNCAUGHT_IN_RANK.search(stderr):
            return stderr[uncaught.start() :]
        return stderr[stderr.find(_TRACEBACK) :] if stderr.count(_TRACEBACK) > 1 else stderr
    start = stderr.rfind(_TRACEBACK)
    while start > 0 and _CHAINED.search(stderr, max(0, start - 100), start):
        start = max(0, stderr.rfind(_TRACEBACK, 0, start))
    return stderr[start:] if start >= 0 else "\n".join(stderr.splitlines()[-_LAST_LINES:])


def _without_survived_errors(facts: TextFacts, ending: TextFacts) -> TextFacts:
    """Removes the errors that the job carried on after, so that they do not explain a later failure."""
    if any(is_start_up_symptom(symptom) for _, symptom in program_faults(ending)):
        return facts  # the reason for a failure to start is usually in an earlier line
    last = set(map(error_name, ending.failures))
    fatal = (each for each in facts.failures if symptom_of(each) in _FATAL_SYMPTOMS)
    return replace(
        facts,
        failures=(*(each for each in fatal if error_name(each) not in last), *ending.failures),
        messages={
            kind: words
            for kind, words in facts.messages.items()
            if kind in ending.messages or kind not in _SURVIVABLE_MESSAGES
        },
    )


def gpu_errors_in(stderr: str, exit_code: int) -> TextFacts | None:
    """Returns the facts if the job ended with an error about the GPU. A warning or a handled error is not.

    A script or a pipe can exit with 0 although the program in it died, so some errors count even then.
    """
    last_error = _last_error(_WARNING_LINE.sub("", stderr))
    facts, ending = _facts(stderr), _facts(last_error)
    if _FATAL_SYMPTOMS.intersection(map(symptom_of, facts.failures)):
        has_failed = True
    elif exit_code:
        has_failed = bool(telemetry_faults(facts)) or any(each.kind != "crash" for each in all_faults(ending))
    else:
        symptoms = map(symptom_of, ending.failures)
        has_failed = _TRACEBACK in last_error and not _FAILED_WORK_SYMPTOMS.isdisjoint(symptoms)
    return _without_survived_errors(facts, ending) if has_failed else None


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
