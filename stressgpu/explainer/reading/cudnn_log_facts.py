"""What failed in a cuDNN 7, 8 or 9 log, and on what. It keeps no record once the next has begun."""

import math
import re

from stressgpu.explainer.reading.error_codes import cuda_error_in, cudnn_status, cudnn_version
from stressgpu.model.text_facts import Failure, NamedGpu

HEADER = re.compile(r"([IWE])! CuDNN \(v(\d{4,6})\b[^)]{0,20}\) function (\w{1,100})\(\) called:")
_FIELD = re.compile(r"i! +(dimA|status|deviceName|deviceVer|driverVer): type=\w+; val=(.{1,200}?);")
_ERROR = re.compile(r"[we]! +Error: (CUDNN_STATUS_[A-Z_]{3,60});(?: Reason: (.{1,240}))?")
# A library asks these what an engine can do, so a refusal is an answer and not a failure.
_ASKS = re.compile(r"Finalize|GetAttribute|WorkspaceSize|Algorithm")
_REFUSAL = re.compile(r"NOT_SUPPORTED(?!_(?:SUBLIBRARY|RUNTIME|INCOMPATIBLE))|BAD_PARAM|ARCH_MISMATCH")
_PREPARES = re.compile(r"Create|Get|Find|Set|Finalize")
_AFTERMATH = re.compile(r"cudnn(?:Get(?:Last)?ErrorString|\w*Destroy\w*|GraphLibraryConfigInit)")
# The calls from which `repro` makes a case.
REPLAYED = re.compile(
    r"cudnn(?:Create$|(?:Get|Find)?Convolution(?:Forward|Backward(?:Data|Filter))|RNN(?:Forward|Backward)|"
    r"Dropout(?:For|Back)ward|SetDropoutDescriptor|Backend(?:Execute|Finalize))"
)
_MOST_FAILURES, _MOST_SHAPES = 16, 16


class ApiLog:
    def __init__(self) -> None:
        self.calls, self.version, self.has_work = 0, "", False
        self.failures: dict[tuple[str | None, str], Failure] = {}
        self._fields: dict[str, str] = {}
        # By letter, since another process's information may land inside a record of errors.
        self._records: dict[str, str] = {}
        self._working: str | None = None  # the last call that could have failed
        self._shapes: list[str] = []  # of the last call that had any
        self._shapes_are_old = False
        self._failing_shapes: list[str] | None = None

    def begin(self, header: re.Match[str]) -> None:
        letter, number, call = header.groups()
        self._records[letter.lower()] = call
        self.version = self.version or cudnn_version(int(number))
        if letter == "I":
            self.calls += 1
            self.has_work = self.has_work or (bool(REPLAYED.match(call)) and not _PREPARES.search(call))
            self._shapes_are_old = True
            if not _AFTERMATH.match(call):
                self._working = call

    def inform(self, line: str) -> None:
        if not (found := _FIELD.match(line)):
            return
        name, value = found.groups()
        if name == "dimA":
            if self._shapes_are_old:
                self._shapes, self._shapes_are_old = [], False
            if len(self._shapes) < _MOST_SHAPES:
                self._shapes.append(value)
        elif name != "status":
            self._fields[name] = value
        # Before version 8.3 a log has no errors, but a program that meets one asks for its name.
        elif (status := cudnn_status(value)) and not self._has_failed_with(status):
            self._fail(self._working, status, None)

    def complain(self, line: str) -> None:
        if found := _ERROR.match(line):
            self._fail(self._records.get(line[0]), found[1], found[2] and " ".join(found[2].split()))

    def _has_failed_with(self, status: str) -> bool:
        return any(status == known for _, known in self.failures)

    def _fail(self, call: str | None, status: str, reason: str | None) -> None:
        if status.endswith("SUCCESS") or (_ASKS.search(call or "") and _REFUSAL.search(status)):
            return
        known = self.failures.get((call, status))
        # The first reason is the deepest.
        if (known and known.reason) or len(self.failures) >= _MOST_FAILURES:
            return
        beneath = cuda_error_in(reason or "")
        self.failures[call, status] = Failure(status=status, cuda_error=beneath, call=call, reason=reason)
        if self._failing_shapes is None:
            self._failing_shapes = list(self._shapes)

    @property
    def largest_tensor(self) -> tuple[int, ...]:
        """Of the call that failed, or else of the last."""
        written = self._shapes if self._failing_shapes is None else self._failing_shapes
        shapes = (tuple(map(int, re.findall(r"[0-9]{1,12}", shape))) for shape in written)
        return max(shapes, key=math.prod, default=())

    def _number(self, name: str) -> int | None:
        return int(value) if (value := self._fields.get(name, "")).isdecimal() and len(value) < 7 else None

    @property
    def card(self) -> NamedGpu | None:
        name, version = self._fields.get("deviceName"), self._number("deviceVer")
        return NamedGpu(name=name.strip('"'), capability=version and version // 10) if name else None

    @property
    def driver_cuda(self) -> int | None:
        return self._number("driverVer")
