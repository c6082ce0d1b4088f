"""Follows the calls in a cuDNN API log, to tell which failed, which came last, and what to replay."""

import functools
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, TypeVar

from stressgpu.log_parsers.cudnn_log import Record, Splitter
from stressgpu.model.cases import HandleCase, ListedCase
from stressgpu.model.repro import LeftOut, Target
from stressgpu.ops.logged_call import version_name
from stressgpu.ops.registry import operation_of_call
from stressgpu.readers.cudnn_log_calls import LoggedWork, work_of

MAX_CASES = 256
_MAX_LEFT_OUT, _MAX_FAILURES, _MAX_NOTES = 50, 5, 20
_MAX_REMEMBERED = 1024

_CREATE, _FINALIZE, _INTERNAL = "cudnnCreate", "cudnnBackendFinalize", "cudnnBackendExecuteInternal"
_FIRST_TO_LOG_ERRORS = 9000  # before it, they have a switch of their own, or none
_BOOKKEEPING = re.compile(
    "Create|Destroy|Set(?!Tensor$)|Get|Restore|Save|Query|Derive|Init|Copy|Build|Make|Check|Visualize|Finalize"
)
_AFTERMATH = re.compile("Destroy|GetLastError|GetVersion|Visualize|ConfigInit|Internal")
_ADDRESS = re.compile("0x[0-9a-f]+")
_ERROR = re.compile(r"Error: (CUDNN_STATUS_[A-Z_]{1,60});(?: Reason: ((?:(?! [ew]! ).){1,200}))?")
_CAPABILITY = re.compile(r"capability_m(?:aj|in)or: type=int; val=(\d{1,2});")
_SUCCESS, _UNNAMED = "CUDNN_STATUS_SUCCESS", "an error"

_Role = Literal["runs", "prepares", "names-error", "bookkeeping", "aftermath"]
_Process = tuple[str, str]  # its writer and its id, since ids repeat between hosts
_Thread = tuple[_Process, str]
_When = tuple[str, int]  # the log's own time, and the record's number
_Key = TypeVar("_Key")
_Value = TypeVar("_Value")


@functools.lru_cache(1024)
def _role(function: str) -> _Role:
    if (operation := operation_of_call(function)) and operation.setup_calls.fullmatch(function):
        return "prepares"
    if function == "cudnnGetErrorString":
        return "names-error"
    if _AFTERMATH.search(function):
        return "aftermath"
    return "bookkeeping" if _BOOKKEEPING.search(function) else "runs"


def _is_shared_setup(function: str) -> bool:
    operation = operation_of_call(function)
    return bool(operation and operation.shared_setup_calls.fullmatch(function))


def _remember(table: dict[_Key, _Value], key: _Key, value: _Value) -> _Value | None:
    """Returns the oldest value, if it had to make room."""
    table.pop(key, None)
    table[key] = value
    return table.pop(next(iter(table))) if len(table) > _MAX_REMEMBERED else None


class _Call(NamedTuple):
    record: Record
    when: _When
    status: str | None = None  # if it failed
    reason: str = ""


@dataclass
class _CaseHistory:
    last: _When
    failed: _When | None = None
    calls: int = 0
    notes: dict[str, None] = field(default_factory=dict)


class CudnnLog:
    def __init__(self) -> None:
        self.version: int | None = None
        self._splitters: dict[str, Splitter] = {}
        self._when: _When = ("", 0)
        self._capability: int | None = None
        self._work_of = functools.lru_cache(256)(work_of)
        self._calls: dict[tuple[_Process, str, str], _Call] = {}  # each thread's last call of each function
        self._latest: dict[_Thread, str] = {}  # each thread's last function
        self._lost: dict[str, int] = {}  # the number of each function's last unreadable record
        self._unsettled: dict[_Process, _Call] = {}  # it matters only if nothing runs after it
        self._created = False
        self._cases: dict[ListedCase, _CaseHistory] = {}
        self._left_out: Counter[tuple[str, str]] = Counter()
        self._first_failure: tuple[_When, str | None] | None = None  # with its name, if it has no case
        self._failures: dict[tuple[str, str, str], tuple[_When, str]] = {}  # by name, status and outcome

    def add(self, writer: str, text: str) -> None:
        for record in self._splitters.setdefault(writer, Splitter()).feed(text):
            self._follow(writer, record)

    def _follow(self, writer: str, record: Record) -> None:
        function, role = record.function, _role(record.function)
        self.version, self._when = record.version, (record.time or self._when[0], self._when[1] + 1)
        if record.process is None:
            self._unreadable(record)
            return
        process = writer, record.process
        thread = process, record.thread
        if record.level != "I":
            found = _ERROR.search(record.body)
            if found or record.level == "E":
                self._failed(thread, record, found[1] if found else _UNNAMED, (found and found[2]) or "")
        elif status := record.status:
            self._returned(thread, record, status)
        elif role == "bookkeeping":
            if self._latest.get(thread) == _CREATE:
                self._handle_works(process)
            _remember(self._latest, thread, function)
        elif role in ("runs", "prepares"):
            self._called(thread, _Call(record, self._when))

    def _unreadable(self, record: Record) -> None:
        role = _role(record.function)
        if record.level == "E" and (role == "runs" or record.function == _CREATE):
            self._settle(_Call(record._replace(body=""), self._when, _UNNAMED))
        elif record.level == "I" and role in ("runs", "prepares"):
            _remember(self._lost, record.function, self._when[1])
            if role == "runs" and "status:" not in record.body:
                self._leave_out(record.function, "its record is cut short, or mixed with another process's")

    def _called(self, thread: _Thread, call: _Call) -> None:
        record, function = call.record, call.record.function
        if function == _INTERNAL:
            # It repeats the call around it, unless the log starts between the two.
            if thread not in self._latest:
                self._see(call)
                _remember(self._calls, (*thread, function), call)
            return
        _remember(self._latest, thread, function)
        _remember(self._calls, (*thread, function), call)
        self._created |= function == _CREATE
        if _role(function) == "runs":
            self._unsettled.pop(thread[0], None)
            self._see(call).calls += 1
        elif function == _FINALIZE:
            if "engine_id" in record.body:
                self._hold(thread[0], call)
        elif not _is_shared_setup(function) or record.version < _FIRST_TO_LOG_ERRORS:
            self._hold(thread[0], call)

    def _handle_works(self, process: _Process) -> None:
        held = self._unsettled.get(process)
        if held and held.record.function == _CREATE and held.status is None:
            del self._unsettled[process]

    def _returned(self, thread: _Thread, record: Record, status: str) -> None:
        if record.function == _CREATE:
            self._created = True
            self._handle_works(thread[0])
            if len(digits := _CAPABILITY.findall(record.body)) == 2:
                self._capability = 10 * int(digits[0]) + int(digits[1]) or self._capability
        if status == _SUCCESS:
            return
        if _role(record.function) != "names-error":
            self._failed(thread, record, status)
        elif thread in self._latest and record.version < _FIRST_TO_LOG_ERRORS:
            # The only trace of a failure in an older log may be the program asking for the error's name.
            self._failed(thread, record._replace(function=self._latest[thread]), status)

    def _failed(self, thread: _Thread, record: Record, status: str, reason: str = "") -> None:
        function, runs = record.function, _role(record.function) == "runs"
        call = self._calls.get((*thread, function))
        if call is None and runs and thread not in self._latest:
            call = self._calls.get((*thread, _INTERNAL))
        if call is None or call.when[1] < self._lost.get(function, 0):
            call = _Call(record._replace(body=""), self._when)
        call = call._replace(status=status, reason=reason)
        # Frameworks try one engine after another, and most are refused.
        if "NOT_SUPPORTED" in status or (not runs and ("BAD_PARAM" in status or status == _UNNAMED)):
            self._hold(thread[0], call)
        else:
            if (held := self._unsettled.get(thread[0])) and held.when == call.when:
                del self._unsettled[thread[0]]
            self._settle(call)

    def _hold(self, process: _Process, call: _Call) -> None:
        if oldest := _remember(self._unsettled, process, call):
            self._settle(oldest)

    def _work(self, record: Record) -> LoggedWork:
        return self._work_of(record.function, _ADDRESS.sub("", record.body), record.version, self._capability)

    def _see(self, call: _Call) -> _CaseHistory:
        work = self._work(call.record)
        if work.case is None:
            if call.status is None:
                self._leave_out(work.name, work.reason)
            return _CaseHistory(call.when)
        if len(self._cases) > 4 * MAX_CASES:
            self._cut()
        history = self._cases.setdefault(work.case, _CaseHistory(call.when))
        history.last = max(history.last, call.when)
        if len(history.notes) < _MAX_NOTES:
            history.notes.update(dict.fromkeys(work.notes))
        return history

    def _settle(self, call: _Call) -> None:
        history, work, role = self._see(call), self._work(call.record), _role(call.record.function)
        if call.status is None:
            history.notes[f"A process's log ends at {work.name}, with nothing run after it."] = None
            return
        history.failed = min(history.failed or call.when, call.when)
        if self._first_failure is None or call.when < self._first_failure[0]:
            self._first_failure = call.when, None if work.case else work.name
        if work.case:
            outcome = f", in {work.case.label}." if work.case.does_work else "."
        elif call.record.body:
            outcome = f". It is left out: {work.reason}."
        else:
            outcome = ". The log lacks its arguments." if role in ("runs", "prepares") else "."
        key = work.name, call.status, outcome
        if work.case is None and call.record.body and role != "runs" and key not in self._failures:
            self._leave_out(work.name, work.reason)
        when, reason = self._failures.get(key, (call.when, ""))
        self._failures[key] = min(when, call.when), reason or call.reason
        if len(self._failures) > _MAX_FAILURES:
            del self._failures[max(self._failures, key=self._failures.__getitem__)]

    def _leave_out(self, name: str, reason: str, calls: int = 1) -> None:
        if (name, reason) not in self._left_out and len(self._left_out) >= _MAX_LEFT_OUT:
            name, reason = "other calls", f"only {_MAX_LEFT_OUT} kinds are listed"
        self._left_out[name, reason] += calls

    def _cut(self) -> None:
        """Orders the cases, and drops those past the limit. The first failure may have caused the rest."""
        ordered = sorted(self._cases.items(), key=lambda item: item[1].last, reverse=True)
        ordered.sort(key=lambda item: (item[1].failed is None, item[1].failed or ()))
        self._cases = dict(ordered[:MAX_CASES])
        if dropped := sum(max(1, history.calls) for _, history in ordered[MAX_CASES:]):
            self._left_out["earlier calls", f"only {MAX_CASES} distinct cases are kept"] += dropped

    def _finish(self) -> None:
        for writer, splitter in self._splitters.items():
            for record in splitter.finish():
                if record.process is None and record.body and (thread := self._sender_of(writer, record)):
                    record = record._replace(process=thread[0][1], thread=thread[1])
                self._follow(writer, record)
        for call in self._unsettled.values():
            self._settle(call)
        if self._created and not self._cases and not self._left_out:
            note = "The log holds no work to replay, but for making a handle."
            self._cases[HandleCase()] = _CaseHistory(self._when, notes={note: None})
        self._cut()

    def _sender_of(self, writer: str, cut: Record) -> _Thread | None:
        """The log's end took this record's last line. None if what is left cannot be trusted."""
        threads = [thread for thread in self._latest if thread[0][0] == writer]
        if cut.level == "I" and not cut.status:
            whole = _role(cut.function) == "runs" and self._work(cut).case is not None
            return (threads or [((writer, ""), "")])[-1] if whole else None
        callers = [thread for thread in threads if self._latest[thread] == cut.function]
        return callers[0] if len(callers) == 1 else None

    def _notes(self) -> Iterator[str]:
        for (name, status, outcome), (_, reason) in sorted(self._failures.items(), key=lambda item: item[1]):
            because = " ".join("".join(filter(str.isprintable, reason)).split())
            yield f"In the log, {name} failed with {status}{f' ({because})' * bool(because)}{outcome}"
        if self._cases and self.version and self.version < 9000:
            yield f"The log is from cuDNN {version_name(self.version)}, and the replay uses cuDNN 9."
        for history in self._cases.values():
            yield from history.notes

    def target(self, name: str) -> Target:
        """It may have no cases."""
        self._finish()
        left_out = sorted(self._left_out.items(), key=lambda item: (-item[1], item[0]))
        return Target(
            kind="cudnn-log",
            name=name,
            cases=tuple(self._cases),
            left_out=tuple(LeftOut(*what, count) for what, count in left_out),
            missed=self._first_failure[1] if self._first_failure else None,
            notes=tuple(dict.fromkeys(self._notes())),
        )
