"""Rules that find a software cause from a fault and the facts of the installation.

Most statuses have many causes. So each rule also needs a supporting fact, or an error with only one meaning.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass

from stressgpu.diagnose import installation_checks
from stressgpu.diagnose.installation_checks.formatting import size
from stressgpu.diagnose.rule_result import RuleResult
from stressgpu.diagnose.xid_categories import HARDWARE_XIDS
from stressgpu.model.causes import Confidence
from stressgpu.model.events import LibrariesMapped
from stressgpu.model.faults import LIBRARY_LOAD_CALL, OUT_OF_MEMORY, Fault
from stressgpu.model.installation import GpuState, Installation
from stressgpu.model.machine import MIB, Gpu
from stressgpu.model.report import Check
from stressgpu.model.trials import DOCTOR

RESTART_THE_DRIVER = (
    "Reboot, or stop every program that uses the GPU and run "
    "`sudo rmmod nvidia_uvm && sudo modprobe nvidia_uvm`."
)
START_FABRIC_MANAGER = "Run `sudo systemctl start nvidia-fabricmanager`. Its version must match the driver's."
START_BY_SPAWNING = "Start workers with `spawn`, or do not use CUDA before the fork."
SPLIT_THE_TENSOR = "Split the batch, so that no tensor reaches 2**31 elements, or try a newer framework."
TRY_THE_CPU = "Run the same input on the CPU, or with CUDA_LAUNCH_BLOCKING=1, and check labels and indices."
ALLOCATION_FAILED = "The program could not allocate GPU memory."
ASSERTION_FAILED = (
    "A kernel found invalid input, such as an index out of range. All later calls then fail too."
)
FORKED_AFTER_INIT = "A child process cannot use CUDA if its parent initialised CUDA before the fork."
NO_KERNEL_FOR_GPU = "The library has no kernels for this GPU."
# These use no GPU memory and take nothing from the program, so their errors do not have the usual meaning.
CALLS_THAT_START_CUDA = ("cuInit", "cudaGetDeviceCount")
_REINSTALL = "Reinstall cuDNN: `pip install --force-reinstall nvidia-cudnn-cu12` (or `-cu13`)."
_ALLOCATION = re.compile(f"{OUT_OF_MEMORY}|OUT_OF_MEMORY|ALLOC_FAILED|ALLOCATION_FAILED|out of memory")
_WRONG_VERSION = re.compile("(SUBLIBRARY|STATUS)_VERSION_MISMATCH|undefined symbol")
_NOT_FOUND = re.compile(
    "SUBLIBRARY_LOADING_FAILED|SUBLIBRARY_UNAVAILABLE|RUNTIME_PREREQUISITE_MISSING"
    "|Unable to load any of|Cannot load symbol|\\.so[.0-9]*: cannot open shared object"
)
_NO_KERNEL = re.compile("NoKernelImage|NO_BINARY_FOR_GPU|no kernel image|ARCH_MISMATCH")
_CUBLAS_CANNOT_START = re.compile(r"\b(cublasCreate|cudnn\w*RNN)\w* returned \w*INTERNAL_ERROR")
_OLD_DRIVER = re.compile(
    "InsufficientDriver|SYSTEM_DRIVER_MISMATCH|SystemDriverMismatch|COMPAT_NOT_SUPPORTED|CompatNotSupported"
    "|UNSUPPORTED_PTX_VERSION|UnsupportedPtxVersion|INCOMPATIBLE_CUDA_DRIVER|CallRequiresNewerDriver"
)
_NO_CONTEXT = re.compile("cudaErrorUnknown|CUDA_ERROR_UNKNOWN|InitializationError|NOT_INITIALIZED")
_OVERFLOW = re.compile(
    "IllegalAddress|InvalidConfiguration|NOT_SUPPORTED|BAD_PARAM|EXECUTION_FAILED|INTERNAL_ERROR|MAPPING_ERROR"
)


@dataclass(frozen=True)
class UserProgram:
    """Facts about the user's program, for rules that cannot apply to stressgpu's own workers.

    The workers run only short kernels, and choose sizes that fit the GPU.
    """

    forks: bool = False
    largest_tensor: int = 0  # in elements


@dataclass(frozen=True)
class Circumstances:
    """Facts about the machine on which a fault occurred."""

    installation: Installation
    mapped: LibrariesMapped | None = None
    chosen_cudnn: str | None = None  # the path of the library under test
    gpu: Gpu | None = None
    state: GpuState | None = None
    has_worked: bool = False  # the GPU has produced checked results in this run
    ruled_out_variables: frozenset[str] = frozenset()  # experiments showed that they are not the cause
    program: UserProgram | None = None  # if the fault was not in stressgpu's own work


def _matches(fault: Fault, pattern: re.Pattern[str] | str) -> bool:
    return fault.kind != "mismatch" and bool(re.search(pattern, f"{fault.status} {fault.detail}"))


def _from_check(check: Check, cause: str, confidence: Confidence) -> RuleResult:
    return RuleResult(cause, confidence, (check.message,), check.next_step)


def describe_free_memory(free_bytes: int) -> str:
    return f"When the call failed, {size(free_bytes)} of GPU memory was free."


def describe_large_tensor(elements: int) -> str:
    consequence = "is too many for" if elements >= 2**31 else "can overflow"
    return f"A tensor has {elements:,} elements, which {consequence} 32-bit indexing."


def is_start_up(fault: Fault) -> bool:
    """Returns whether initialisation or allocation failed. Both a driver and a GPU can cause that."""
    if fault.kind in ("crash", "hang"):
        return fault.case is None
    in_set_up = fault.kind == "status" and fault.input_seed is None
    return (
        in_set_up or _matches(fault, _ALLOCATION) or _matches(fault, r"\b(cudnn|cublas)Create(_v2)? returned")
    )


def is_broken_installation(fault: Fault) -> bool:
    return _matches(fault, _WRONG_VERSION) or _matches(fault, _NOT_FOUND)


def _driver_mismatch(fault: Fault, known: Circumstances) -> RuleResult | None:
    check = installation_checks.driver_mismatch(known.installation.driver, known.mapped)
    if check and (_matches(fault, _OLD_DRIVER) or (is_start_up(fault) and not known.has_worked)):
        return _from_check(check, "driver-mismatch", "certain")
    if _matches(fault, _OLD_DRIVER):
        step = "Reboot to complete a driver upgrade. If the error continues, install the latest driver."
        return RuleResult(
            "driver-mismatch", "likely", ("This error means that the driver has the wrong version.",), step
        )
    return None


def _libraries(fault: Fault, known: Circumstances) -> RuleResult | None:
    wrong_version = _matches(fault, _WRONG_VERSION)
    if not (is_broken_installation(fault) or fault.call == LIBRARY_LOAD_CALL):
        return None
    check = installation_checks.rival_libraries(known.installation, known.mapped, known.chosen_cudnn)
    if check and check.status == "warning":
        return _from_check(check, "library-mismatch", "certain" if wrong_version else "likely")
    if wrong_version:
        return RuleResult(
            "library-mismatch", "certain", ("cuDNN's sub-libraries have different versions.",), _REINSTALL
        )
    return RuleResult(
        "library-missing", "certain", ("cuDNN or one of its sub-libraries cannot be loaded.",), _REINSTALL
    )


def _memory(fault: Fault, known: Circumstances) -> RuleResult | None:
    gpu, state = known.gpu, known.state
    # cuDNN can report a failed allocation as INTERNAL_ERROR, without mentioning memory.
    mentions_memory = _matches(fault, _ALLOCATION)
    if gpu is None or not (mentions_memory or is_start_up(fault) or _matches(fault, "INTERNAL_ERROR")):
        return None
    was_full = state and state.free_bytes is not None and state.free_bytes < 2 * gpu.process_bytes
    if fault.free_bytes is None:
        # The preflight check allocates very little, so its failure to allocate is enough evidence.
        tiny_allocation_failed = mentions_memory and fault.workload == DOCTOR
        is_exhausted = (mentions_memory or not known.has_worked) if was_full else tiny_allocation_failed
    else:
        is_exhausted = fault.free_bytes < gpu.process_bytes // 4
    if not is_exhausted:
        return None
    evidence = [installation_checks.describe_memory(gpu, state)] if state and was_full else []
    if fault.free_bytes is not None:
        evidence.append(describe_free_memory(fault.free_bytes))
    evidence.append(f"A process with cuDNN needs up to {-(-gpu.process_bytes // MIB)} MiB just to start.")
    step = (
        f"Stop the programs that use the GPU's memory, or wait for them. `nvidia-smi -i {gpu.index}` lists "
        "them, and `sudo fuser -v /dev/nvidia*` finds those that nvidia-smi does not show."
    )
    return RuleResult("gpu-memory-exhausted", "certain" if was_full else "likely", tuple(evidence), step)


def _architecture(fault: Fault, known: Circumstances) -> RuleResult | None:
    mentions_kernel = _matches(fault, _NO_KERNEL)
    # Without kernels, cuBLAS cannot start. cuDNN's RNN calls report that as a failed host allocation.
    no_cublas = _matches(fault, _CUBLAS_CANNOT_START) and is_start_up(fault) and not _memory(fault, known)
    if not (mentions_kernel or no_cublas or (fault.in_cudnn and _matches(fault, "EXECUTION_FAILED"))):
        return None
    harmful = installation_checks.harmful_variables(known.installation.variables)
    unset = {*dict(fault.conditions.setup.variables), *known.ruled_out_variables}
    for name in (
        name for name in installation_checks.HIDING_KERNELS if name in harmful and name not in unset
    ):
        sentence = f"{name}=1 is set, which {harmful[name]}."
        return RuleResult(
            "arch-unsupported",
            "certain" if mentions_kernel else "likely",
            (sentence,),
            f"Run `unset {name}`.",
        )
    if (
        known.gpu
        and known.gpu.capability
        and (check := installation_checks.architecture_problem(known.gpu, known.mapped))
    ):
        return _from_check(check, "arch-unsupported", "certain")
    if mentions_kernel:
        step = "Install a version of cuDNN that supports this GPU. NVIDIA's support matrix lists them."
        return RuleResult("arch-unsupported", "likely", (NO_KERNEL_FOR_GPU,), step)
    return None


def _driver_state(fault: Fault, known: Circumstances) -> RuleResult | None:
    driver = known.installation.driver
    logged = known.installation.kernel_log or ()
    gpu_may_be_faulty = any(
        message.kind in ("off-the-bus", "init-failed") or message.xid in HARDWARE_XIDS for message in logged
    )
    if not is_start_up(fault) or known.has_worked or gpu_may_be_faulty:
        return None
    if fault.call == "cuInit" and (check := installation_checks.driver_access_problem(driver)):
        return _from_check(check, "driver-state", "certain")
    if _matches(fault, "SYSTEM_NOT_READY|SystemNotReady"):
        sentence = "A service that the driver needs is not running."
        return RuleResult("driver-state", "likely", (sentence,), START_FABRIC_MANAGER)
    if driver.slept and _matches(fault, _NO_CONTEXT):
        sentence = "The machine was suspended after it booted, which is a known cause of this CUDA error."
        return RuleResult("driver-state", "likely", (sentence,), RESTART_THE_DRIVER)
    return None


def _leak(fault: Fault, known: Circumstances) -> RuleResult | None:
    if fault.topic != "leak":
        return None
    if fault.workload == "relaunch":
        sentence = "The processes had ended, so the driver should have freed their memory."
        return RuleResult(
            "driver-state", "likely", (sentence,), "Reboot. If the leak continues, upgrade the driver."
        )
    sentence = "All handles and descriptors were destroyed, so cuDNN should have freed the memory."
    return RuleResult(
        "cudnn-bug",
        "likely",
        (sentence,),
        "Try another cuDNN version with `--cudnn`, and report the leak to NVIDIA.",
    )


def _user_program(fault: Fault, known: Circumstances) -> RuleResult | None:
    if (program := known.program) is None:
        return None
    may_use_gpu_memory = not (fault.call in CALLS_THAT_START_CUDA or _matches(fault, "HOST_ALLOCATION"))
    if may_use_gpu_memory and _matches(fault, _ALLOCATION):
        step = "Use a smaller batch, or stop the other programs that `nvidia-smi` lists."
        return RuleResult("gpu-memory-exhausted", "likely", (ALLOCATION_FAILED,), step)
    if _matches(fault, "cudaErrorAssert"):
        return RuleResult("application-bug", "likely", (ASSERTION_FAILED,), TRY_THE_CPU)
    if _matches(fault, "LaunchTimeout"):
        sentence = "A display's watchdog stops any kernel that runs for more than a few seconds."
        step = (
            "Use a GPU with no display, or a smaller batch. If short kernels time out too, the GPU may be "
            "faulty: run `stressgpu burn`."
        )
        return RuleResult("watchdog-timeout", "likely", (sentence,), step)
    if program.forks and _matches(fault, "InitializationError"):
        return RuleResult("fork-after-init", "likely", (FORKED_AFTER_INIT,), START_BY_SPAWNING)
    if program.largest_tensor >= 2**31 and _matches(fault, _OVERFLOW):
        sentence = describe_large_tensor(program.largest_tensor)
        return RuleResult("tensor-too-large", "likely", (sentence,), SPLIT_THE_TENSOR)
    return None


_RULES: tuple[Callable[[Fault, Circumstances], RuleResult | None], ...] = (
    _libraries, _driver_mismatch, _architecture, _memory, _driver_state, _leak, _user_program,
)  # fmt: skip


def installation_cause(fault: Fault, known: Circumstances) -> RuleResult | None:
    """Returns the cause from the first rule that matches the fault, if any."""
    return next(filter(None, (rule(fault, known) for rule in _RULES)), None)
