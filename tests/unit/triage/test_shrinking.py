"""Shrinking keeps a case valid and failing, and finds a threshold in few tries."""

import asyncio
import json
import math

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from stressgpu.model.cases import Case, ConvBackwardData, DropoutCase, Engine, RnnCase
from stressgpu.model.faults import Fault, Mismatch
from stressgpu.triage.shrinking import fails_alike, shrink
from stressgpu.workloads.network_layers import convolution, ragged
from tests.support.paths import ROOT

LARGE = msgspec.convert(json.loads((ROOT / "docs/cases/cudnn-9.14-large-3d.json").read_bytes())["case"], Case)


def shrunk(case, is_failing):
    tried = []

    async def fails(candidate):
        tried.append(candidate)
        return is_failing(candidate)

    async def search():
        return [each async for each in shrink(case, fails)]

    return [case, *asyncio.run(search())][-1], tried


def test_an_overflow_is_brought_to_within_a_tenth_of_its_threshold():
    smallest, tried = shrunk(LARGE, lambda case: math.prod(case.input) > 2**30)
    assert 2**30 < math.prod(smallest.input) < 1.1 * 2**30
    assert (smallest.engine, smallest.dtype, smallest.layout) == (LARGE.engine, "bf16", "nchw")
    assert len(tried) == len(set(tried)) < 50


def test_what_the_fault_needs_is_kept_and_the_rest_goes():
    case = convolution(
        ConvBackwardData, "fp16", (32, 64, 56, 56), 128, dilation=2, groups=4, engine=Engine(7)
    )
    smallest, _ = shrunk(case, lambda each: each.groups > 1 and each.filter[1] % 8 == 0)
    assert (smallest.input, smallest.filter, smallest.groups) == ((1, 16, 5, 5), (2, 8, 3, 3), 2)


def test_a_fault_of_one_shape_alone_is_left_as_it_is():
    smallest, tried = shrunk(LARGE, lambda case: case == LARGE)
    assert smallest == LARGE and tried


@pytest.mark.parametrize(
    ("case", "is_failing", "expected"),
    [
        (
            RnnCase(
                dtype="fp32", cell="gru", input_size=96, hidden_size=192, lengths=ragged(32, 24), layers=3
            ),
            lambda case: case.layers > 1 and len(set(case.lengths)) > 1,
            {"layers": 2, "hidden_size": 1, "input_size": 1, "lengths": (24, 24, 23)},
        ),
        (DropoutCase(dtype="fp32", elements=10**6, rate=0.5), lambda case: True, {"elements": 4096}),
    ],
)
def test_rnns_and_dropouts(case, is_failing, expected):
    smallest, _ = shrunk(case, is_failing)
    assert {name: getattr(smallest, name) for name in expected} == expected


@given(
    st.tuples(st.integers(1, 9), st.integers(1, 20), st.integers(9, 40), st.integers(9, 40)),
    st.tuples(st.integers(1, 4), st.integers(1, 3), st.integers(1, 2), st.integers(1, 6)),
    st.randoms(use_true_random=False),
)
def test_every_candidate_is_a_possible_convolution_and_a_smaller_one(sizes, how, draw):
    (batch, channels, *space), (kernel_size, stride, dilation, groups) = sizes, how
    shape = (batch, channels * groups, *space)
    case = convolution(ConvBackwardData, "fp32", shape, 5 * groups, kernel_size, stride, dilation, groups)
    for each in shrunk(case, lambda _: draw.random() < 0.4)[1]:
        assert min(each.output) >= 1 and each.flops <= case.flops and each != case
        assert each.input[1] == each.filter[1] * each.groups and each.filter[0] % each.groups == 0


STATUS = Fault(kind="status", detail="", call="cudnnRNNForward", status="EXECUTION_FAILED", case=LARGE)
ILLEGAL = replace(STATUS, cuda_error="cudaErrorIllegalAddress (700)")


def wrong(check, **how):
    return Fault(kind="mismatch", detail="", case=LARGE, mismatch=Mismatch(check=check, tensor="y", **how))


@pytest.mark.parametrize(
    ("one", "other", "alike"),
    [
        (STATUS, replace(STATUS, call="cudnnSetDropoutDescriptor"), False),
        (STATUS, ILLEGAL, False),
        (ILLEGAL, replace(ILLEGAL, call="cudnnRNNBackwardData_v8"), True),
        (STATUS, replace(STATUS, case=replace(LARGE, engine=Engine(0))), False),
        (wrong("anchor"), wrong("repeat", index=3), True),
        (wrong("anchor"), wrong("guard"), False),
        (wrong("anchor"), wrong("anchor", buffer_fails_pattern_test=True), False),
    ],
)
def test_a_smaller_case_must_fail_in_the_same_way(one, other, alike):
    assert fails_alike(one, other) is alike
