"""What a rule gives back."""

from dataclasses import dataclass

from stressgpu.model.causes import SIDES, Confidence, Side
from stressgpu.model.trials import Setup


@dataclass(frozen=True)
class Explanation:
    cause: str
    confidence: Confidence
    evidence: tuple[str, ...]
    next_step: str
    fix: Setup | None = None  # under which the same work passed

    @property
    def side(self) -> Side:
        return SIDES[self.cause]


_SELLER = "If it persists at stock settings, send this run's report.md to the seller"
_HARDWARE_STEPS = {
    "thermal": f"Check the card's fans, heat sink and airflow, and burn again. {_SELLER}.",
    "power": (
        "Give each of the card's power sockets its own cable, or try a stronger supply. To confirm it, lower "
        "the limit with `sudo nvidia-smi -pl WATTS` and run `stressgpu burn --workloads pulse,gemm`."
    ),
    "host-fault": (
        "Undo any CPU or RAM overclock (XMP and EXPO too), update the BIOS, and run "
        f"`stressgpu burn --workloads host`. {_SELLER}."
    ),
    "gpu-memory-fault": (
        "Undo any memory overclock and reboot, which lets the card retire bad rows. Then run "
        f"`stressgpu burn --workloads memory`. {_SELLER}."
    ),
    "pcie": (
        "Reseat the card, in another slot and with no riser, and run `stressgpu burn --workloads pcie`. "
        f"{_SELLER}."
    ),
    "gpu-compute-fault": f"Undo any overclock or undervolt, and burn again. {_SELLER}.",
    "gpu-lost": (
        "Run `sudo nvidia-bug-report.sh`, then switch the machine off and check the card's seating, power "
        f"cables and cooling. {_SELLER}."
    ),
}  # fmt: skip


def hardware(cause: str, certain: bool, *evidence: str) -> Explanation:
    return Explanation(cause, "certain" if certain else "likely", evidence, _HARDWARE_STEPS[cause])
