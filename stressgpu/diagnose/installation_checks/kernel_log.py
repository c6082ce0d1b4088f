"""Trouble that the kernel logged before the run."""

from collections.abc import Sequence

from stressgpu.diagnose.installation_checks.helpers import note, ok, unknown, warning
from stressgpu.diagnose.xids import subject_of
from stressgpu.model.installation import Installation, KernelMessage
from stressgpu.model.machine import Gpu
from stressgpu.model.report import Check

_NAME = "kernel-log"
_KINDS = {
    "xid": (
        "",
        "Look it up in NVIDIA's Xid catalogue, and run `sudo nvidia-bug-report.sh` before any reboot.",
    ),
    "off-the-bus": (
        "a GPU falling off the bus",
        "Switch the machine off, then check the card's seating, its power cables and its cooling.",
    ),
    "init-failed": (
        "the driver failing to start a GPU",
        "Check that `nvidia-smi -L` lists every card; if not, switch off and on, and check its power cables.",
    ),
    "api-mismatch": (
        "a program using another version of the driver's libraries",
        "If it recurs, reboot, or reinstall the driver so that all its parts have one version.",
    ),
    "machine-check": (
        "an error in the CPU or its memory",
        "Read `sudo dmesg | grep -iE 'mce|edac|hardware error'`, undo any overclock, and test the RAM.",
    ),
    "pcie-error": (
        "a PCIe error",
        "Find the device with `lspci -tv`, and reseat it and any riser.",
    ),
}


def _gpu_at(address: str | None, gpus: Sequence[Gpu]) -> str | None:
    """None also where MIG instances share the address. NVML writes a longer domain than the kernel does."""
    there = [
        gpu.uuid
        for gpu in gpus
        if address and (gpu.pci_address or "").lower().partition(".")[0].endswith(address)
    ]
    return there[0] if len(there) == 1 else None


def _check(message: KernelMessage, routes: Sequence[str], gpus: Sequence[Gpu]) -> Check:
    what, step = _KINDS[message.kind]
    gpu = _gpu_at(message.pci_address, gpus)
    times = f" {message.count} times" if message.count > 1 else ""
    place = f" at {message.pci_address}" if message.pci_address else ""

    def sentence(remark: str = "") -> str:
        return f'The kernel log shows {what or f"Xid {message.xid}"}{place}{times}{remark}: "{message.line}".'

    if subject_of(message.xid) == "program":
        step = "If it names a program of yours, run that under `compute-sanitizer`."
        return note(_NAME, sentence(", which a bug in a program usually causes"), step, gpu)
    # Wi-Fi cards and disks log these on many sound machines.
    if message.corrected and routes and message.pci_address and message.pci_address not in routes:
        return note(_NAME, sentence(", corrected and not on the way to a GPU"), step)
    # One that still holds is the driver check's to report.
    return (note if message.kind == "api-mismatch" else warning)(_NAME, sentence(), step, gpu)


def kernel_log_checks(installation: Installation, gpus: Sequence[Gpu]) -> list[Check]:
    if installation.kernel_log is None:
        step = "Run `sudo dmesg | grep -iE 'xid|nvrm|hardware error|aer:'`, on the host if in a container."
        return [unknown(_NAME, "The kernel log could not be read.", step)]
    found = [
        _check(message, installation.gpu_routes, gpus)
        for message in installation.kernel_log
        if subject_of(message.xid) != "clean-up"
    ]
    return found or [ok(_NAME, "The kernel log shows no GPU fault, machine check or PCIe error.")]
