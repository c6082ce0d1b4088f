"""Software causes that a fault shows when it is set beside the facts of the installation.

A status alone says almost nothing, so each rule needs a fact as well, or an error that has one meaning.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass

from stressgpu.diagnose import installation_checks
from stressgpu.diagnose.explanation import Explanation
from stressgpu.diagnose.xids import HARDWARE_XIDS
from stressgpu.model.causes import Confidence
from stressgpu.model.events import LibrariesMapped
from stressgpu.model.faults import LIBRARY_LOAD_CALL, OUT_OF_MEMORY, Fault
from stressgpu.model.installation import GpuState, Installation
from stressgpu.model.machine import MIB, Gpu
from stressgpu.model.report import Check
from stressgpu.model.trials import DOCTOR

RESTART_THE_DRIVER = (
    "Reboot, or end every program that uses the GPU and run "
    "`sudo rmmod nvidia_uvm && sudo modprobe nvidia_uvm`."
)
START_BY_SPAWNING = "Start workers with `spawn`, or leave CUDA alone until after the fork."
SPLIT_THE_TENSOR = "Split the batch, so that no tensor reaches 2**31 elements, or try a newer framework."
TRY_THE_CPU = "Run the same input on the CPU, or with CUDA_LAUNCH_BLOCKING=1, and check labels and indices."
_REINSTALL = "Install cuDNN afresh: `pip install --force-reinstall nvidia-cudnn-cu12` (or `-cu13`)."
_ALLOCATION = re.compile(f"{OUT_OF_MEMORY}|OUT_OF_MEMORY|ALLOC_FAILED|ALLOCATION_FAILED|out of memory")
_WRONG_VERSION = re.compile("(SUBLIBRARY|STATUS)_VERSION_MISMATCH|undefined symbol")
_NOT_FOUND = re.compile(
    "SUBLIBRARY_LOADING_FAILED|SUBLIBRARY_UNAVAILABLE|RUNTIME_PREREQUISITE_MISSING"
    "|Unable to load any of|Cannot load symbol|\\.so[.0-9]*: cannot open shared object"
)
_NO_KERNEL = re.compile("NoKernelImage|NO_BINARY_FOR_GPU|no kernel image|ARCH_MISMATCH")
_CUBLAS_WILL_NOT_START = re.compile(r"\b(cublasCreate|cudnn\w*RNN)\w* returned \w*INTERNAL_ERROR")
_OLD_DRIVER = re.compile(
    "InsufficientDriver|SYSTEM_DRIVER_MISMATCH|SystemDriverMismatch|COMPAT_NOT_SUPPORTED|CompatNotSupported"
    "|UNSUPPORTED_PTX_VERSION|UnsupportedPtxVersion|INCOMPATIBLE_CUDA_DRIVER|CallRequiresNewerDriver"
)
_NO_CONTEXT = re.compile("cudaErrorUnknown|CUDA_ERROR_UNKNOWN|InitializationError|NOT_INITIALIZED")
_OVERFLOW = re.compile(
    "IllegalAddress|InvalidConfiguration|NOT_SUPPORTED|BAD_PARAM|EXECUTION_FAILED|INTERNAL_ERROR|MAPPING_ERROR"
)


@dataclass(frozen=True)
class Program:
    """What is known of someone else's program. Ours has short kernels, and fits its work to the GPU."""

    forks: bool = False
    largest_tensor: int = 0  # in elements


@dataclass(frozen=True)
class Circumstances:
    """What is known of the machine on which a fault was seen."""

    installation: Installation
    mapped: LibrariesMapped | None = None
    chosen: str | None = None  # the cuDNN under test
    gpu: Gpu | None = None
    state: GpuState | None = None
    has_worked: bool = False  # the GPU has given checked results in this run
    cleared: frozenset[str] = frozenset()  # variables shown not to decide whether it fails
    program: Program | None = None  # if the fault was not in stressgpu's own work


def _says(fault: Fault, pattern: re.Pattern[str] | str) -> bool:
    return fault.kind != "mismatch" and bool(re.search(pattern, f"{fault.status} {fault.detail}"))


def _from(check: Check, cause: str, confidence: Confidence) -> Explanation:
    return Explanation(cause, confidence, (check.message,), check.next_step)


def is_start_up(fault: Fault) -> bool:
    """A failure to initialise or allocate, which a wedged driver causes as readily as a broken card."""
    if fault.kind in ("crash", "hang"):
        return fault.case is None
    in_set_up = fault.kind == "status" and fault.input_seed is None
    return in_set_up or _says(fault, _ALLOCATION) or _says(fault, r"\b(cudnn|cublas)Create(_v2)? returned")


def is_broken_installation(fault: Fault) -> bool:
    return _says(fault, _WRONG_VERSION) or _says(fault, _NOT_FOUND)


def _driver_mismatch(fault: Fault, known: Circumstances) -> Explanation | None:
    check = installation_checks.driver_mismatch(known.installation.driver, known.mapped)
    if check and (_says(fault, _OLD_DRIVER) or (is_start_up(fault) and not known.has_worked)):
        return _from(check, "driver-mismatch", "certain")
    if _says(fault, _OLD_DRIVER):
        step = "Reboot, which finishes a driver upgrade. If it persists, install the latest driver."
        return Explanation(
            "driver-mismatch", "likely", ("That error means a driver of the wrong version.",), step
        )
    return None


def _libraries(fault: Fault, known: Circumstances) -> Explanation | None:
    wrong_version = _says(fault, _WRONG_VERSION)
    if not (is_broken_installation(fault) or fault.call == LIBRARY_LOAD_CALL):
        return None
    check = installation_checks.rival_libraries(known.installation, known.mapped, known.chosen)
    if check and check.status == "warning":
        return _from(check, "library-mismatch", "certain" if wrong_version else "likely")
    if wrong_version:
        return Explanation(
            "library-mismatch", "certain", ("cuDNN's parts are of different versions.",), _REINSTALL
        )
    return Explanation(
        "library-missing", "certain", ("cuDNN, or a part of it, cannot be loaded.",), _REINSTALL
    )


def _memory(fault: Fault, known: Circumstances) -> Explanation | None:
    gpu, state = known.gpu, known.state
    # cuDNN reports a failed allocation as INTERNAL_ERROR, with no word of memory.
    named = _says(fault, _ALLOCATION)
    if gpu is None or not (named or is_start_up(fault) or _says(fault, "INTERNAL_ERROR")):
        return None
    was_full = state and state.free_bytes is not None and state.free_bytes < 2 * gpu.process_bytes
    if fault.free_bytes is None:
        # What the doctor asks for is tiny, so its refusal needs no reading to back it.
        short = (named or not known.has_worked) if was_full else (named and fault.workload == DOCTOR)
    else:
        short = fault.free_bytes < gpu.process_bytes // 4
    if not short:
        return None
    evidence = [installation_checks.describe_memory(gpu, state)] if state and was_full else []
    if fault.free_bytes is not None:
        evidence.append(f"When the call failed, {fault.free_bytes // MIB} MiB was free.")
    evidence.append(f"A process with cuDNN needs up to {-(-gpu.process_bytes // MIB)} MiB just to start.")
    step = (
        f"Wait for the programs that hold the memory, or end them: `nvidia-smi -i {gpu.index}` lists them, "
        "and `sudo fuser -v /dev/nvidia*` finds those that it cannot see."
    )
    return Explanation("gpu-memory-exhausted", "certain" if was_full else "likely", tuple(evidence), step)


def _architecture(fault: Fault, known: Circumstances) -> Explanation | None:
    named = _says(fault, _NO_KERNEL)
    # With no kernels cuBLAS cannot start, which cuDNN's RNN calls pass on as a failed host allocation.
    no_cublas = _says(fault, _CUBLAS_WILL_NOT_START) and is_start_up(fault) and not _memory(fault, known)
    if not (named or no_cublas or (fault.in_cudnn and _says(fault, "EXECUTION_FAILED"))):
        return None
    harmful = installation_checks.harmful_variables(known.installation.variables)
    unset = {*dict(fault.conditions.setup.variables), *known.cleared}
    for name in (
        name for name in installation_checks.HIDING_KERNELS if name in harmful and name not in unset
    ):
        sentence = f"{name}=1 is set, which {harmful[name]}."
        return Explanation(
            "arch-unsupported", "certain" if named else "likely", (sentence,), f"Run `unset {name}`."
        )
    if (
        known.gpu
        and known.gpu.capability
        and (check := installation_checks.architecture_problem(known.gpu, known.mapped))
    ):
        return _from(check, "arch-unsupported", "certain")
    if named:
        step = "Install a cuDNN built for this GPU: NVIDIA's support matrix says which versions are."
        return Explanation("arch-unsupported", "likely", ("The library has no kernel for this GPU.",), step)
    return None


def _driver_state(fault: Fault, known: Circumstances) -> Explanation | None:
    driver = known.installation.driver
    logged = known.installation.kernel_log or ()
    card_may_be_dead = any(
        message.kind in ("off-the-bus", "init-failed") or message.xid in HARDWARE_XIDS for message in logged
    )
    if not is_start_up(fault) or known.has_worked or card_may_be_dead:
        return None
    if fault.call == "cuInit" and (check := installation_checks.driver_access_problem(driver)):
        return _from(check, "driver-state", "certain")
    if _says(fault, "SYSTEM_NOT_READY|SystemNotReady"):
        step = "Run `sudo systemctl start nvidia-fabricmanager`, whose version must be the driver's."
        return Explanation(
            "driver-state", "likely", ("A service that the driver needs is not running.",), step
        )
    if driver.slept and _says(fault, _NO_CONTEXT):
        sentence = "The machine has been suspended since it booted, which is known to leave CUDA failing so."
        return Explanation("driver-state", "likely", (sentence,), RESTART_THE_DRIVER)
    return None


def _leak(fault: Fault, known: Circumstances) -> Explanation | None:
    if fault.topic != "leak":
        return None
    if fault.workload == "relaunch":
        sentence = "It is the driver that takes back the memory of a process that has ended."
        return Explanation(
            "driver-state", "likely", (sentence,), "Reboot. If it persists, upgrade the driver."
        )
    sentence = "Every handle and descriptor had been destroyed, so the library kept the memory."
    return Explanation(
        "cudnn-bug", "likely", (sentence,), "Try another cuDNN with `--cudnn`, and tell NVIDIA."
    )


def _program(fault: Fault, known: Circumstances) -> Explanation | None:
    if (program := known.program) is None:
        return None
    if _says(fault, _ALLOCATION) and not _says(fault, "HOST_ALLOCATION"):
        step = "Use a smaller batch, or end the other programs that `nvidia-smi` lists."
        return Explanation("gpu-memory-exhausted", "likely", ("That is a failed allocation.",), step)
    if _says(fault, "cudaErrorAssert"):
        sentence = "A kernel's check of its input failed, as an index out of range makes it."
        return Explanation("application-bug", "likely", (sentence,), TRY_THE_CPU)
    if _says(fault, "LaunchTimeout"):
        sentence = "A display's watchdog ends any kernel that runs for more than a few seconds."
        step = (
            "Use a GPU with no display, or a smaller batch. If short kernels time out too, the card may be "
            "hanging: run `stressgpu burn`."
        )
        return Explanation("watchdog-timeout", "likely", (sentence,), step)
    if program.forks and _says(fault, "InitializationError"):
        sentence = "The program forks, and a child cannot use CUDA once its parent has."
        return Explanation("fork-after-init", "likely", (sentence,), START_BY_SPAWNING)
    if program.largest_tensor >= 2**31 and _says(fault, _OVERFLOW):
        sentence = f"A tensor has {program.largest_tensor:,} elements, which is more than 32 bits can index."
        return Explanation("tensor-too-large", "likely", (sentence,), SPLIT_THE_TENSOR)
    return None


_RULES: tuple[Callable[[Fault, Circumstances], Explanation | None], ...] = (
    _libraries, _driver_mismatch, _architecture, _memory, _driver_state, _leak, _program,
)  # fmt: skip


def installation_cause(fault: Fault, known: Circumstances) -> Explanation | None:
    return next(filter(None, (rule(fault, known) for rule in _RULES)), None)
