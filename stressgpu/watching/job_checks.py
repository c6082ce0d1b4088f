"""Follows `--check` while the job runs: takes the kernel's findings, records faults, and saves their data."""

import asyncio
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path

import psutil
from msgspec.structs import replace

from stressgpu.model.cases import TENSORS_FOLDER, GraphWork
from stressgpu.model.events import Event, FaultSeen, WarningIssued, WorkIncomplete
from stressgpu.model.faults import Fault
from stressgpu.ops.graph import saved_tensors
from stressgpu.ops.registry import operation_for
from stressgpu.readers import record_layout as layout
from stressgpu.readers.job_records import ProcessRecord, RecordedCall
from stressgpu.report.wording import counted
from stressgpu.watching.check_memory import CheckMemory, Finding
from stressgpu.watching.judging import NotFinite, judge_difference, judge_not_finite, place_of

_MAX_SAVED_CALLS = 3
_NEXT_STEP_FOR_BAD_INPUT = (
    "With fp16 loss scaling this is normal. Otherwise, look at the code that computes that input. "
    "To test the hardware, run `stressgpu burn`."
)


class JobChecks:
    """`record_of` returns the record of a process id."""

    def __init__(
        self,
        memory: CheckMemory,
        folder: Path,
        record_of: Callable[[int], ProcessRecord | None],
        record: Callable[[Event], None],
    ) -> None:
        self._memory, self._folder, self._record_of, self._record = memory, folder, record_of, record
        self._saved: dict[str, Fault] = {}  # by `error_and_place_key`
        self._counts, self._first_calls = Counter[str](), dict[str, RecordedCall]()  # by what they showed
        self._bad_inputs: dict[str, tuple[RecordedCall, str]] = {}  # the first and the latest
        self._known: dict[tuple[int, str], int] = {}  # the numbers that were last read from each area
        self._first_fault_time: float | None = None

    async def poll(self) -> None:
        for area, pid in self._memory.owners().items():
            has_ended = not psutil.pid_exists(pid)
            findings, header = self._memory.take_findings(area), self._memory.header(area)
            for kind in ("missed", "missed_overflows"):
                self._counts[kind] += getattr(header, kind) - self._known.get((area, kind), 0)
                self._known[area, kind] = getattr(header, kind)
            self._note_bad_input(area, pid, "first", header.first_bad_input)
            self._note_bad_input(area, pid, "latest", header.latest_bad_input)
            while findings:
                await self._judge(pid, findings.pop(0))
            if has_ended:
                self._memory.release(area)
                self._known = {key: number for key, number in self._known.items() if key[0] != area}

    def _note_bad_input(self, area: int, pid: int, which: str, note: layout.BadInput) -> None:
        if note.call.number == self._known.get((area, which), 0) or not (record := self._record_of(pid)):
            return
        self._known[area, which], call = note.call.number, record.describe(note.call)
        known = self._bad_inputs.get(which)
        if not known or (call.time < known[0].time) == (which == "first"):
            self._bad_inputs[which] = call, call.work.names.get(note.id, "a tensor")

    async def _judge(self, pid: int, finding: Finding) -> None:
        if (record := self._record_of(pid)) is None:
            self._counts["missed"] += 1
            return
        call, fault = record.describe(finding.found.call), None
        if finding.found.kind == layout.DIFFERS:
            fault = judge_difference(call, finding)
        elif finding.found.kind == layout.TOO_LARGE:
            self._count("too-large", call)
        else:
            judged = await asyncio.to_thread(judge_not_finite, call, finding)
            self._count(judged.explanation.kind, call)
            fault = await asyncio.to_thread(self._with_saved_data, judged) if judged.fault else None
        if fault:
            self._first_fault_time = min(call.time, self._first_fault_time or call.time)
            self._record(FaultSeen(fault=fault))

    def _count(self, kind: str, call: RecordedCall) -> None:
        self._counts[kind] += 1
        self._first_calls.setdefault(kind, call)

    def _with_saved_data(self, judged: NotFinite) -> Fault:
        """Saves the tensors of the first few kinds of fault. Triage gives any other generated data."""
        fault = judged.fault
        assert fault and isinstance(fault.case, GraphWork)
        if earlier := self._saved.get(fault.error_and_place_key):
            return earlier
        reason = f"only {_MAX_SAVED_CALLS} calls are saved"
        if len(self._saved) < _MAX_SAVED_CALLS:
            folder = self._folder.absolute() / TENSORS_FOLDER / str(len(self._saved) + 1)
            try:
                saved_tensors.save(folder, judged.tensors)
                case = replace(fault.case, data="saved", tensors_folder=str(folder))
                return self._saved.setdefault(fault.error_and_place_key, replace(fault, case=case))
            except OSError as error:
                reason = str(error.strerror)
        detail = f"{fault.detail} Its tensors were not saved: {reason}."
        unsaved = replace(fault, case=operation_for(fault.case).with_ordinary_data(), detail=detail)
        return self._saved.setdefault(fault.error_and_place_key, unsaved)

    def _first(self, kind: str) -> str:
        call = self._first_calls[kind]
        return f"The first was {place_of(call)}: {call.work.label}."

    def notes(self) -> Iterator[str]:
        """Yields a sentence for each kind of finding that is not a fault."""
        if count := self._counts["overflow"]:
            yield (
                f"{counted(count, 'call')} overflowed, which is not a fault. With fp16 loss scaling it is "
                f"normal. {self._first('overflow')}"
            )
        if count := self._counts["missed_overflows"]:
            yield (
                f"{counted(count, 'more call')} gave infinity in fp16, but no NaN. They were not examined, "
                "because too many came at once."
            )
        if count := self._counts["undefined"]:
            yield (
                f"{counted(count, 'call')} gave NaN or infinity where the result is not defined, "
                f"as in padding or a fully masked row. That is not a fault. {self._first('undefined')}"
            )

    def closing_events(self) -> Iterator[Event]:
        """Yields what the user should know once the job has ended, and what prevents a pass."""
        yield from self._bad_input_warning()
        if count := self._counts["missed"]:
            message = (
                f"{counted(count, 'call')} gave NaN or infinity and could not be examined, because the "
                "memory for saved tensors was full."
            )
            yield WorkIncomplete(
                gpu=None, message=message, next_step="Run again with a larger `--check-memory`."
            )
        unexplained = {
            "too-large": (
                "their tensors did not fit in the memory for saving them",
                "Run again with a larger `--check-memory`.",
            ),
            "unknown": (
                "stressgpu has no reference for that work",
                "Check the sizes of that layer's values, and test the hardware with `stressgpu burn`.",
            ),
        }
        for kind, (reason, step) in unexplained.items():
            if count := self._counts[kind]:
                message = (
                    f"{counted(count, 'call')} gave NaN or infinity from finite inputs. This could be "
                    f"an overflow or a fault: {reason}. {self._first(kind)}"
                )
                yield WorkIncomplete(gpu=None, message=message, next_step=step)

    def _bad_input_warning(self) -> Iterator[WarningIssued]:
        """NaN that a faulty call gave spreads to later calls, and is then no news."""
        if not (first := self._bad_inputs.get("first")) or first[0].time >= (
            self._first_fault_time or float("inf")
        ):
            return
        places = {
            call.time: f"the input `{name}` of {place_of(call)} ({call.work.label})"
            for call, name in (first, self._bad_inputs.get("latest", first))
        }
        earliest, *later = places.values()
        message = f"NaN or infinity was first seen in {earliest}, so that call did not cause it."
        message += "".join(
            f" After calls with finite inputs, it last appeared in {place}." for place in later
        )
        yield WarningIssued(gpu=None, message=message, next_step=_NEXT_STEP_FOR_BAD_INPUT)
