"""What the workloads ask for, and how it is cut down to a GPU."""

import itertools
import math
from types import SimpleNamespace

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from stressgpu.machine.errors import OutOfMemoryError, UnsupportedError
from stressgpu.model.cases import (
    AttentionCase,
    ConvCase,
    DropoutCase,
    GemmCase,
    MemoryCase,
    RnnCase,
    TensorCase,
)
from stressgpu.model.machine import MIB
from stressgpu.model.trials import Trial
from stressgpu.ops.attention.validation import why_unsupported
from stressgpu.ops.memory import operation as memory
from stressgpu.ops.registry import operation_for
from stressgpu.verify.gpu_limits import flops_limit, require_type, usable_bytes
from stressgpu.workloads.base import DoesNotApplyError
from tests.support.devices import Tape, open_device
from tests.support.event_builders import card
from tests.support.workload_trials import CARDS, LARGEST, SMALLEST, WORKLOADS, gpu_of, trials_of

FLOATS = {"bf16", "fp16", "tf32", "fp32", "fp64"}
DIRECTIONS = {"conv-forward", "conv-backward-data", "conv-backward-filter"}
APIS, LAYOUTS = {"legacy", "graph"}, {"nchw", "nhwc"}
SIZES = {"input", "filter", "groups", "m", "n", "k", "elements", "input_size", "hidden_size", "lengths"}
SIZES |= {"query", "key", "bias", "window"}


def room_on(gpu):
    return usable_bytes(SimpleNamespace(gpu=gpu, free_bytes=lambda: gpu.total_bytes - gpu.process_bytes))


def cases_of(name, *arguments, **options):
    return [case for trial in trials_of(name, *arguments, **options) for case in trial.cases]


def fitted(case, gpu):
    return operation_for(case).fit(room_on(gpu), flops_limit(gpu, case.dtype)).case


def assert_valid(case):
    if isinstance(case, ConvCase):
        per_axis = (case.input[2:], case.filter[2:], case.padding, case.stride, case.dilation)
        assert {len(sizes) for sizes in per_axis} in ({2}, {3}), case
        assert min(*case.input, *case.filter, *case.output, *case.stride, *case.dilation, case.groups) >= 1, (
            case
        )
        assert min(case.padding) >= 0, case
        assert case.input[1] == case.filter[1] * case.groups, case
        assert case.filter[0] % case.groups == 0, case
    elif isinstance(case, RnnCase):
        assert min(case.input_size, case.hidden_size, case.layers, *case.lengths) >= 1, case
        assert list(case.lengths) == sorted(case.lengths, reverse=True), case
    elif isinstance(case, GemmCase):
        assert min(case.m, case.n, case.k) >= 1, case
    elif isinstance(case, AttentionCase):
        assert operation_for(case).why_invalid() is None, case
    else:
        assert case.elements >= 1, case


def all_but_sizes(case):
    return {name: value for name, value in msgspec.to_builtins(case).items() if name not in SIZES}


def every_tensor_case(gpu):
    turns = itertools.product(
        (name for name in WORKLOADS if name != "attention" or gpu.capability >= 80), range(7)
    )
    cases = (
        case for name, turn in turns for case in cases_of(name, gpu, 1.0, turn, round=turn, named=turn == 0)
    )
    return [case for case in cases if isinstance(case, TensorCase)]


@pytest.mark.parametrize("display", [False, True])
@pytest.mark.parametrize("numbers", CARDS, ids=lambda numbers: f"{numbers[0]}GiB")
@pytest.mark.slow
def test_every_workloads_cases_fit_every_gpu(numbers, display):
    gpu = gpu_of(*numbers, display)
    for case in every_tensor_case(gpu):
        smaller = fitted(case, gpu)
        assert_valid(smaller)
        assert 2 * operation_for(smaller).operand_bytes <= room_on(gpu), case
        assert smaller.flops <= flops_limit(gpu, case.dtype), case
        assert all_but_sizes(smaller) == all_but_sizes(case)


@given(st.integers(0, 2**48), st.integers(0, 30), st.integers(0, 40))
@pytest.mark.slow
def test_any_memory_limit_gives_a_valid_case_that_fits_or_says_that_there_is_none(
    seed, bytes_bits, flops_bits
):
    max_bytes = 2**bytes_bits
    for case in [
        *cases_of("shapes", seconds=0.3, seed=seed, named=True, processes=1)[6:],
        *cases_of("gemm"),
        *cases_of("dropout"),
    ]:
        least = operation_for(case).fit(math.inf, 0).case
        assert_valid(least)
        if 2 * operation_for(least).operand_bytes > max_bytes:
            with pytest.raises(OutOfMemoryError, match="MiB of GPU memory"):
                operation_for(case).fit(max_bytes, 2**flops_bits)
        else:
            smaller = operation_for(case).fit(max_bytes, 2**flops_bits).case
            assert_valid(smaller)
            assert 2 * operation_for(smaller).operand_bytes <= max_bytes
            assert smaller.flops <= max(2**flops_bits, least.flops)


def test_a_case_that_just_fits_is_left_alone():
    for case in every_tensor_case(LARGEST):
        assert operation_for(case).fit(2 * operation_for(case).operand_bytes, case.flops).case == case


def test_an_output_is_counted_three_times_and_an_input_once():
    assert operation_for(GemmCase(dtype="int8", m=2, n=3, k=5)).operand_bytes == 10 + 15 + 3 * 4 * 6
    assert (
        operation_for(DropoutCase(dtype="fp16", elements=10, rate=0.5)).operand_bytes == 2 * 20 + 2 * 3 * 20
    )
    for case in cases_of("conv"):
        sizes = {name: tensor.bytes for name, tensor in case.tensors.items()}
        written = {"conv-forward": "y", "conv-backward-data": "x", "conv-backward-filter": "w"}[case.op]
        assert operation_for(case).operand_bytes == sum(sizes.values()) + 2 * sizes[written]


@pytest.mark.parametrize("max_bytes", [MIB, 16 * MIB, 300 * MIB])
def test_shrinking_keeps_the_alignment_that_tensor_cores_need(max_bytes):
    for case in cases_of("gemm"):
        smaller = operation_for(case).fit(max_bytes, math.inf).case
        assert (smaller.m % 16, smaller.n % 16, smaller.k % 16) == (0, 0, 0)
    for case in cases_of("conv"):
        if case.groups == 1:
            assert [size % 8 for size in operation_for(case).fit(max_bytes, math.inf).case.filter[:2]] == [
                0,
                0,
            ]


@pytest.mark.parametrize("numbers", CARDS[2:])
def test_a_display_keeps_one_and_a_half_gigabytes(numbers):
    assert room_on(gpu_of(*numbers)) - room_on(gpu_of(*numbers, display=True)) >= 1.5e9


def test_an_integrated_gpu_leaves_the_host_a_quarter_of_their_memory():
    device, tape = open_device("simulated"), Tape()
    device.gpu = msgspec.structs.replace(device.gpu, integrated=True)
    testable = device.free_bytes() - device.gpu.total_bytes // 4
    case = MemoryCase(step="sweep", share=1)
    memory.sweep(device, case, 0, tape.meter(case))
    tested = tape.events[-1].reached
    assert 0.9 * testable < min(tested, usable_bytes(device)) <= max(tested, usable_bytes(device)) <= testable


def test_a_full_gpu_has_no_room_rather_than_less_than_none():
    assert usable_bytes(SimpleNamespace(gpu=SMALLEST, free_bytes=lambda: MIB)) == 0


@pytest.mark.parametrize(
    ("dtype", "without", "first"), [("bf16", 75, 80), ("tf32", 75, 80), ("int8", 60, 61)]
)
def test_a_type_that_the_gpu_lacks_is_unsupported(dtype, without, first):
    require_type(card(capability=first), dtype)
    with pytest.raises(UnsupportedError, match=f"{dtype} needs compute capability {first / 10}"):
        require_type(card(capability=without), dtype)


@pytest.mark.parametrize("name", WORKLOADS)
def test_a_workload_depends_on_its_seed_and_not_on_which_identical_gpu_runs_it(name):
    assert trials_of(name, card(0), seed=5) == trials_of(name, card(1), seed=5)
    assert not set(cases_of(name, seed=5)) & set(cases_of(name, seed=500))


@pytest.mark.parametrize("name", WORKLOADS)
def test_a_workloads_trials_bear_its_name_fill_its_time_and_survive_json(name):
    trials = trials_of(name, seconds=20.0)
    assert {trial.workload for trial in trials} == {name}
    assert sum(trial.seconds for trial in trials) == pytest.approx(20)
    assert msgspec.json.decode(msgspec.json.encode(trials), type=list[Trial]) == trials


@pytest.mark.parametrize("name", WORKLOADS)
def test_the_shortest_run_still_gives_every_workload_a_case(name):
    assert cases_of(name, seconds=0.0)


def test_contention_does_not_apply_in_exclusive_mode():
    with pytest.raises(DoesNotApplyError, match="compute mode"):
        trials_of("contention", card(exclusive=True))


@pytest.mark.parametrize("turn", range(14))
@pytest.mark.parametrize("gpu", [SMALLEST, LARGEST], ids=["smallest", "largest"])
def test_one_round_of_conv_covers_everything(gpu, turn):
    cases = [fitted(case, gpu) for case in cases_of("conv", gpu, round=turn)]
    wanted = {*itertools.product(DIRECTIONS, FLOATS, APIS), *(("conv-forward", "int8", api) for api in APIS)}
    assert {(case.op, case.dtype, case.api) for case in cases} == wanted
    assert {(case.op, case.api, case.layout) for case in cases} == {
        *itertools.product(DIRECTIONS, APIS, LAYOUTS)
    }
    for direction in DIRECTIONS:
        own = [case for case in cases if case.op == direction]
        assert {len(case.input) - 2 for case in own} == {2, 3}
        assert any(case.groups > 1 for case in own)
        assert any(max(case.stride) > 1 for case in own)
        assert any(max(case.dilation) > 1 for case in own)


@pytest.mark.parametrize("turn", range(12))
def test_one_round_of_rnn_covers_everything(turn):
    cases = [fitted(case, SMALLEST) for case in cases_of("rnn", round=turn)]
    assert {case.dtype for case in cases} == FLOATS
    for cell in ("lstm", "gru"):
        own = [case for case in cases if case.cell == cell]
        assert {case.bidirectional for case in own} == {False, True}
        assert {len(set(case.lengths)) > 1 for case in own} == {False, True}
        assert {case.rebuild for case in own} == {"nothing", "descriptors"}
        # cuDNN applies dropout only between layers.
        assert any(case.layers > 1 and case.dropout > 0 for case in own)


def test_gemm_covers_every_type():
    assert {case.dtype for case in cases_of("gemm")} == {*FLOATS, "int8", "e4m3", "e5m2"}
    assert {case.dtype for case in cases_of("gemm", SMALLEST)} == {*FLOATS, "int8"}


def test_pulse_sweeps_from_a_millisecond_to_seconds_on_all_gpus_at_once():
    trials = trials_of("pulse", seconds=18.0)
    periods = [trial.conditions.period for trial in trials]
    assert min(periods) <= 0.001 and max(periods) >= 2
    assert all(trial.conditions.together and trial.seconds >= trial.conditions.period for trial in trials)


@pytest.mark.parametrize("named", [False, True])
def test_random_shapes_are_valid_for_many_seeds(named):
    cases = [case for seed in range(150) for case in cases_of("shapes", seed=seed, named=named, processes=1)]
    for case in cases:
        assert_valid(case)
    assert {case.op for case in cases} == {
        *DIRECTIONS,
        "rnn",
        *["attention-forward", "attention-backward"] * named,
    }


@pytest.mark.parametrize("named", [False, True])
def test_shapes_hunts_with_odd_sizes_huge_tensors_and_every_engine_only_when_named(named):
    *of_attention, trial = trials_of("shapes", seconds=30.0, named=named)
    assert len(of_attention) == named
    convolutions = [fitted(case, LARGEST) for case in trial.cases if isinstance(case, ConvCase)]
    assert trial.conditions.every_engine == named
    assert any(case.filter[1] % 8 for case in convolutions) == named
    assert any(math.prod(case.input) > 2**31 for case in convolutions) == named


def test_a_search_covers_attentions_options_and_tile_boundaries_with_hostile_data_on_every_engine():
    trial = trials_of("shapes", seconds=20.0, named=True)[0]
    assert trial.conditions.every_engine and {case.data for case in trial.cases} == {"all"}
    for cases in (trial.cases[:50], trial.cases[50:100]):  # in any stretch
        plain = [case for case in cases if not (case.causal or case.padded)]
        assert len({(case.op, case.key[2] % 128) for case in plain if case.key[2] % 64 == 0}) == 4
    # NVIDIA's release notes report wrong results for one query with a causal mask and grouped heads.
    decoding = [case for case in trial.cases[:200] if case.query[2] == 1 < case.key[2] and case.causal]
    assert sum(case.op == "attention-forward" and case.query[1] > case.key[1] for case in decoding) >= 3
    labels = " ".join(case.label for case in trial.cases)
    assert all(
        word in labels for word in ("window", "padded", "bias", "dropout", "unified", "x1x64 ", "x256 ")
    )


@pytest.mark.parametrize("numbers", CARDS[2:])
def test_a_default_burn_has_only_ordinary_attention_that_the_gpu_supports(numbers):
    gpu = gpu_of(*numbers)
    cases = [fitted(case, gpu) for case in cases_of("attention", gpu)]
    assert {(case.data, case.key[2] % 128, why_unsupported(case, gpu.capability)) for case in cases} == {
        ("ordinary", 0, None)
    }
    for op in ("attention-forward", "attention-backward"):
        labels = " ".join(case.label for case in cases if case.op == op)
        assert all(
            word in labels
            for word in ("bf16", "fp16", "causal", "window", "padded", "bias", "dropout", "x64 ")
        )


def test_attention_does_not_apply_before_ampere():
    with pytest.raises(DoesNotApplyError, match=r"compute capability 8\.0"):
        trials_of("attention", gpu_of(*CARDS[1]))


@pytest.mark.parametrize(
    ("seconds", "has_spare_ram", "widths"),
    [(4, True, [400]), (12, True, [1152]), (30, True, [1152, 400, 512, 1152]), (30, False, [512, 400])],
)
def test_a_burn_has_only_the_large_rnns_that_it_has_the_time_and_ram_to_check(seconds, has_spare_ram, widths):
    trials = trials_of("rnn", seconds=seconds, has_spare_ram=has_spare_ram)
    assert [case.hidden_size for trial in trials for case in trial.cases if case.hidden_size > 192] == widths
