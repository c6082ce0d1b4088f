"""From the cases that a target lists to those that a worker can run, and the limits on their size."""

from msgspec.structs import replace

from stressgpu.model.cases import (
    AnyConv,
    Case,
    DropoutCase,
    GemmCase,
    HandleCase,
    ListedCase,
    MemoryCase,
    RnnCase,
    TensorCase,
)
from stressgpu.model.dtypes import FORMATS
from stressgpu.model.machine import GIB, Gpu
from stressgpu.model.repro import HANDLE_TEST_CONV
from stressgpu.reference.contraction import contraction_of
from stressgpu.verify import sizing

# The CPU works out every answer of an RNN and of a dropout.
MOST_RNN_FLOPS, MOST_DROPOUT_ELEMENTS = 4 * 10**12, 2**28
_SLOW_CPU_FLOPS, _SLOW_CPU_ELEMENTS, _SLOW_CPU_TERMS = 2 * 10**9, 10**6, 250_000  # a second
# One block of the anchor's kernel makes a whole sum, and a display's watchdog allows it a second or two.
_MOST_TERMS_WITH_A_DISPLAY = 2**22


def runnable(case: ListedCase) -> Case:
    if isinstance(case, HandleCase):
        return replace(HANDLE_TEST_CONV, seed=case.seed)
    return replace(case, step="sweep") if isinstance(case, MemoryCase) else case


def needed_bytes(case: Case, gpu: Gpu) -> int:
    return gpu.process_bytes + (sizing.operand_bytes(case) if isinstance(case, TensorCase) else 0)


def why_too_large(case: Case, gpu: Gpu) -> str | None:
    if (needed := needed_bytes(case, gpu)) > gpu.total_bytes:
        sizes = f"{needed / GIB:,.1f} GiB, and GPU {gpu.index} has {gpu.total_bytes / GIB:.1f}"
        return f"with the copies of its output that the checks need, it takes {sizes}"
    if isinstance(case, RnnCase) and case.flops > MOST_RNN_FLOPS:
        return (
            f"it takes {case.flops:.1e} operations, and the CPU checks an RNN of up to {MOST_RNN_FLOPS:.0e}"
        )
    if isinstance(case, DropoutCase) and case.elements > MOST_DROPOUT_ELEMENTS:
        return f"the CPU checks a dropout of up to {MOST_DROPOUT_ELEMENTS:,} elements"
    if gpu.display and _terms(case) > _MOST_TERMS_WITH_A_DISPLAY:
        return f"checking its sums of {_terms(case):,} terms would trip the display's watchdog"
    return None


def reference_seconds(case: Case) -> float:
    """The longest that a slow CPU could take over its answer."""
    if isinstance(case, RnnCase):
        return min(case.flops, MOST_RNN_FLOPS) / _SLOW_CPU_FLOPS
    if isinstance(case, DropoutCase):
        return min(case.elements, MOST_DROPOUT_ELEMENTS) / _SLOW_CPU_ELEMENTS
    return _terms(case) / _SLOW_CPU_TERMS


def _terms(case: Case) -> int:
    """Of one output's sum."""
    return contraction_of(case).term_count if isinstance(case, AnyConv | GemmCase) else 0


def as_run_on(gpu: Gpu, case: Case, scale_down: bool) -> Case:
    if not isinstance(case, TensorCase):
        return case
    # A program that allows TF32 gets plain fp32 from a card that has none.
    if case.dtype == "tf32" and gpu.capability < FORMATS["tf32"].since_capability:
        case = replace(case, dtype="fp32")
    room = gpu.total_bytes - gpu.process_bytes // 2
    return sizing.fit(case, room, sizing.flops_limit(gpu, case.dtype)) if scale_down else case
