"""NVIDIA's names for the algorithms of cuDNN's legacy convolution API."""

_TRANSFORMS = ("FFT", "FFT_TILING", "WINOGRAD", "WINOGRAD_NONFUSED")

# In the order of cudnnConvolutionFwdAlgo_t and its two siblings, without the prefix up to `ALGO_`.
LEGACY_ALGORITHMS = {
    "conv-forward": ("IMPLICIT_GEMM", "IMPLICIT_PRECOMP_GEMM", "GEMM", "DIRECT", *_TRANSFORMS),
    "conv-backward-data": ("0", "1", *_TRANSFORMS),
    "conv-backward-filter": ("0", "1", "FFT", "3", "WINOGRAD", "WINOGRAD_NONFUSED", "FFT_TILING"),
}


def algorithm_name(op: str, index: int) -> str:
    """Returns a legacy algorithm's short name, such as `IMPLICIT_PRECOMP_GEMM` or `ALGO_1`."""
    name = dict(enumerate(LEGACY_ALGORITHMS[op])).get(index, "")
    return name if name[:1].isalpha() else f"ALGO_{index}"
