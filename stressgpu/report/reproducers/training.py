"""What the templates for RNNs and for dropout need: the inputs, and the bounds."""

from stressgpu.model.cases import DropoutCase, RnnCase
from stressgpu.model.dtypes import FORMATS
from stressgpu.model.repro import Reproducer
from stressgpu.model.seeds import derive
from stressgpu.reference.error_bounds import (
    FEW_ELEMENTS,
    least_scale,
    relative_tolerance,
    rnn_output_limit,
    weight_exponent,
)
from stressgpu.report.reproducers.fault_conditions import failed_on_repeats, round_seeds

# The second call seeds the generator again, and the third restores it.
_DENSE = {"dense": True, "visits": True, "fewest_calls": 3}


def describe_rnn(reproducer: Reproducer, case: RnnCase) -> dict[str, object]:
    inputs, outputs = case.operands(case.weights)
    exponent = weight_exponent(case)

    def patterns(seed: int) -> dict[str, tuple[int, int]]:
        return {t.name: (derive(seed, t.name), exponent if t.name == "w" else 0) for t in inputs}

    anchor, repeats = round_seeds(reproducer)
    mismatch = reproducer.fault.mismatch
    # An anchor runs without dropout, so a result that it found wrong needs none.
    rewinds = case.dropout > 0 and not (mismatch and mismatch.check == "anchor")
    if not rewinds:
        anchor = repeats = repeats if failed_on_repeats(reproducer) else anchor
    return _DENSE | {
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
        "limit": f"{rnn_output_limit(case):.6g}",
        "output_bytes": sum(tensor.bytes for tensor in outputs),
    }


def describe_dropout(reproducer: Reproducer, case: DropoutCase) -> dict[str, object]:
    number, failing = FORMATS[case.dtype], reproducer.fault.input_seed
    last = derive(case.seed, 1) if failing is None else failing
    first = next(seed for seed in (derive(case.seed, 0), derive(case.seed, 1)) if seed != last)
    return _DENSE | {
        "rewinds": True,
        "rounds": [(seed, derive(seed, "x"), derive(seed, "dy")) for seed in (first, last)],
        # The scale is rounded twice in fp32, since the rate is a float, and then the product is rounded.
        "scaling_error": f"{2 * number.roundoff + 4 * FORMATS['fp32'].roundoff:.6g}",
        "output_bytes": 2 * case.elements * number.size,
    }
