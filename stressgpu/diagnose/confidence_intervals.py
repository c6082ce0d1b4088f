"""Exact (Clopper-Pearson) confidence bounds on the fraction of tries that fail."""

import functools
import math

_BISECTION_STEPS = 40
_NEGLIGIBLE = 1e-12


def _binomial_cdf(failures: int, tries: int, rate: float) -> float:
    """Returns the probability of at most `failures` in `tries`.

    `rate` must be at least failures / tries. The terms then only decrease, so the sum can stop early.
    """
    log_choices = math.lgamma(tries + 1) - math.lgamma(failures + 1) - math.lgamma(tries - failures + 1)
    total = term = math.exp(log_choices + failures * math.log(rate) + (tries - failures) * math.log1p(-rate))
    for count in range(failures, 0, -1):
        term *= count / (tries - count + 1) * (1 - rate) / rate
        total += term
        if term <= _NEGLIGIBLE * total:
            break
    return total


def highest_rate(failures: int, tries: int, alpha: float) -> float:
    """Returns the one-sided upper bound on the failure rate, at a confidence of 1 - `alpha`."""
    if failures == tries:
        return 1.0
    low, high = failures / tries, 1.0
    for _ in range(_BISECTION_STEPS):
        middle = (low + high) / 2
        low, high = (middle, high) if _binomial_cdf(failures, tries, middle) > alpha else (low, middle)
    return high


@functools.lru_cache(maxsize=256)
def interval(failures: int, tries: int) -> tuple[float, float]:
    """Returns the two-sided 95% confidence interval of the failure rate, to four significant digits."""
    low, high = 1 - highest_rate(tries - failures, tries, 0.025), highest_rate(failures, tries, 0.025)
    return float(f"{low:.4g}"), float(f"{high:.4g}")
