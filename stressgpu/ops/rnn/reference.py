"""Computes a training step of an LSTM or GRU in float64, with cuDNN's equations, gate order and packing."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from stressgpu.model.cases import RnnCase
from stressgpu.reference.bit_patterns import Array


@dataclass(frozen=True)
class WeightLayout:
    """Where each matrix and bias starts, ordered by layer, then direction, then input before recurrent."""

    elements: int
    matrices: tuple[int, ...]
    biases: tuple[int, ...]


def packed_layout(case: RnnCase) -> WeightLayout:
    """Returns the layout with all the matrices first and then all the biases, with no gaps."""
    sizes = [
        case.hidden_size * width
        for layer in range(case.layers)
        for width in (case.width_into(layer), case.hidden_size) * case.directions
        for _ in range(case.gates)
    ]
    offsets = np.cumsum([0, *sizes, *[case.hidden_size] * len(sizes)]).tolist()
    return WeightLayout(offsets[-1], tuple(offsets[: len(sizes)]), tuple(offsets[len(sizes) : -1]))


def _sigmoid(values: Array) -> Array:
    result: Array = 0.5 + 0.5 * np.tanh(0.5 * values)
    return result


class _Direction:
    """One direction of one layer. It keeps what the backward pass needs."""

    def __init__(
        self, case: RnnCase, layout: WeightLayout, weights: Array, layer: int, direction: int
    ) -> None:
        self.case, self.slot = case, layer * case.directions + direction
        first, hidden = 2 * case.gates * self.slot, case.hidden_size

        def indices(offsets: tuple[int, ...], recurrent: int, size: int) -> Array:
            starts = offsets[first + recurrent * case.gates :][: case.gates]
            return np.concatenate([np.arange(start, start + size) for start in starts])

        self.indices = (
            indices(layout.matrices, 0, hidden * case.width_into(layer)).reshape(case.gates * hidden, -1),
            indices(layout.matrices, 1, hidden * hidden).reshape(case.gates * hidden, -1),
            indices(layout.biases, 0, hidden),
            indices(layout.biases, 1, hidden),
        )
        self.w, self.r, self.w_bias, self.r_bias = (weights[index] for index in self.indices)
        # Step t holds one row for each sequence longer than t.
        counts = [sum(length > step for length in case.lengths) for step in range(case.lengths[0])]
        ends = np.cumsum(counts)
        self.steps = [(slice(end - count, end), count) for end, count in zip(ends, counts, strict=True)]
        if direction:
            self.steps.reverse()
        self.saved: list[tuple[Array, ...]] = []

    def forward(self, x: Array, h: Array, c: Array) -> Array:
        """Advances h and c in place."""
        self.x, self.previous = x, np.empty((len(x), self.case.hidden_size))
        y, from_input = np.empty_like(self.previous), x @ self.w.T + self.w_bias
        for rows, active in self.steps:
            self.previous[rows] = h[:active]
            recurrent = h[:active] @ self.r.T + self.r_bias
            total = np.split(from_input[rows] + recurrent, self.case.gates, axis=1)
            if self.case.cell == "lstm":
                in_gate, forget_gate, candidate, out_gate = (
                    _sigmoid(total[0]),
                    _sigmoid(total[1]),
                    np.tanh(total[2]),
                    _sigmoid(total[3]),
                )
                previous_c = c[:active].copy()
                c[:active] = forget_gate * previous_c + in_gate * candidate
                tanh_c = np.tanh(c[:active])
                h[:active] = out_gate * tanh_c
                self.saved.append((in_gate, forget_gate, candidate, out_gate, previous_c, tanh_c))
            else:
                reset, update = _sigmoid(total[0]), _sigmoid(total[1])
                recurrent_part = recurrent[:, -self.case.hidden_size :]
                candidate = np.tanh(from_input[rows, -self.case.hidden_size :] + reset * recurrent_part)
                h[:active] = (1 - update) * candidate + update * h[:active]
                self.saved.append((reset, update, candidate, recurrent_part))
            y[rows] = h[:active]
        return y

    def backward(self, dy: Array, dh: Array, dc: Array, dw: Array) -> Array:
        """Updates dh and dc in place, writes this direction's part of dw, and returns dx."""
        d_from_input = np.empty((len(dy), len(self.w)))
        d_recurrent = np.empty_like(d_from_input)
        for (rows, active), saved in zip(reversed(self.steps), reversed(self.saved), strict=True):
            d_out = dh[:active] + dy[rows]
            if self.case.cell == "lstm":
                in_gate, forget_gate, candidate, out_gate, previous_c, tanh_c = saved
                d_cell = dc[:active] + d_out * out_gate * (1 - tanh_c**2)
                d_from_input[rows] = d_recurrent[rows] = np.hstack(
                    [
                        d_cell * candidate * in_gate * (1 - in_gate),
                        d_cell * previous_c * forget_gate * (1 - forget_gate),
                        d_cell * in_gate * (1 - candidate**2),
                        d_out * tanh_c * out_gate * (1 - out_gate),
                    ]
                )
                dc[:active] = d_cell * forget_gate
                dh[:active] = d_recurrent[rows] @ self.r
            else:
                reset, update, candidate, recurrent_part = saved
                d_candidate = d_out * (1 - update) * (1 - candidate**2)
                d_reset = d_candidate * recurrent_part * reset * (1 - reset)
                d_update = d_out * (self.previous[rows] - candidate) * update * (1 - update)
                d_from_input[rows] = np.hstack([d_reset, d_update, d_candidate])
                d_recurrent[rows] = np.hstack([d_reset, d_update, d_candidate * reset])
                dh[:active] = d_recurrent[rows] @ self.r + d_out * update
        gradients = (
            d_from_input.T @ self.x,
            d_recurrent.T @ self.previous,
            d_from_input.sum(0),
            d_recurrent.sum(0),
        )
        for index, gradient in zip(self.indices, gradients, strict=True):
            dw[index] = gradient
        dx: Array = d_from_input @ self.w
        return dx


def training_step(
    case: RnnCase, layout: WeightLayout, inputs: Mapping[str, Array], masks: Array | None = None
) -> dict[str, Array]:
    """Takes and returns the tensors of `RnnCase.operands`. `masks[i]` scales what leaves layer i."""
    h, dh = inputs["hx"].copy(), inputs["dhy"].copy()
    c, dc = (inputs[name].copy() if case.cell == "lstm" else np.zeros_like(h) for name in ("cx", "dcy"))
    layers = [
        [_Direction(case, layout, inputs["w"], layer, direction) for direction in range(case.directions)]
        for layer in range(case.layers)
    ]
    y = inputs["x"]
    for depth, layer in enumerate(layers):
        if depth and masks is not None:
            y = y * masks[depth - 1]
        y = np.hstack([part.forward(y, h[part.slot], c[part.slot]) for part in layer])
    dx, dw = inputs["dy"], np.zeros(layout.elements)
    for depth, layer in reversed(list(enumerate(layers))):
        shares = zip(layer, np.split(dx, case.directions, axis=1), strict=True)
        dx = np.sum(
            [part.backward(share, dh[part.slot], dc[part.slot], dw) for part, share in shares], axis=0
        )
        if depth and masks is not None:
            dx = dx * masks[depth - 1]
    outputs = {"y": y, "hy": h, "dx": dx, "dhx": dh, "dw": dw}
    return outputs | {"cy": c, "dcx": dc} if case.cell == "lstm" else outputs
