"""The call rate of several processes together, from when each one's batches began and ended."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

Batch = tuple[int, int, int]  # nanoseconds at its start and at its end, and its calls

_BATCHES_EACH_IN_A_SAMPLE = 4


def nanoseconds_per_call(processes: Sequence[Sequence[Batch]]) -> list[int]:
    """In slices of the time when all of them were at work, less any in which none had a batch under way.

    Adding up each process's own rate would count the time that one gains while another checks its results.
    """
    first, last = max(own[0][0] for own in processes), min(own[-1][1] for own in processes)
    if last <= first:
        return []
    began, ended, calls = (np.concatenate(processes) - (first, first, 0)).T
    slices = max(1, min(map(len, processes)) // _BATCHES_EACH_IN_A_SAMPLE)
    cuts = np.linspace(0, last - first, slices + 1)
    samples = []
    for start, end in pairwise(cuts):
        starts, ends = np.sort(began.clip(start, end)), np.sort(ended.clip(start, end))
        busy = (ends - np.maximum(starts, [start, *ends[:-1]])).sum()
        # A batch that is partly within the slice counts in part.
        done = (calls * (ended.clip(start, end) - began.clip(start, end)) / (ended - began)).sum()
        if done:
            samples.append(round(busy / done))
    return samples
