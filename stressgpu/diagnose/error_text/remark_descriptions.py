"""Plain descriptions of the remarks that people make about a failure.

The words that matched a remark are often a fragment, such as "every few", so reports describe the remark.
"""

REMARK_DESCRIPTIONS = {
    "intermittent": "the failure is intermittent",
    "errors-vary": "the error is different from run to run",
    "repeatable": "the failure is repeatable",
    "one-shape": "only some tensor shapes fail",
    "smaller-works": "a smaller batch or input works",
    "over-int32": "a size is near the limit of 32-bit integers",
    "elsewhere-too": "the failure also occurs on other GPUs or machines",
    "one-card": "one GPU fails and others do not",
    "follows-the-card": "the failure moves with the GPU, or stops when the GPU is replaced",
    "not-the-card": "changing the GPU does not help",
    "one-machine": "the program works on another machine",
    "many-gpus": "the failure occurs when several GPUs are in use",
    "other-version-works": "another version of cuDNN or the framework works",
    "other-driver-works": "another version of the driver works",
    "without-cudnn": "the program works without cuDNN, or with other cuDNN settings",
    "one-precision": "the failure depends on the data type or layout",
    "other-work-runs": "other GPU programs work",
    "other-work-fails": "other GPU programs fail too",
    "gpu-memory-test-fails": "a test of the GPU's memory fails",
    "host-unsound": "a CPU or RAM test fails, or programs crash without the GPU",
    "fast-ram": "the RAM may be overclocked (XMP, EXPO or DOCP)",
    "reboot-cures": "a reboot or a reload of the driver fixes the failure",
    "gpu-stays-dead": "the GPU stays unusable after the failure",
    "gpu-vanishes": "the GPU disappears from the system",
    "told-lost": "the driver lost the GPU",
    "told-ecc": "an uncorrectable ECC error occurred",
    "told-link": "an uncorrectable NVLink error occurred",
    "told-driver-halves": "the driver's kernel module and its library have different versions",
    "smi-normal": "nvidia-smi still works",
    "suspended": "the machine was suspended before the failure",
    "driver-changed": "the driver or the system was updated before the failure",
    "machine-restarts": "the machine restarts or switches off by itself",
    "machine-freezes": "the whole machine freezes or crashes",
    "stalls": "the program hangs",
    "wrong-results": "results are wrong or inconsistent",
    "not-a-number": "results contain NaN",
    "hot": "the GPU is hot or badly cooled",
    "cooling-cures": "better cooling fixes the failure",
    "less-power-cures": "a lower power limit or another power supply fixes the failure",
    "supply": "the power supply may be involved",
    "under-load": "the failure occurs under heavy load",
    "overclocked": "the GPU's clocks or voltage were changed",
    "riser": "a riser, an adapter or the PCIe slot may be involved",
    "display": "the GPU drives a display",
    "shared-gpu": "other programs use the GPU, or its memory is full",
    "growth-cures": "limiting how much GPU memory the framework reserves fixes the failure",
    "forks": "the program starts child processes",
    "slow-start": "the program starts very slowly",
    "cache": "the driver's cache of compiled kernels, or the user account, may be involved",
    "disk-full": "the disk is full",
    "own-code": "the program uses custom code or data",
    "new-install": "the installation is new",
}


def describe_remark(kind: str) -> str:
    """Returns the description, or the kind itself if it is one that only a later release knows."""
    return REMARK_DESCRIPTIONS.get(kind, kind)
