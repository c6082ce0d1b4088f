"""Tables of how strongly each symptom and each hint in a text suggests each cause.

The weights are estimates, and not measured rates. They only sort the causes that the text does not prove.
"""

Weights = dict[str, float]  # by cause

MEMORY, MISMATCH, MISSING, ARCH = (
    "gpu-memory-exhausted",
    "library-mismatch",
    "library-missing",
    "arch-unsupported",
)
DRIVER, STATE, CACHE, FORK = "driver-mismatch", "driver-state", "jit-cache", "fork-after-init"
CUDNN, LARGE, PROGRAM, WATCHDOG = "cudnn-bug", "tensor-too-large", "application-bug", "watchdog-timeout"
HEAT, POWER, HOST, VRAM = "thermal", "power", "host-fault", "gpu-memory-fault"
PCIE, COMPUTE, LOST, NO_GPU = "pcie", "gpu-compute-fault", "gpu-lost", "no-gpu"
CUBLAS, DRIVER_BUG, UNSUPPORTED = "cublas-bug", "driver-bug", "unsupported-operation"

_START_UP = {
    MEMORY: 5,
    MISMATCH: 4,
    DRIVER: 3,
    MISSING: 2.5,
    STATE: 2,
    CACHE: 1.5,
    ARCH: 1.5,
    FORK: 1,
    PROGRAM: 1,
}
_ANY_HARDWARE = {COMPUTE: 1, VRAM: 0.9, POWER: 0.7, HOST: 0.5, HEAT: 0.3, PCIE: 0.3}
_ANY_CAUSE = _ANY_HARDWARE | dict.fromkeys((MEMORY, MISMATCH, ARCH, STATE, LARGE, WATCHDOG), 0.8)
_LOST_GPU = {LOST: 6, POWER: 5, PCIE: 4, HEAT: 3.5, COMPUTE: 2}
_GPU_NOT_STARTED = {STATE: 5, LOST: 4.5, PCIE: 3, POWER: 3, DRIVER: 2, COMPUTE: 2, DRIVER_BUG: 3.5}
_WRONG_RESULTS = _ANY_HARDWARE | {
    CUDNN: 4,
    PROGRAM: 3,
    COMPUTE: 3,
    VRAM: 2.5,
    LARGE: 1,
    ARCH: 1,
    CUBLAS: 1,
}
_NOT_A_NUMBER = _WRONG_RESULTS | {PROGRAM: 5, CUDNN: 2.5, COMPUTE: 2, VRAM: 1.5}

# The known causes of each symptom. Most keys are kinds of message or remark, which journals store.
SYMPTOMS: dict[str, Weights] = {
    "start-up": _START_UP,
    "no-handle": _START_UP | {MISMATCH: 3.5, CACHE: 3, STATE: 2.6, DRIVER: 1.5},
    # This message only follows another start-up error, so it counts less.
    "no-dnn": {cause: 0.7 * weight for cause, weight in _START_UP.items()},
    "allocation": {MEMORY: 6, PROGRAM: 2, MISMATCH: 1, STATE: 1},
    # cuDNN also returns this status when cuBLAS cannot start.
    "host-allocation": {MEMORY: 4, ARCH: 3.5, MISMATCH: 3, PROGRAM: 1.5},
    "out-of-memory": {MEMORY: 6, PROGRAM: 1, STATE: 1},
    "memory-tight": {MEMORY: 7},
    "driver-allocation": {MEMORY: 6, DRIVER_BUG: 3},
    "allocator-assertion": {MEMORY: 7, STATE: 3},
    "internal": _ANY_CAUSE | {MEMORY: 5, CUDNN: 3, MISMATCH: 3, CACHE: 2.4, STATE: 2, PROGRAM: 2},
    "execution": _ANY_CAUSE | {MEMORY: 4, CUDNN: 3.6, PROGRAM: 3.4, ARCH: 3.2, MISMATCH: 3},
    "mapping": _ANY_CAUSE | {PROGRAM: 3, MEMORY: 3, CUDNN: 2.5, ARCH: 2, WATCHDOG: 2, MISMATCH: 2},
    "unnamed-error": _ANY_CAUSE | {PROGRAM: 2.2, MISMATCH: 2, MEMORY: 1.8, CUDNN: 1.5},
    "bad-argument": {PROGRAM: 5, CUDNN: 2.5, MISMATCH: 2.5, UNSUPPORTED: 2, LARGE: 1.5, ARCH: 1, FORK: 0.5},
    "not-supported": {UNSUPPORTED: 4.2, LARGE: 4, PROGRAM: 3.5, CUDNN: 3, MEMORY: 2, MISMATCH: 1.5, ARCH: 1},
    "launch-configuration": {LARGE: 4, PROGRAM: 3.8, UNSUPPORTED: 2, MEMORY: 1},
    # A virtual GPU, a container or an old driver can lack a feature of CUDA.
    "not-available": {UNSUPPORTED: 5, DRIVER: 4, STATE: 3, PROGRAM: 2},
    "no-plan": {UNSUPPORTED: 6.5, MISMATCH: 3.5, CUDNN: 3, ARCH: 2, MISSING: 2, MEMORY: 1.5},
    "unsupported": {UNSUPPORTED: 6, ARCH: 2, PROGRAM: 2},
    "attention-failed": _ANY_HARDWARE | {CUDNN: 5, MEMORY: 4.5, UNSUPPORTED: 2.5, MISMATCH: 2, PROGRAM: 2},
    "attention-nan": _WRONG_RESULTS | {CUDNN: 6, PROGRAM: 4},
    "nan-values": _NOT_A_NUMBER,
    "collective-timeout": _ANY_HARDWARE
    | {PROGRAM: 5.5, PCIE: 4, STATE: 2.2, DRIVER_BUG: 2, LOST: 1.8, MEMORY: 1.5},
    "nccl-error": {PROGRAM: 4.5, PCIE: 3, MISMATCH: 2.8, MEMORY: 2.6, DRIVER: 2.5, STATE: 2},
    "nccl-network": {PROGRAM: 6, PCIE: 3, STATE: 1},
    "nvlink-multicast": {STATE: 7, PCIE: 3, DRIVER_BUG: 2.5},
    "driver-crash": {DRIVER_BUG: 8, STATE: 2, HOST: 2},
    "driver-start": {STATE: 6, DRIVER: 3.5, DRIVER_BUG: 3, LOST: 2.5, MEMORY: 2},
    "driver-library": {DRIVER: 7, MISSING: 3, MISMATCH: 2, STATE: 1.5},
    "symbol": {ARCH: 4.5, DRIVER: 4, MISMATCH: 3.5},
    "no-algorithm": {MEMORY: 5, MISMATCH: 4, ARCH: 2, CUDNN: 2, MISSING: 2, LARGE: 1.5, PROGRAM: 1}
    | {UNSUPPORTED: 2.5},
    "illegal-address": _ANY_CAUSE | {PROGRAM: 5, CUDNN: 4, VRAM: 2.2, LARGE: 2, COMPUTE: 2},
    "illegal-instruction": _ANY_CAUSE | {COMPUTE: 4, VRAM: 2.5, CUDNN: 2.5, PROGRAM: 2, POWER: 1.5},
    "launch-failed": _ANY_CAUSE
    | {COMPUTE: 3.2, PROGRAM: 3, STATE: 2.5, CUDNN: 2.4, POWER: 2, VRAM: 2, WATCHDOG: 2, LOST: 1},
    "timeout": _ANY_HARDWARE | {WATCHDOG: 6, COMPUTE: 2, PROGRAM: 1.5, STATE: 1},
    "display-reset": _ANY_HARDWARE | {WATCHDOG: 8, COMPUTE: 2, POWER: 1.5},
    "assertion": {PROGRAM: 6, LARGE: 0.5, VRAM: 0.5, COMPUTE: 0.5},
    "sanitizer": {PROGRAM: 7, CUDNN: 6, LARGE: 2},
    "initialisation": {FORK: 5, STATE: 3.5, DRIVER: 2, PROGRAM: 1, NO_GPU: 1},
    "unavailable": {STATE: 5, MEMORY: 3.5, FORK: 1, LOST: 1},
    "no-context": _ANY_HARDWARE | {STATE: 5, DRIVER: 2, LOST: 2, WATCHDOG: 1.5, MEMORY: 1, PROGRAM: 1},
    "no-driver": {NO_GPU: 4, STATE: 3, DRIVER: 3, LOST: 1.5},
    "driver": {DRIVER: 6, MISMATCH: 2, NO_GPU: 1.5},
    "container-start": {STATE: 6, NO_GPU: 3.5, DRIVER: 3, LOST: 3},
    "driver-lacks-gpu": {DRIVER: 9, ARCH: 2},
    "unsigned-module": {NO_GPU: 7, STATE: 3},
    "wrong-module": {DRIVER: 9, STATE: 3},
    "fabric-manager-version": {DRIVER: 9},
    "gpu-not-woken": {STATE: 6, DRIVER_BUG: 4.5, PCIE: 4, LOST: 4},
    "gpu-hung": _ANY_HARDWARE | {DRIVER_BUG: 5, STATE: 4, LOST: 3.5, COMPUTE: 2.5},
    "gpu-taken": {STATE: 7, NO_GPU: 4},
    "no-address-space": {PCIE: 9, STATE: 2},
    "gpu-not-started": _GPU_NOT_STARTED,
    "iommu-fault": {PCIE: 6, DRIVER_BUG: 2.5, PROGRAM: 2},
    "no-toolkit": {MISSING: 4},  # a warning that working programs print too
    "old-assembler": {MISMATCH: 6, DRIVER: 5},
    "no-kernel": {ARCH: 6, DRIVER: 2, MISMATCH: 2, CACHE: 1},
    "compiler-target": {ARCH: 6, UNSUPPORTED: 3, MISMATCH: 2},
    "compiles-from-ptx": {ARCH: 6, CACHE: 1},
    "installation": {MISMATCH: 4, MISSING: 3},
    "missing-library": {MISSING: 5, MISMATCH: 4},
    "wrong-symbol": {MISMATCH: 6, MISSING: 2},
    "too-large": {LARGE: 6, PROGRAM: 1},
    "segfault": {MISMATCH: 3.2, PROGRAM: 3, HOST: 2.5, CUDNN: 2, DRIVER: 1, STATE: 1, FORK: 0.5, MEMORY: 0.5},
    "division-by-zero": {CUBLAS: 4, PROGRAM: 3.8, CUDNN: 3, MISMATCH: 2.5, ARCH: 2},
    "corruption": {HOST: 5, PROGRAM: 3, MISMATCH: 2.5, STATE: 1.5},
    "internal-assert": {PROGRAM: 3, MISMATCH: 3, HOST: 2, MEMORY: 1.5, STATE: 1, LARGE: 0.5},
    "wrong-results": _WRONG_RESULTS,
    "not-a-number": _NOT_A_NUMBER,
    "stalls": _ANY_CAUSE | {PROGRAM: 3, STATE: 2.6, PCIE: 2.5, POWER: 2, CUDNN: 1.5, LOST: 1, FORK: 1},
    "slow-start": {ARCH: 5, CACHE: 2},
    "machine-restarts": {POWER: 9, HOST: 3.5, HEAT: 3, COMPUTE: 1},
    "machine-freezes": _ANY_HARDWARE | {POWER: 4.5, HOST: 4, COMPUTE: 3.5, HEAT: 2, PCIE: 2, STATE: 1.5},
    "lost": _LOST_GPU,
    "gpu-vanishes": _LOST_GPU | {STATE: 3},
    "smi-error": _ANY_HARDWARE | {STATE: 4, LOST: 4, COMPUTE: 3, HEAT: 2.5, POWER: 2.5},
    "power-cable": {POWER: 12},
    "hardware-slowdown": {POWER: 6, HEAT: 6},
    "ecc": {VRAM: 6},
    # A program can get CUDA's NVLink error from a software fault too, even on one GPU.
    "link": {PCIE: 6, PROGRAM: 4, DRIVER_BUG: 2, CUDNN: 1.5},
    "nvlink-xid": {PCIE: 6, DRIVER_BUG: 1.5, PROGRAM: 1},
    "contained": {PROGRAM: 5, PCIE: 4.5, VRAM: 4, COMPUTE: 2},
    "told-lost": _LOST_GPU,
    "told-ecc": {VRAM: 6},
    "told-link": {PCIE: 6, PROGRAM: 1},
    "told-driver-halves": {DRIVER: 9},
    "gpu-memory-test-fails": {VRAM: 12, COMPUTE: 2},
    # Symptoms from the kernel log.
    "init-failed": _GPU_NOT_STARTED,
    "api-mismatch": {DRIVER: 9},
    "machine-check": {HOST: 10, POWER: 1},
    "pcie-error": {PCIE: 9, POWER: 1},
    "program-xid": _ANY_HARDWARE | {PROGRAM: 5, CUDNN: 3, COMPUTE: 3, VRAM: 2.5, DRIVER_BUG: 2.5},
    "stall-xid": _ANY_HARDWARE | {DRIVER_BUG: 4.6, WATCHDOG: 4, COMPUTE: 3.2, STATE: 3, PROGRAM: 2, POWER: 2},
    "firmware-xid": _ANY_HARDWARE | {DRIVER_BUG: 6.5, STATE: 4, COMPUTE: 3.5, POWER: 2, HEAT: 2, PCIE: 1.5},
    "driver-xid": {DRIVER_BUG: 6, DRIVER: 3, STATE: 3, PROGRAM: 2},
    "engine-xid": _ANY_HARDWARE | {DRIVER_BUG: 4, PROGRAM: 3.5, COMPUTE: 3},
    "repair-xid": {COMPUTE: 8, VRAM: 3},
    # These only show that something failed.
    "unknown-xid": dict.fromkeys((DRIVER_BUG, PROGRAM, COMPUTE, STATE), 1.5),
    "recovery": _ANY_HARDWARE | {STATE: 3, DRIVER_BUG: 2.8, COMPUTE: 2.5, VRAM: 2},
    "sxid": {PCIE: 7, STATE: 2, DRIVER_BUG: 1.5},
    "bus-xid": _ANY_HARDWARE | {PCIE: 6, HOST: 3.5, STATE: 2, DRIVER_BUG: 2},
    "memory-xid": {VRAM: 8},
}  # fmt: skip
SYMPTOMS_BY_XID_SUBJECT = {
    "program": "program-xid",
    "stall": "stall-xid",
    "bus": "bus-xid",
    "memory": "memory-xid",
    "nvlink": "nvlink-xid",
    "power-cable": "power-cable",
    "lost": "lost",
    "firmware": "firmware-xid",
    "driver": "driver-xid",
    "engine": "engine-xid",
    "start-up": "init-failed",
    "repair": "repair-xid",
    "other": "unknown-xid",
}
# These can follow from another failure, or be harmless, so they count only if the text names no other.
FOLLOW_ON_SYMPTOMS = {
    "no-toolkit", "collective-timeout", "nccl-error", "recovery", "gpu-hung", "driver-allocation",
}  # fmt: skip

_REPEATABLE = {COMPUTE: -1.5, VRAM: -1, POWER: -1.5, HEAT: -1, HOST: -1.5, PCIE: -1}
_NOT_THE_INSTALLATION: Weights = {MISMATCH: -2, MISSING: -2, ARCH: -2, DRIVER: -2}
_FAULTY_GPU: Weights = {COMPUTE: 6, VRAM: 5, PROGRAM: -3, CUDNN: -2}

# What each hint adds. A weight below STRONG_HINT counts only for a cause that a symptom already suggests.
STRONG_HINT = 5
HINTS: dict[str, Weights] = {
    "intermittent": _NOT_THE_INSTALLATION
    | {COMPUTE: 1.5, VRAM: 1.2, HOST: 1.2, POWER: 1, HEAT: 0.5, CUDNN: 0.5, UNSUPPORTED: -2},
    "errors-vary": _NOT_THE_INSTALLATION | {COMPUTE: 4, VRAM: 3.5, HOST: 3, POWER: 2, PROGRAM: -1},
    "repeatable": _REPEATABLE | {PROGRAM: 1, CUDNN: 1},
    "one-shape": _REPEATABLE | _NOT_THE_INSTALLATION | {CUDNN: 5, LARGE: 1.5},
    "smaller-works": _NOT_THE_INSTALLATION | {MEMORY: 3, LARGE: 3, CUDNN: 2, WATCHDOG: 1.5, POWER: 1},
    "over-int32": {LARGE: 6},
    "elsewhere-too": dict.fromkeys(_ANY_HARDWARE, -6.0)
    | {STATE: -2, CUDNN: 2, DRIVER_BUG: 2, PROGRAM: 1.5, LARGE: 1},
    "one-card": _FAULTY_GPU | {COMPUTE: 4.5, VRAM: 4, ARCH: 2, PCIE: 2, POWER: 1},
    "follows-the-card": _FAULTY_GPU | {COMPUTE: 9, VRAM: 8},
    "not-the-card": {PCIE: 4, POWER: 3.5, HOST: 3, COMPUTE: -6, VRAM: -6},
    "one-machine": {PROGRAM: -2.5, MISMATCH: 1, ARCH: 1, COMPUTE: 1.5, VRAM: 1.5, HOST: 1.5, POWER: 1},
    "many-gpus": {POWER: 3, PCIE: 3, PROGRAM: 1},
    "other-version-works": _REPEATABLE | {CUDNN: 5, MISMATCH: 2, ARCH: 1},
    "other-driver-works": {DRIVER_BUG: 8, DRIVER: 5, STATE: 2},
    "fast-ram": {HOST: 2.5},
    "under-load": {POWER: 2, HEAT: 2, COMPUTE: 1},
    "without-cudnn": {CUDNN: 5, MISMATCH: 1.5, MEMORY: 1, PROGRAM: -1.5},
    "one-precision": {CUDNN: 3.5, UNSUPPORTED: 2, ARCH: 1},
    "other-work-runs": {MISMATCH: 2, PROGRAM: 1, CUDNN: 0.5, DRIVER: -2, STATE: -2, NO_GPU: -3},
    "other-work-fails": _FAULTY_GPU | {POWER: 3, DRIVER_BUG: 4},  # all programs share the driver too
    "host-unsound": {HOST: 7},
    "reboot-cures": _NOT_THE_INSTALLATION
    | {STATE: 5, MEMORY: 1, LOST: 1, PROGRAM: -2, CUDNN: -1, NO_GPU: -2},
    "gpu-stays-dead": {LOST: 3, COMPUTE: 2.5, POWER: 2, PCIE: 1.5, STATE: 1, PROGRAM: -2},
    "smi-normal": {STATE: 1, LOST: -4, NO_GPU: -2},
    "suspended": {STATE: 7},
    "driver-changed": {DRIVER: 5, DRIVER_BUG: 3, STATE: 2},
    "hot": {HEAT: 6},
    "software-thermal-slowdown": {HEAT: 4},
    "cooling-cures": {HEAT: 9},
    "less-power-cures": {POWER: 9, HEAT: 2, COMPUTE: 2},
    "supply": {POWER: 2},
    "overclocked": {COMPUTE: 5, VRAM: 4, POWER: 1.5, HOST: 1},
    "riser": {PCIE: 5, POWER: 1},
    "display": {WATCHDOG: 4},
    "shared-gpu": {MEMORY: 3},
    "growth-cures": {MEMORY: 8},
    "forks": {FORK: 4},
    "fork-warning": {FORK: 4.5},
    "cache": {CACHE: 7},
    "disk-full": {CACHE: 4},
    "own-code": {PROGRAM: 3},
    "new-install": {MISMATCH: 1, MISSING: 1, ARCH: 0.5, DRIVER: 0.5},
    "driver-hint": {DRIVER: 3},
    "version-warning": {MISMATCH: 4},
    "unloaded-library": {MISSING: 4, MISMATCH: 1},
    "old-ecc": {VRAM: 4},
    "many-remaps": {VRAM: 4},
    "half-compute": {PROGRAM: 1, UNSUPPORTED: 2},
    "nvlink-down": {PCIE: 3.5},  # a GPU without a bridge shows this too
    "driver-assertion": {DRIVER_BUG: 1},
}  # fmt: skip
