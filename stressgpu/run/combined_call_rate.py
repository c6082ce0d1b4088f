"""Computes the combined call rate of several processes from the start and end times of their batches."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

Batch = tuple[int, int, int]  # start time and end time in nanoseconds, and the number of calls

_BATCHES_PER_PROCESS_PER_SAMPLE = 4


def nanoseconds_per_call(processes: Sequence[Sequence[Batch]]) -> list[int]:
    """Returns one sample for each slice of the period in which all the processes were running.

    Time in which no process had a batch running is left out. The sum of the processes' own rates would be too
    high, because one process runs faster while another is checking its results.
    """
    first, last = max(batches[0][0] for batches in processes), min(batches[-1][1] for batches in processes)
    if last <= first:
        return []
    began, ended, calls = (np.concatenate(processes) - (first, first, 0)).T
    slices = max(1, min(map(len, processes)) // _BATCHES_PER_PROCESS_PER_SAMPLE)
    boundaries = np.linspace(0, last - first, slices + 1)
    samples = []
    for start, end in pairwise(boundaries):
        starts, ends = np.sort(began.clip(start, end)), np.sort(ended.clip(start, end))
        busy = (ends - np.maximum(starts, [start, *ends[:-1]])).sum()
        # A batch that lies partly in the slice is counted in proportion.
        calls_in_slice = (calls * (ended.clip(start, end) - began.clip(start, end)) / (ended - began)).sum()
        if calls_in_slice:
            samples.append(round(busy / calls_in_slice))
    return samples
