"""What each thread of `machine/cuda/kernels/cores.cu` must compute, for the units whose results are exact."""

import numpy as np

from stressgpu.model.cases import Unit
from stressgpu.reference.bit_patterns import Array, mix

THREADS = 256
STEPS = 512
SHARED_WORDS = 8192
_WARP = 32


def _fp32(random: Array) -> Array:
    return (random.astype(np.uint32) & np.uint32(0x80FFFFFF) | np.uint32(0x3F000000)).view(np.float32)


def _fp64(random: Array) -> Array:
    return (random & np.uint64(0x801FFFFFFFFFFFFF) | np.uint64(0x3FE0000000000000)).view(np.float64)


def _tensor(random: Array) -> Array:
    """Multiplies 16x8 by 8x8 matrices for each warp and step, in the fragment layout of mma.m16n8k8."""
    steps, warps = len(random), THREADS // _WARP
    small = np.stack([(random >> (8 * byte) & 0xFF).astype(np.int64) - 128 for byte in range(6)], axis=-1)
    lanes = small.reshape(steps, warps, 8, 4, 6)
    upper, lower, right = (lanes[..., first : first + 2].reshape(steps, warps, 8, 8) for first in (0, 2, 4))
    halves = [(half @ right.swapaxes(-1, -2)).reshape(steps, THREADS, 2) for half in (upper, lower)]
    parts = np.concatenate(halves, axis=-1).astype(np.uint64)
    folded: Array = parts[..., 0] + (parts[..., 1] << 15) + (parts[..., 2] << 30) + (parts[..., 3] << 45)
    return folded


def expected_digests(unit: Unit, seed: int) -> Array | None:
    """Returns a digest for each thread of a block, or None if the hardware's rounding is not specified."""
    random = mix(seed, np.arange(STEPS * THREADS)).reshape(STEPS, THREADS)
    other = (random << 23) | (random >> 41)
    if unit == "integer":
        results = random * other + random // (other >> 40 | 1) + np.bitwise_count(random)
    elif unit == "fp32":
        results = (_fp32(random) * _fp32(random >> 32) + _fp32(other)).view(np.uint32).astype(np.uint64)
    elif unit == "fp64":
        results = (_fp64(random) * _fp64(other) + _fp64(random ^ other)).view(np.uint64)
    elif unit == "shared":
        # Each thread reads back the words that a thread of another warp wrote.
        results = np.roll(random, -(_WARP + 1), axis=1) & 0xFFFFFFFF
    elif unit == "tensor":
        results = _tensor(random)
    else:
        return None
    # Odd weights, so that no single wrong result can leave the digest unchanged.
    weights = 2 * np.arange(STEPS, dtype=np.uint64)[:, None] + 1
    digests: Array = (results * weights).sum(axis=0, dtype=np.uint64)
    return digests
