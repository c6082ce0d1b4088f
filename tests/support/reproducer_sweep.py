"""Too slow for the suite: random reproducers, each run on the stub when it is right and when it errs.

python -m tests.support.reproducer_sweep FIRST_SEED COUNT [COMPILER FLAGS]
"""

import random
import sys
import tempfile
from collections import Counter
from pathlib import Path

from stressgpu.model.cases import (
    ConvBackwardData,
    ConvBackwardFilter,
    ConvCase,
    ConvForward,
    DropoutCase,
    Engine,
    RnnCase,
)
from stressgpu.model.seeds import derive
from stressgpu.model.trials import Conditions, Setup
from stressgpu.report.reproducers.exit_codes import Exit
from tests.support.reproducer_builds import (
    Program,
    build_stub,
    calls_of_the_product,
    mismatch,
    reproducer,
    status,
)

FLOATS = ["fp64", "fp32", "tf32", "fp16", "bf16"]
REBUILDS = ["nothing", "descriptors", "handle"]


def convolution(draw):
    axes, groups, dtype = draw.choice([2, 3]), draw.choice([1, 1, 2, 3]), draw.choice([*FLOATS, "int8"])
    kind = draw.choice([ConvForward, ConvBackwardData, ConvBackwardFilter])
    kernel_size, padding, stride, dilation = (
        tuple(draw.randint(least, most) for _ in range(axes))
        for least, most in [(1, 3), (0, 2), (1, 3), (1, 2)]
    )
    sizes = (
        max(1, d * (t - 1) + 1 - 2 * p) + draw.randint(0, 6)
        for t, p, d in zip(kernel_size, padding, dilation, strict=True)
    )
    inward, outward = (draw.choice([1, 2, 3, 5, 24]) for _ in range(2))
    api = draw.choice(["legacy", "graph"])
    if api == "graph":
        index = draw.choice([0, 0, 1, 2, 3] if dtype not in ("bf16", "int8") else [0, 3]) + 10 * (
            dtype == "tf32"
        )
        engine = Engine(index, draw.choice([(), ((2, 7),), ((2, 7), (5, 1))]))
    else:
        engine = Engine(draw.choice([0, 1, 5] if dtype not in ("bf16", "int8") else [0, 1]))
    return kind(
        dtype=dtype,
        input=(draw.randint(1, 3), groups * inward, *sizes),
        filter=(groups * outward, inward, *kernel_size),
        padding=padding,
        stride=stride,
        dilation=dilation,
        groups=groups,
        layout=draw.choice(["nchw", "nhwc"]),
        api=api,
        engine=draw.choice([engine, engine, engine, engine if dtype == "int8" else None]),
        rebuild=draw.choice(REBUILDS),
    )


def rnn(draw):
    return RnnCase(
        dtype=draw.choice(FLOATS),
        cell=draw.choice(["lstm", "gru"]),
        input_size=draw.randint(1, 9),
        hidden_size=draw.randint(1, 9),
        lengths=tuple(sorted((draw.randint(1, 6) for _ in range(draw.randint(1, 5))), reverse=True)),
        layers=draw.randint(1, 3),
        bidirectional=draw.random() < 0.5,
        dropout=draw.choice([0, 0.3]),
        rebuild=draw.choice(REBUILDS),
    )


def dropout(draw):
    elements, rate = draw.choice([1, 77, 5000]), draw.choice([0.0, 0.1, 0.8])
    return DropoutCase(dtype=draw.choice(FLOATS), elements=elements, rate=rate, rebuild=draw.choice(REBUILDS))


def circumstances(draw):
    setup = Setup(variables=(("A", "b"), ("C", None))[: draw.randint(0, 2)], empty_cache=draw.random() < 0.3)
    return Conditions(
        processes=draw.randint(1, 2),
        threads=draw.randint(1, 2),
        period=draw.choice([None, 0.002]),
        leave_free=draw.choice([None, 2**29]),
        as_a_program=draw.random() < 0.5,
        setup=setup,
    )


def try_one(seed, folder, stub, flags):
    """Returns how many injected faults were caught."""
    draw = random.Random(seed)
    case = draw.choice([convolution] * 7 + [rnn, rnn, dropout])(draw)
    conditions = circumstances(draw) if draw.random() < 0.25 else Conditions()
    check = draw.choice(["anchor", "anchor", "repeat", "repeat", "input", None])
    if check == "anchor" and getattr(case, "engine", None) and case.engine.index % 10 == 2:
        check = (
            "range"  # an exact mismatch would tell the file that this undeclared Winograd engine is direct
        )
    fault = mismatch(check, conditions=conditions) if check else status(conditions=conditions)
    described = reproducer(case, fault, calls=draw.choice([1, 5]), launches=draw.choice([1, 1, 2]))
    # Small pieces make a small tensor cross every tile's edge.
    piece = [("kPiece = 1 << 22", f"kPiece = {draw.choice([7, 100, 1000, 2**22])}")]
    program = Program(described, folder, stub, *flags, edits=piece)
    right = program.run()
    assert right.code == Exit.NO_FAULT, (seed, described, right)
    if check == "repeat" and getattr(case, "engine", True) and not flags:
        seeds = [derive(case.seed, number) for number in range(not isinstance(case, DropoutCase), 2)]
        assert not program.calls() ^ calls_of_the_product(stub, case, seeds), (seed, described)
    wrong, failed = (Exit.FAULT, Exit.OTHER_FAULT) if check else (Exit.OTHER_FAULT, Exit.FAULT)
    # A float's error is far beyond any tolerance, but a direct engine must be caught one unit out.
    direct = isinstance(case, ConvCase) and case.engine and case.engine.index % 10 in (0, 3)
    aim = {"tensor": draw.choice(["y", "hy", "dx", "dhx", "dw"]), "error": 1 if direct else 20000}
    if case.dtype == "int8":
        aim["error"] = 1
    faults = [("wrong", element, wrong) for element in (0, -1, *(draw.randrange(10**6) for _ in range(4)))]
    faults += [("stray", 0, wrong), ("status", 0, failed), ("crash", 0, Exit.OTHER_FAULT)]
    faults += [("unwritten", draw.randrange(10**6), wrong)] * (aim["tensor"] != "dw")
    for kind, element, code in faults:
        at = {"dx": 1, "dhx": 1, "dw": 2}.get(aim["tensor"], 0) if isinstance(case, RnnCase) else 0
        if conditions.threads > 1 and isinstance(case, RnnCase):
            at, aim["tensor"] = 0, "y"
        ran = program.run(kind, element=element, at=at, **aim)
        assert ran.code == code, (seed, described, kind, element, aim, ran)
    return len(faults)


def main():
    first, count, flags, totals = int(sys.argv[1]), int(sys.argv[2]), sys.argv[3:], Counter()
    with tempfile.TemporaryDirectory() as name:
        stub = build_stub(Path(name), "-O1", *flags)
        for seed in range(first, first + count):
            try:
                totals.update(files=1, faults_caught=try_one(seed, Path(name), stub, flags))
            except AssertionError as error:
                totals.update(files=1, missed=1)
                print(seed, error, flush=True)
    print(dict(totals))
    return totals["missed"] > 0


if __name__ == "__main__":
    sys.exit(main())
