"""Exact (Clopper-Pearson) bounds on the share of tries that fail."""

import functools
import math

_HALVINGS = 40
_NEGLIGIBLE = 1e-12


def _chance_of_at_most(failures: int, tries: int, rate: float) -> float:
    """For a rate of at least failures / tries, where the terms only fall."""
    ways = math.lgamma(tries + 1) - math.lgamma(failures + 1) - math.lgamma(tries - failures + 1)
    total = term = math.exp(ways + failures * math.log(rate) + (tries - failures) * math.log1p(-rate))
    for count in range(failures, 0, -1):
        term *= count / (tries - count + 1) * (1 - rate) / rate
        total += term
        if term <= _NEGLIGIBLE * total:
            break
    return total


def highest_rate(failures: int, tries: int, doubt: float) -> float:
    """At any higher rate, so few failures would have less than `doubt` of a chance."""
    if failures == tries:
        return 1.0
    low, high = failures / tries, 1.0
    for _ in range(_HALVINGS):
        middle = (low + high) / 2
        low, high = (middle, high) if _chance_of_at_most(failures, tries, middle) > doubt else (low, middle)
    return high


@functools.lru_cache(maxsize=256)
def interval(failures: int, tries: int) -> tuple[float, float]:
    """Two-sided, at 95%."""
    low, high = 1 - highest_rate(tries - failures, tries, 0.025), highest_rate(failures, tries, 0.025)
    return float(f"{low:.4g}"), float(f"{high:.4g}")
