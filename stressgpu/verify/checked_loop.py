"""The checked loop. It compares every output of every call with the right answer, and then poisons it."""

import itertools
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Protocol

from msgspec.structs import replace

from stressgpu.machine.buffers import EQUAL_BITS, Pending, Slots, Tolerance
from stressgpu.machine.errors import CallFailedError, UnsupportedError, refusals_as_unsupported
from stressgpu.machine.protocols import Device
from stressgpu.model.cases import TensorCase
from stressgpu.model.dtypes import FORMATS
from stressgpu.model.faults import Mismatch
from stressgpu.model.seeds import MAX_ROUNDS, ROUNDS_PER_ANCHOR, derive
from stressgpu.verify.mismatches import MismatchError, fails_pattern_test, in_tensor
from stressgpu.verify.operands import Operands, poison
from stressgpu.verify.oracle import Oracle, Round
from stressgpu.verify.work_meter import WorkMeter

_ROUND_SECONDS = 2.0
BATCH_SECONDS = 0.02

# It submits calls until the given time. It returns True to end the case early.
LoadPattern = Callable[["CheckedLoop", float], bool | None]


class UndeclaredTransformError(Exception):
    """An engine whose results were expected to be exact uses FFT or Winograd. Run the case again."""


@dataclass(frozen=True)
class _Batch:
    launches: int
    calls: int
    comparisons: list[tuple[Slots, Pending]]


def run_steadily(loop: "CheckedLoop", until: float, interrupted: Callable[[], bool] = lambda: False) -> None:
    """The steady load pattern. It keeps two batches in flight, so that the GPU never waits for the host."""
    for submitted in itertools.count(1):
        started = time.monotonic()
        loop.submit(loop.batch_size)
        now = time.monotonic()
        # From the third on, a submission waits for an earlier batch, and so shows how long one takes.
        if loop.batch_size == 1 or (submitted > 2 and now - started < BATCH_SECONDS / 2):
            loop.batch_size = min(2 * loop.batch_size, loop.operands.ring_size)
        if (now >= until and submitted >= 2) or interrupted():
            return


class Checkable(Protocol):
    """What the checked loop needs from an operation."""

    @property
    def case(self) -> TensorCase: ...

    @property
    def operand_bytes(self) -> int: ...

    def oracle(self, device: Device, scratch_limit: int) -> Oracle: ...


class CheckedLoop:
    """Prepares a case in at most `max_bytes` of GPU memory. `run` launches it and checks every output."""

    def __init__(
        self, device: Device, operation: Checkable, max_bytes: int, meter: WorkMeter, shifted: bool = False
    ) -> None:
        self._device, self.meter, self._created = device, meter, time.monotonic()
        meter.case = operation.case
        meter.preparing()
        with meter.waiting():
            with refusals_as_unsupported():
                self.oracle = operation.oracle(device, max(0, max_bytes - operation.operand_bytes))
            if meter.is_background:
                self.oracle.reuse_first_anchor()  # computing an answer would interrupt the full load
            plans = self.oracle.plans
            self.case = meter.case = plans[0].case
            scratch = {name: max(plan.scratch[name] for plan in plans) for name in plans[0].scratch}
            self.operands = Operands(
                device, self.oracle.inputs, self.oracle.outputs, scratch, max_bytes, shifted
            )
        self.batch_size = 1
        self._rings = itertools.cycle(self.operands.rings)
        self._in_flight: deque[_Batch] = deque()
        self._tolerances: Mapping[str, Tolerance] = {}
        self._round: Round

    def run(
        self,
        until: float,
        load_pattern: LoadPattern = run_steadily,
        steady: bool = False,
        input_seed: int | None = None,
    ) -> None:
        """Makes each of the oracle's checks once, and continues with new inputs until `until`."""
        checks, min_seconds = self.oracle.checks, (until - self._created) / 2
        rounds = itertools.starmap(self.oracle.round, self._rounds(input_seed))
        try:
            for number, (current, following) in enumerate(itertools.pairwise(rounds)):
                # An anchor's whole numbers do not use the low bits, so repeat rounds get most of the time.
                brief = current.check == "anchor" and len(checks) > 1
                self.oracle.start_reference(current)
                if number + 1 < len(checks) or time.monotonic() + _ROUND_SECONDS < until:
                    self.oracle.start_reference(following)
                with self.meter.waiting():
                    self._begin(current)
                if number == 0:
                    # However long it took to load and compile, the case keeps half of its time.
                    until = max(until, time.monotonic() + min_seconds)
                self.meter.steady(steady and not brief)
                if brief:
                    run_steadily(self, 0)
                elif load_pattern(self, min(until, time.monotonic() + _ROUND_SECONDS)):
                    until = 0.0
                self.drain()
                self.operands.check_untouched(self._round.patterns)
                if number + 1 >= len(checks) and time.monotonic() >= until:
                    break
        except MismatchError as error:
            found = self._with_evidence(error)
            # In an anchor round, the CPU's sample checks our own kernel's answer, and not the library's.
            library_check = "anchor" if self._round.check == "anchor" else "reference"
            may_be_rounding = (
                found.mismatch.check == library_check and not found.mismatch.buffer_fails_pattern_test
            )
            if (
                may_be_rounding
                and found.mismatch.recurs_in_another_buffer is not False
                and self._device.finds_transform(
                    self._round.plan, self.operands.shared, self.operands.rings[0]
                )
            ):
                raise UndeclaredTransformError from None
            raise found from None
        # Freeing the buffers leaves the GPU idle, so a paused background must resume now.
        self.meter.steady(False)
        self.meter.preparing()
        for plan in self.oracle.plans:
            plan.close()

    def submit(self, launches: int) -> None:
        """Queues a batch and its check. Waits only for the batch that last used the same ring."""
        if len(self._in_flight) == len(self.operands.rings):
            self._collect()
        ring = next(self._rings)
        calls = self._launch(ring, launches)
        used = [slots.first(launches) for slots in ring.values()]
        self._in_flight.append(_Batch(launches, calls, [(slots, self._compare(slots)) for slots in used]))

    def drain(self) -> None:
        while self._in_flight:
            self._collect()

    def _rounds(self, replayed: int | None) -> Iterator[tuple[str, int]]:
        """Yields each round's check and seed. Some faults depend on the data, so `replayed` comes early."""
        checks = self.oracle.checks
        cycle = [*checks, *[checks[-1]] * (ROUNDS_PER_ANCHOR - len(checks))]
        rounds = range(0 if replayed is None else MAX_ROUNDS)
        replayed_round = next(
            (number for number in rounds if derive(self.case.seed, number) == replayed), None
        )
        first = None if replayed_round is None else cycle.index(cycle[replayed_round % len(cycle)])
        swapped = {first: replayed_round, replayed_round: first}
        for number, check in enumerate(itertools.cycle(cycle)):
            yield check, derive(self.case.seed, swapped.get(number, number))

    def _begin(self, current: Round) -> None:
        operands, first_use = self.operands, current.plan.calls == 0
        # An anchor is too short for the CPU to finish the next round's reference, so that is set-up too.
        is_set_up = first_use or "anchor" in (current.check, self._round.check)
        self._round, self.meter.input_seed = current, current.seed
        self.meter.fault_case = current.case
        if is_set_up:
            self.meter.steady(False)
            self.meter.preparing()
        operands.fill(current.patterns)
        poison(self._device, operands.expected.values())
        calls, self._tolerances = 0, {}
        if current.check == "repeat" or current.needs_first_output:
            calls = self._launch(operands.expected, 1)
        try:
            if current.check == "anchor":
                self._tolerances = self.oracle.write_answer(current, operands)
            for slots in () if current.limit is None else operands.expected.values():
                if (found := self._device.compare(slots, None, Tolerance(current.limit)).result()).count:
                    raise in_tensor(self._device, "range", slots, found, current.limit)
            self._tolerances = self.oracle.confirm_answer(current, operands) or self._tolerances
        except MismatchError:
            self.meter.checked(calls)
            raise
        if calls:
            self.meter.checked(calls, self.case.flops)
        elif not first_use:
            self.meter.expect()

    def _launch(self, outputs: Mapping[str, Slots], launches: int) -> int:
        plan = self._round.plan
        before = plan.calls
        try:
            plan.launch(self.operands.shared, outputs, launches, self._round.seed)
        except CallFailedError as failure:
            # Some refusals come only with the first call. After a call has worked, a refusal is a fault.
            if failure.means_unsupported and plan.calls == 0:
                raise UnsupportedError(str(failure)) from None
            raise
        finally:
            self.meter.called(plan.calls - before)
        return plan.calls - before

    def _compare(self, slots: Slots) -> Pending:
        name = slots.tensor.name
        return self._device.compare(
            slots, self.operands.expected[name], self._tolerances.get(name, EQUAL_BITS), poison=True
        )

    def _collect(self) -> None:
        batch = self._in_flight.popleft()
        results = [(slots, pending.result()) for slots, pending in batch.comparisons]
        self.meter.checked(batch.calls, batch.launches * self.case.flops)
        for slots, found in results:
            if found.count:
                name = slots.tensor.name
                tolerance = self._tolerances.get(name, EQUAL_BITS).absolute
                error = in_tensor(self._device, self._round.check, slots, found, tolerance)
                error.suspects.append(self.operands.expected[name].buffer)
                raise error

    def _with_evidence(self, error: MismatchError) -> MismatchError:
        """Adds evidence while the buffers exist: checks the inputs, repeats the call, tests the buffer."""
        self.meter.preparing()
        try:
            while self._in_flight:
                self._mismatch_from(self._collect)
            if damaged := self._mismatch_from(lambda: self.operands.check_untouched(self._round.patterns)):
                error = damaged
            elif error.mismatch.check in ("anchor", "repeat"):
                error.mismatch = replace(error.mismatch, recurs_in_another_buffer=self._recurs(error))
            elif error.mismatch.check in ("range", "reference") and self._gives_same_value(error.mismatch):
                error.mismatch = replace(error.mismatch, recurs_in_another_buffer=True)
            if error.suspects:
                is_faulty = any(fails_pattern_test(self._device, buffer) for buffer in error.suspects)
                error.mismatch = replace(error.mismatch, buffer_fails_pattern_test=is_faulty)
        except Exception as further:  # nothing that goes wrong now may hide the mismatch
            error.note = f"Another error occurred while this one was being examined: {further}."
        return error

    def _recurs(self, error: MismatchError) -> bool:
        suspect = error.suspects[0].allocation
        clean = (
            ring
            for ring in self.operands.rings
            if all(s.buffer.allocation is not suspect for s in ring.values())
        )
        ring = next(clean)
        poison(self._device, ring.values())
        if self._round.check == "repeat":  # the wrong result may have been the round's first
            self.meter.checked(self._launch(self.operands.expected, 1))
            self.oracle.mark_undefined(self.operands)
        self._rings = itertools.cycle([ring])
        self.submit(1)
        return self._mismatch_from(self._collect) is not None

    def _gives_same_value(self, wrong: Mismatch) -> bool:
        """Returns whether another call writes the same wrong value as a repeat round's first call did."""
        if self._round.check != "repeat" or wrong.tensor is None or wrong.offset is None:
            return False
        ring = self.operands.rings[0]
        self.meter.checked(self._launch(ring, 1))
        slots = ring[wrong.tensor]
        element = self._device.read(slots.payload().part(wrong.offset, FORMATS[slots.tensor.dtype].size))
        return int.from_bytes(element.tobytes(), "little") == int(wrong.actual or "0", 16)

    @staticmethod
    def _mismatch_from(check: Callable[[], None]) -> MismatchError | None:
        try:
            check()
        except MismatchError as error:
            return error
        return None
