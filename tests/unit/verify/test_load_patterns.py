"""How the calls are spread over time: pulses, and the pauses that leave time for a background."""

import time
from types import SimpleNamespace
from unittest.mock import MagicMock

import numpy as np
import pytest

from stressgpu.machine.simulator import device as simulated
from stressgpu.model.cases import GemmCase
from stressgpu.model.events import PulseMeasured, WorkDone
from stressgpu.model.trials import Background, Conditions, Trial
from stressgpu.ops.operation import CaseContext
from stressgpu.ops.registry import operation_for
from stressgpu.verify import load_patterns
from stressgpu.verify.contraction_oracle import ContractionOracle
from stressgpu.verify.mismatches import MismatchError
from tests.support.devices import Tape, open_device

GEMM = GemmCase(dtype="fp32", m=64, n=64, k=64)


@pytest.mark.parametrize(
    ("period", "thorough", "steps"), [(0.06, True, 8), (0.25, True, 4), (3.0, True, 1), (0.06, False, 1)]
)
def test_a_burn_makes_several_steps_even_when_its_time_has_run_out(monkeypatch, period, thorough, steps):
    monkeypatch.setattr(load_patterns.time, "sleep", rests := MagicMock())
    monkeypatch.setattr(load_patterns.Pulse, "_burst", MagicMock(return_value=0.001))
    load_patterns.Pulse(period, thorough)(MagicMock(**{"operands.ring_size": 8}), until=0)
    assert rests.call_count == steps


@pytest.fixture
def card(monkeypatch):
    """A made-up card on a fake clock. `seconds_for` gives the time of one call of a case."""
    state = SimpleNamespace(now=1000.0, busy=0.0, seconds_for=lambda case: 0.002)

    def sleep(seconds):
        state.now += seconds

    def launched(launch):
        state.now += state.seconds_for(launch.case)
        state.busy += state.seconds_for(launch.case)

    def run(seconds, tape=None, **options):
        tape, trial = tape or Tape(), Trial(workload="test", cases=(GEMM,), **options)
        context = CaseContext(
            target=device, trial=trial, until=state.now + seconds, meter=tape.meter(GEMM),
            memory_limit=None, excluded_cases=(), kept={},
        )  # fmt: skip
        context.meter.is_background = trial.is_background
        operation_for(GEMM).run(context)
        context.meter.report()
        assert tape.total("calls") == tape.total("checked_calls") > 0
        return tape.events

    device, state.run = open_device("simulated"), run
    monkeypatch.setattr(time, "monotonic", lambda: state.now)
    monkeypatch.setattr(time, "sleep", sleep)
    monkeypatch.setattr(simulated.SimulatedDevice, "take_time", lambda _: None)
    monkeypatch.setattr(device.fault, "launched", launched)
    return state


def last_pulse(events):
    return [event.pulse for event in events if isinstance(event, PulseMeasured)][-1]


def test_on_a_slow_card_a_pulse_uses_smaller_calls_and_reaches_its_period(card):
    card.seconds_for = lambda case: 0.05 * case.flops / GEMM.flops
    pulse = last_pulse(card.run(1, conditions=Conditions(period=0.015)))
    assert pulse.measured == pytest.approx(0.015, rel=0.01)
    assert 0.3 < pulse.load_seconds / pulse.measured < 0.7


@pytest.mark.parametrize("exact_sizes", [False, True])
def test_a_period_that_cannot_be_reached_is_recorded_as_it_was(card, exact_sizes):
    card.seconds_for = lambda case: 0.0095
    pulse = last_pulse(card.run(1, conditions=Conditions(period=0.004), exact_sizes=exact_sizes))
    assert (pulse.planned, pulse.measured, pulse.load_seconds) == pytest.approx((0.004, 0.012, 0.0095))


@pytest.mark.parametrize(("mode", "share"), [("heavy", 1 / 6), ("set-up", 1), ("light", 1)])
def test_light_work_leaves_most_of_the_time_to_a_heavy_background(card, mode, share):
    events = card.run(3, conditions=Conditions(background=Background(GEMM, mode)))
    assert card.busy / (card.now - 1000) == pytest.approx(share, abs=0.02)
    assert any(event.steady for event in events if isinstance(event, WorkDone)) == (mode == "set-up")


def test_a_background_pauses_and_stops_on_command_and_is_never_timed(card):
    tape = Tape()
    tape.command = lambda: "stop" if card.now > 1006 else "pause" if 1001 < card.now < 1005 else "run"
    events = card.run(10**7, tape, is_background=True)
    assert (card.now, card.busy) == pytest.approx((1006, 2), abs=0.1)
    assert not any(event.steady for event in events)


def test_a_timed_case_lets_the_background_resume_before_it_frees_its_buffers(card):
    tape, steps = Tape(), []
    tape.heartbeat = lambda _, batch_seconds: steps.append("set-up" if batch_seconds is None else "calls")
    card.run(3, tape, conditions=Conditions(background=Background(GEMM, "set-up")))
    assert steps[-2:] == ["calls", "set-up"]


def test_the_background_runs_while_a_timed_case_waits_for_its_first_references(card, monkeypatch):
    tape, steps, waits = Tape(), [], []
    tape.heartbeat = lambda _, batch_seconds: steps.append("set-up" if batch_seconds is None else "calls")
    monkeypatch.setattr(
        ContractionOracle, "confirm_answer", lambda _, current, __: waits.append((current.check, steps[-1]))
    )
    card.run(3, tape, conditions=Conditions(background=Background(GEMM, "set-up")))
    assert waits == [("anchor", "set-up"), ("repeat", "set-up"), ("repeat", "calls")]


@pytest.mark.parametrize(("is_background", "computed"), [(False, 3), (True, 1)])
def test_a_background_computes_the_answer_of_its_anchors_once(card, monkeypatch, is_background, computed):
    tape, device = Tape(), open_device("simulated")
    tape.command, card.seconds_for = lambda: "run", lambda case: 0.2
    monkeypatch.setattr(device, "contract_integers", kernel := MagicMock(wraps=device.contract_integers))
    card.run(75, tape, is_background=is_background)
    assert kernel.call_count == computed


def test_a_backgrounds_later_anchor_still_finds_a_wrong_element(card, monkeypatch):
    def launched(launch):
        card.now += 0.2
        values = launch.output.view(np.float32)
        if card.now > 1010 and (values == values.round()).all():  # only an anchor has whole numbers
            values.flat[101] += 1

    tape = Tape()
    tape.command = lambda: "run"
    monkeypatch.setattr(open_device("simulated").fault, "launched", launched)
    with pytest.raises(MismatchError) as error:
        card.run(75, tape, is_background=True)
    assert (error.value.mismatch.check, error.value.mismatch.index) == ("anchor", 101)
