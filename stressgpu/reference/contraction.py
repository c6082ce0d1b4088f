"""Computes a contraction: the sum of products that describes any convolution or matrix multiplication.

    out[group, row, column] = sum over terms of  a[group, row, term] * b[group, column, term]

A row and a term are each an outer index with three spatial ones. Along each spatial axis, `a` is read at
(row * row_step + term * term_step + shift) / divisor, and counts as zero where that is no position in it.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from stressgpu.model.tensors import Tensor
from stressgpu.reference.bit_patterns import Array

Reader = Callable[[Array], Array]  # element indices to values
_TERMS_AT_ONCE = 2**17
Sizes = tuple[int, ...]


@dataclass(frozen=True)
class Contraction:
    a: Tensor
    b: Tensor
    out: Tensor
    groups: int
    columns: int
    rows: Sizes
    terms: Sizes
    a_strides: Sizes  # group, row's outer index, term's outer index, three spatial
    b_strides: Sizes  # group, column, term's four indices
    out_strides: Sizes  # group, column, row's four indices
    extent: Sizes = (1, 1, 1)
    row_step: Sizes = (0, 0, 0)
    term_step: Sizes = (0, 0, 0)
    shift: Sizes = (0, 0, 0)
    divisor: Sizes = (1, 1, 1)

    @property
    def row_count(self) -> int:
        return math.prod(self.rows)

    @property
    def term_count(self) -> int:
        return math.prod(self.terms)


@dataclass(frozen=True)
class Block:
    """Some output elements: their indices, their float64 values, and the L2 norm of each one's terms."""

    indices: Array
    values: Array
    norms: Array


def _offsets(strides: Sizes, group: int, columns: Array, others: tuple[Array, ...]) -> Array:
    inner = sum(index * stride for index, stride in zip(others, strides[2:], strict=True))
    offsets: Array = group * strides[0] + columns[:, None] * strides[1] + inner
    return offsets


def block(
    sum_: Contraction, read_a: Reader, read_b: Reader, group: int, rows: Array, columns: Array
) -> Block:
    """Computes some rows and columns. It sums in parts, since one sum can have 100 million terms."""
    row = np.unravel_index(rows, sum_.rows)
    values, squares = np.zeros((2, len(columns), len(rows)))
    for first in range(0, sum_.term_count, _TERMS_AT_ONCE):
        term = np.unravel_index(np.arange(first, min(first + _TERMS_AT_ONCE, sum_.term_count)), sum_.terms)
        a, b = (
            _rows_of_a(sum_, read_a, group, row, term),
            read_b(_offsets(sum_.b_strides, group, columns, term)),
        )
        values += b @ a.T
        squares += (b * b) @ (a * a).T
    return Block(
        _offsets(sum_.out_strides, group, columns, row).ravel(), values.ravel(), np.sqrt(squares).ravel()
    )


def _rows_of_a(
    sum_: Contraction, read_a: Reader, group: int, row: tuple[Array, ...], term: tuple[Array, ...]
) -> Array:
    offsets = group * sum_.a_strides[0] + row[0][:, None] * sum_.a_strides[1] + term[0] * sum_.a_strides[2]
    inside = np.ones(offsets.shape, bool)
    for axis in range(3):
        if sum_.a_strides[axis + 3] == 0:
            continue
        scaled = row[axis + 1][:, None] * sum_.row_step[axis] + term[axis + 1] * sum_.term_step[axis]
        position, remainder = np.divmod(scaled + sum_.shift[axis], sum_.divisor[axis])
        inside &= (remainder == 0) & (position >= 0) & (position < sum_.extent[axis])
        offsets += position * sum_.a_strides[axis + 3]
    return np.where(inside, read_a(np.where(inside, offsets, 0)), 0.0)


def evaluate(sum_: Contraction, a: Array, b: Array) -> Array:
    """Computes every output element from flat inputs. It is only fast enough for small cases."""
    out = np.empty(sum_.out.elements)
    for group in range(sum_.groups):
        part = block(sum_, a.take, b.take, group, np.arange(sum_.row_count), np.arange(sum_.columns))
        out[part.indices] = part.values
    return out


def sample(sum_: Contraction, read_a: Reader, read_b: Reader, seed: int) -> Block:
    """Computes up to 24 rows by 24 columns of one group, spread over the output and including its corners."""
    random = np.random.default_rng(seed)
    count = min(24, max(4, 2**18 // sum_.term_count))

    def spread(size: int) -> Array:
        drawn = ((np.arange(count - 2) + random.random(count - 2)) * size / (count - 2)).astype(np.int64)
        return np.unique([0, size - 1, *drawn])

    group = int(random.integers(sum_.groups))
    return block(sum_, read_a, read_b, group, spread(sum_.row_count), spread(sum_.columns))
