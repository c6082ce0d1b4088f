"""A training step of an LSTM or GRU in float64, with cuDNN's equations, gate order and packing."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from stressgpu.model.cases import RnnCase
from stressgpu.reference.bit_patterns import Array


@dataclass(frozen=True)
class WeightLayout:
    """Element offsets, by layer, then direction, then input gates before recurrent ones."""

    elements: int
    matrices: tuple[int, ...]
    biases: tuple[int, ...]


def packed_layout(case: RnnCase) -> WeightLayout:
    """All the matrices and then all the biases, with no gaps."""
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

        def places(offsets: tuple[int, ...], recurrent: int, size: int) -> Array:
            starts = offsets[first + recurrent * case.gates :][: case.gates]
            return np.concatenate([np.arange(start, start + size) for start in starts])

        self.places = (
            places(layout.matrices, 0, hidden * case.width_into(layer)).reshape(case.gates * hidden, -1),
            places(layout.matrices, 1, hidden * hidden).reshape(case.gates * hidden, -1),
            places(layout.biases, 0, hidden),
            places(layout.biases, 1, hidden),
        )
        self.w, self.r, self.w_bias, self.r_bias = (weights[place] for place in self.places)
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
        y, inward = np.empty_like(self.previous), x @ self.w.T + self.w_bias
        for rows, live in self.steps:
            self.previous[rows] = h[:live]
            recurrent = h[:live] @ self.r.T + self.r_bias
            total = np.split(inward[rows] + recurrent, self.case.gates, axis=1)
            if self.case.cell == "lstm":
                enter, keep, new, show = (
                    _sigmoid(total[0]),
                    _sigmoid(total[1]),
                    np.tanh(total[2]),
                    _sigmoid(total[3]),
                )
                before = c[:live].copy()
                c[:live] = keep * before + enter * new
                squashed = np.tanh(c[:live])
                h[:live] = show * squashed
                self.saved.append((enter, keep, new, show, before, squashed))
            else:
                reset, keep = _sigmoid(total[0]), _sigmoid(total[1])
                memory = recurrent[:, -self.case.hidden_size :]
                new = np.tanh(inward[rows, -self.case.hidden_size :] + reset * memory)
                h[:live] = (1 - keep) * new + keep * h[:live]
                self.saved.append((reset, keep, new, memory))
            y[rows] = h[:live]
        return y

    def backward(self, dy: Array, dh: Array, dc: Array, dw: Array) -> Array:
        """Carries dh and dc back in place, writes this direction's part of dw, and returns dx."""
        d_inward = np.empty((len(dy), len(self.w)))
        d_recurrent = np.empty_like(d_inward)
        for (rows, live), saved in zip(reversed(self.steps), reversed(self.saved), strict=True):
            d_out = dh[:live] + dy[rows]
            if self.case.cell == "lstm":
                enter, keep, new, show, before, squashed = saved
                d_cell = dc[:live] + d_out * show * (1 - squashed**2)
                d_inward[rows] = d_recurrent[rows] = np.hstack(
                    [
                        d_cell * new * enter * (1 - enter),
                        d_cell * before * keep * (1 - keep),
                        d_cell * enter * (1 - new**2),
                        d_out * squashed * show * (1 - show),
                    ]
                )
                dc[:live] = d_cell * keep
                dh[:live] = d_recurrent[rows] @ self.r
            else:
                reset, keep, new, memory = saved
                d_new = d_out * (1 - keep) * (1 - new**2)
                d_reset = d_new * memory * reset * (1 - reset)
                d_keep = d_out * (self.previous[rows] - new) * keep * (1 - keep)
                d_inward[rows] = np.hstack([d_reset, d_keep, d_new])
                d_recurrent[rows] = np.hstack([d_reset, d_keep, d_new * reset])
                dh[:live] = d_recurrent[rows] @ self.r + d_out * keep
        gradients = (d_inward.T @ self.x, d_recurrent.T @ self.previous, d_inward.sum(0), d_recurrent.sum(0))
        for place, gradient in zip(self.places, gradients, strict=True):
            dw[place] = gradient
        dx: Array = d_inward @ self.w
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
