"""Faults that name a broken part by themselves: the card's own reports, and tests that use no library."""

from dataclasses import replace

from stressgpu.diagnose.evidence import Evidence
from stressgpu.diagnose.explanation import Explanation, hardware
from stressgpu.diagnose.xids import ECHOES, HARDWARE_XIDS
from stressgpu.model.faults import Fault, Mismatch

_BY_TOPIC = {
    **{f"xid-{xid}": cause for xid, cause in HARDWARE_XIDS.items()},
    **dict.fromkeys(("ecc", "remap-failed", "remap-pending", "sram-failed"), "gpu-memory-fault"),
    "lost": "gpu-lost",
    "hardware-thermal-slowdown": "thermal",
    "power-brake": "power",
}
NVLINK_STEP = (
    "The link in question is NVLink. `nvidia-smi nvlink -e` counts its errors. Reseat any NVLink bridge, or "
    "check the fabric manager's log, and run `stressgpu burn --workloads pcie`, which copies between GPUs."
)
_RETURN_THE_CARD = "No reset mends this, and NVIDIA counts it as a ground for replacement. Tell the seller."
_STEPS = {"xid-74": NVLINK_STEP, "remap-failed": _RETURN_THE_CARD, "sram-failed": _RETURN_THE_CARD}
_ECHO = "A sound GPU can report that Xid when another, joined to it by NVLink, fails."
_NO_LIBRARY = "That test is stressgpu's own, and uses neither cuDNN nor cuBLAS."
_MOST_BITS_OF_DECAY = 2
_MOST_WORDS_OF_DECAY = 256  # all that the histogram covers


def _reported(fault: Fault, evidence: Evidence) -> Explanation | None:
    card = evidence.cards.get(fault.gpu or "")
    if card is None:
        return None
    peak = card.summary().peak_celsius
    heat = () if peak is None else (f"The GPU reached {peak} C.",)
    if fault.topic == "hardware-slowdown":  # which the card raises for heat and for power alike
        return hardware("thermal" if card.ran_hot else "power", False, *heat)
    if (cause := _BY_TOPIC.get(fault.topic or "")) is None:
        return None
    if fault.topic in {f"xid-{xid}" for xid in ECHOES}:
        found = hardware(cause, False, _ECHO)
    else:
        found = hardware(cause, True, *(heat if cause in ("thermal", "gpu-lost") else ()))
    return replace(found, next_step=_STEPS.get(fault.topic or "", found.next_step))


def _is_decay(wrong: Mismatch) -> bool:
    """A library's stray write could also alter memory that was left alone, but it would change many bits."""
    flipped = sum((wrong.bit_histogram or {}).values())
    return wrong.wrong <= _MOST_WORDS_OF_DECAY and 0 < flipped <= _MOST_BITS_OF_DECAY * wrong.wrong


def _is_the_same_on_every_gpu(fault: Fault, evidence: Evidence) -> bool:
    """Two cards do not break in the same place."""

    def place(seen: Fault) -> object:
        wrong = seen.mismatch
        return wrong and (wrong.check, wrong.sm, wrong.offset, wrong.xor)

    alike = {seen.gpu for seen in evidence.distinct_faults if place(seen) == place(fault)}
    return len(alike) > 1 and alike >= set(evidence.cards)


def hardware_cause(fault: Fault, evidence: Evidence) -> Explanation | None:
    wrong = fault.mismatch
    if wrong is None:
        return _reported(fault, evidence) if fault.kind == "telemetry" else None
    if wrong.check == "ram":
        return hardware("host-fault", wrong.second_read == wrong.actual, "That test uses no GPU.")
    if _is_the_same_on_every_gpu(fault, evidence):
        return None
    if wrong.buffer_fails_pattern_test:
        return hardware("gpu-memory-fault", True, "The buffer that held it then failed a pattern test.")
    if wrong.check == "pattern":
        return hardware("gpu-memory-fault", wrong.second_read == wrong.actual, _NO_LIBRARY)
    if wrong.check == "retention" and _is_decay(wrong):
        return hardware("gpu-memory-fault", False, "So few bits changed that a stray write is unlikely.")
    if wrong.check == "cores" and wrong.sm is not None:
        others = f"Every other multiprocessor did the same work rightly. {_NO_LIBRARY}"
        return hardware("gpu-compute-fault", True, others)
    return None
