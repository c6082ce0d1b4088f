"""The load steps of `pulse`."""

from unittest.mock import MagicMock

import pytest

from stressgpu.verify import load_patterns


@pytest.mark.parametrize(
    ("period", "thorough", "steps"), [(0.06, True, 8), (0.25, True, 4), (3.0, True, 1), (0.06, False, 1)]
)
def test_a_burn_makes_several_steps_even_when_its_time_has_run_out(monkeypatch, period, thorough, steps):
    monkeypatch.setattr(load_patterns.time, "sleep", rests := MagicMock())
    monkeypatch.setattr(load_patterns.Pulse, "_burst", MagicMock(return_value=0.001))
    load_patterns.Pulse(period, thorough)(MagicMock(**{"operands.ring_size": 8}), until=0)
    assert rests.call_count == steps
