"""Computes the values for an RNN's C++ templates: the inputs and the tolerances."""

from stressgpu.model.cases import RnnCase
from stressgpu.model.repro import Reproducer
from stressgpu.model.seeds import derive
from stressgpu.ops.reproducer_seeds import failed_on_repeats, round_seeds
from stressgpu.ops.rnn.error_bounds import (
    FEW_ELEMENTS,
    least_scale,
    output_limit,
    relative_tolerance,
    weight_exponent,
)


def for_reproducer(reproducer: Reproducer, case: RnnCase) -> dict[str, object]:
    inputs, outputs = case.operands(case.weights)
    exponent = weight_exponent(case)

    def patterns(seed: int) -> dict[str, tuple[int, int]]:
        return {t.name: (derive(seed, t.name), exponent if t.name == "w" else 0) for t in inputs}

    anchor, repeats = round_seeds(reproducer)
    mismatch = reproducer.fault.mismatch
    # An anchor runs without dropout, so the reproducer of a wrong anchor does not need it either.
    rewinds = case.dropout > 0 and not (mismatch and mismatch.check == "anchor")
    if not rewinds:
        anchor = repeats = repeats if failed_on_repeats(reproducer) else anchor
    return {
        "dense": True,
        "visits": True,
        "fewest_calls": 3,  # the second call seeds the generator again, and the third restores it
        "lstm": case.cell == "lstm",
        "inputs": [tensor.name for tensor in inputs],
        "outputs": [tensor.name for tensor in outputs],
        "anchor": patterns(anchor),
        "repeated": patterns(repeats),
        "rewinds": rewinds,
        "dropout_seed": repeats,
        "share": f"{relative_tolerance(case):.6g}",
        "few": FEW_ELEMENTS,
        "least_scale": least_scale(1),
        "limit": f"{output_limit(case):.6g}",
        "output_bytes": sum(tensor.bytes for tensor in outputs),
    }
