"""Finds the seeds that give a C++ reproducer the same inputs as the round that failed."""

from stressgpu.model.repro import Reproducer
from stressgpu.model.seeds import MAX_ROUNDS, ROUNDS_PER_ANCHOR, derive


def failed_on_repeats(reproducer: Reproducer) -> bool:
    """Returns whether the fault occurred in a repeat round, and not in an anchor round."""
    fault = reproducer.fault
    if fault.mismatch and fault.mismatch.check in ("anchor", "repeat"):
        return fault.mismatch.check == "repeat"
    seed = (fault.case or reproducer.case).seed
    rounds = (number for number in range(MAX_ROUNDS) if derive(seed, number) == fault.input_seed)
    default = 1 if fault.mismatch and fault.mismatch.check == "reference" else 0
    return next(rounds, default) % ROUNDS_PER_ANCHOR != 0


def round_seeds(reproducer: Reproducer) -> tuple[int, int]:
    """Returns the seeds of an anchor round and of a repeat round. The round that failed keeps its seed."""
    anchor, repeats = (derive(reproducer.case.seed, number) for number in range(2))
    if (failing := reproducer.fault.input_seed) is None:
        return anchor, repeats
    return (anchor, failing) if failed_on_repeats(reproducer) else (failing, repeats)
