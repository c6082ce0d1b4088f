"""The sentences that describe a wrong value."""

import pytest
from msgspec.structs import replace

from stressgpu.model.faults import Mismatch
from stressgpu.verify.mismatches import describe

ONE = Mismatch(check="pattern", offset=64, expected="0x00", actual="0x10", second_read="0x10")
START = "The GPU memory test read wrong data: "


@pytest.mark.parametrize(
    ("changes", "rest"),
    [
        ({}, "1 wrong value at byte 64. Expected 0x00, got 0x10. A second read agreed."),
        (
            {"wrong": 2000, "second_read": "0x00"},
            "2,000 wrong values, the first at byte 64. Expected 0x00, got 0x10. A second read gave 0x00.",
        ),
        (
            {"second_read": None, "unwritten": True},
            "1 wrong value at byte 64. Expected 0x00, got 0x10 (the value was never written).",
        ),
    ],
)
def test_a_wrong_value_is_described_with_its_place_and_each_value_read(changes, rest):
    assert describe(replace(ONE, **changes)) == START + rest
