"""Determines a convolution's layout (NCHW or NHWC) from its tensors' strides."""

import functools
from collections.abc import Sequence
from typing import Literal

from stressgpu.model.tensors import Tensor

Layout = Literal["nchw", "nhwc"]
_Sizes = tuple[int, ...]
_LAYOUTS: tuple[Layout, ...] = ("nchw", "nhwc")


@functools.lru_cache(64)
def _packed_strides(shape: _Sizes, layout: Layout) -> _Sizes:
    return Tensor("", "fp32", shape, layout == "nhwc").strides


def common_layout(tensors: Sequence[tuple[_Sizes, _Sizes | Layout]]) -> Layout | None:
    """Returns the packed layout that all the tensors have, or None. Each is (shape, strides or layout)."""
    if any(not 2 <= len(shape) <= 8 for shape, _ in tensors):
        return None
    strided = [
        (shape, _packed_strides(shape, form) if isinstance(form, str) else form) for shape, form in tensors
    ]

    def fits(layout: Layout) -> bool:
        """An axis of size 1 may have any stride."""
        return all(
            len(strides) == len(shape)
            and all(
                n <= 1 or a == b
                for n, a, b in zip(shape, strides, _packed_strides(shape, layout), strict=True)
            )
            for shape, strides in strided
        )

    def exact_matches(layout: Layout) -> int:
        return sum(strides == _packed_strides(shape, layout) for shape, strides in strided)

    fitting = list(filter(fits, _LAYOUTS))
    return max(fitting, key=exact_matches) if fitting[1:] else next(iter(fitting), None)
