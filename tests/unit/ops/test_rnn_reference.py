"""The RNN reference, against a scalar version of cuDNN's equations and its finite differences."""

import itertools
import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from stressgpu.model.cases import RnnCase
from stressgpu.ops.rnn.reference import WeightLayout, packed_layout, training_step

GRADIENTS = {"x": "dx", "hx": "dhx", "cx": "dcx", "w": "dw"}
seeds = st.integers(0, 2**48 - 1)
each_cell = pytest.mark.parametrize("cell", ["lstm", "gru"])


def rnns(cell):
    return st.builds(
        RnnCase,
        dtype=st.just("fp64"),
        cell=st.just(cell),
        input_size=st.integers(1, 3),
        hidden_size=st.integers(1, 3),
        lengths=st.lists(st.integers(1, 4), min_size=1, max_size=3).map(lambda all_: (*sorted(all_)[::-1],)),
        layers=st.integers(1, 3),
        bidirectional=st.booleans(),
    )


def piece_sizes(case):
    """Of the matrices, then of the biases."""
    matrices = []
    for layer, _ in itertools.product(range(case.layers), range(case.directions)):
        width = case.input_size if layer == 0 else case.directions * case.hidden_size
        matrices += [case.hidden_size * width] * case.gates + [case.hidden_size**2] * case.gates
    return matrices + [case.hidden_size] * len(matrices)


def scattered_layout(case, random):
    """cuDNN may put the pieces in any order, with gaps."""
    sizes, end = piece_sizes(case), 0
    offsets = [0] * len(sizes)
    for piece in random.permutation(len(sizes)):
        offsets[piece] = end + int(random.integers(3))
        end = offsets[piece] + sizes[piece]
    return WeightLayout(end, tuple(offsets[: len(sizes) // 2]), tuple(offsets[len(sizes) // 2 :]))


def problem(case, seed, dropout):
    random = np.random.default_rng(seed)
    layout = scattered_layout(case, random)
    inputs = {
        tensor.name: random.uniform(-1, 1, tensor.shape) for tensor in case.operands(layout.elements)[0]
    }
    masks = 2.0 * random.integers(0, 2, (case.layers - 1, *inputs["dy"].shape)) if dropout else None
    return layout, inputs, masks


def sigmoid(value):
    return 1 / (1 + math.exp(-value))


def naive_step(case, layout, w, slot, x, h, c):
    def linear(number, unit, vector):
        piece = 2 * case.gates * slot + number
        row = layout.matrices[piece] + unit * len(vector)
        return w[layout.biases[piece] + unit] + sum(w[row + at] * value for at, value in enumerate(vector))

    next_h, next_c = [], []
    for unit in range(case.hidden_size):
        wx = [linear(gate, unit, x) for gate in range(case.gates)]
        rh = [linear(case.gates + gate, unit, h) for gate in range(case.gates)]
        if case.cell == "lstm":
            i, f, o = (sigmoid(wx[gate] + rh[gate]) for gate in (0, 1, 3))
            next_c.append(f * c[unit] + i * math.tanh(wx[2] + rh[2]))
            next_h.append(o * math.tanh(next_c[-1]))
        else:
            r, i = (sigmoid(wx[gate] + rh[gate]) for gate in (0, 1))
            next_h.append((1 - i) * math.tanh(wx[2] + r * rh[2]) + i * h[unit])
            next_c.append(0.0)
    return next_h, next_c


def naive_forward(case, layout, inputs, masks):
    """One sequence at a time."""
    w, cx = inputs["w"].tolist(), inputs.get("cx", np.zeros_like(inputs["hx"]))
    y, hy, cy = (np.full(inputs[name].shape, np.nan) for name in ("dy", "hx", "hx"))
    packing = sorted(
        (step, sequence) for sequence, length in enumerate(case.lengths) for step in range(length)
    )
    for sequence, length in enumerate(case.lengths):
        rows = [packing.index((step, sequence)) for step in range(length)]
        below = inputs["x"][rows].tolist()
        for layer in range(case.layers):
            if layer and masks is not None:
                below = (below * masks[layer - 1][rows]).tolist()
            above = [[] for _ in rows]
            for direction in range(case.directions):
                slot = layer * case.directions + direction
                h, c = inputs["hx"][slot, sequence].tolist(), cx[slot, sequence].tolist()
                for step in reversed(range(length)) if direction else range(length):
                    h, c = naive_step(case, layout, w, slot, below[step], h, c)
                    above[step] += h
                hy[slot, sequence], cy[slot, sequence] = h, c
            below = above
        y[rows] = below
    return {"y": y, "hy": hy} | ({"cy": cy} if case.cell == "lstm" else {})


def slope(case, layout, inputs, masks, name, along):
    """Of the loss whose gradients with respect to the outputs are dy, dhy and dcy."""

    def loss(distance):
        outputs = naive_forward(case, layout, inputs | {name: inputs[name] + distance * along}, masks)
        return sum((values * inputs[f"d{output}"]).sum() for output, values in outputs.items())

    return (loss(1e-6) - loss(-1e-6)) / 2e-6


@each_cell
@given(data=st.data(), seed=seeds, dropout=st.booleans())
def test_forward_equals_the_scalar_equations(cell, data, seed, dropout):
    case = data.draw(rnns(cell))
    arguments = problem(case, seed, dropout)
    actual = training_step(case, *arguments)
    for name, expected in naive_forward(case, *arguments).items():
        np.testing.assert_allclose(actual[name], expected, rtol=0, atol=1e-13, err_msg=name)


@each_cell
@settings(max_examples=20)
@given(data=st.data(), seed=seeds, dropout=st.booleans())
def test_gradients_equal_finite_differences_in_a_random_direction(cell, data, seed, dropout):
    case = data.draw(rnns(cell))
    layout, inputs, masks = problem(case, seed, dropout)
    actual = training_step(case, layout, inputs, masks)
    for name in sorted(GRADIENTS.keys() & inputs.keys()):
        along = np.random.default_rng(seed + 1).normal(size=inputs[name].shape)
        expected = slope(case, layout, inputs, masks, name, along)
        assert (actual[GRADIENTS[name]] * along).sum() == pytest.approx(expected, abs=1e-6), name


@each_cell
def test_every_gradient_of_a_ragged_stacked_bidirectional_network(cell):
    case = RnnCase(
        dtype="fp64", cell=cell, input_size=2, hidden_size=1, lengths=(3, 1), layers=2, bidirectional=True
    )
    layout, inputs, masks = problem(case, 7, dropout=True)
    actual = training_step(case, layout, inputs, masks)
    for name in sorted(GRADIENTS.keys() & inputs.keys()):
        units = np.eye(inputs[name].size).reshape(-1, *inputs[name].shape)
        expected = [slope(case, layout, inputs, masks, name, unit) for unit in units]
        np.testing.assert_allclose(actual[GRADIENTS[name]].ravel(), expected, atol=1e-8, err_msg=name)


@each_cell
def test_a_step_gives_the_declared_outputs_and_leaves_its_inputs_alone(cell):
    case = RnnCase(dtype="fp64", cell=cell, input_size=2, hidden_size=3, lengths=(3, 2), layers=2)
    for variant in (case, replace(case, bidirectional=True)):
        layout, inputs, _ = problem(variant, 1, dropout=False)
        outputs = training_step(variant, layout, inputs)
        declared = {tensor.name: tensor.shape for tensor in variant.operands(layout.elements)[1]}
        assert {name: values.shape for name, values in outputs.items()} == declared
        np.testing.assert_equal(inputs, problem(variant, 1, dropout=False)[1])


@given(rnns("lstm") | rnns("gru"))
def test_the_packed_layout_is_matrices_then_biases_with_no_gaps(case):
    layout = packed_layout(case)
    ends = list(itertools.accumulate(piece_sizes(case), initial=0))
    assert [*layout.matrices, *layout.biases, layout.elements] == ends
    assert layout.elements == case.weights
