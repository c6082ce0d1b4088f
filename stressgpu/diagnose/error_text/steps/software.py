"""The usual step for each software cause, for the framework and the operation in the text."""

import re
from collections.abc import Callable, Mapping

from stressgpu.diagnose.error_text.cuda_support import TURING, first_cuda_for, program_cuda
from stressgpu.diagnose.error_text.steps.hardware import recovery_step
from stressgpu.diagnose.error_text.steps.replay import how_to_replay, run_repro
from stressgpu.diagnose.error_text.to_faults import failed_libraries, kernel_crashes, symptom_of
from stressgpu.diagnose.installation_checks.formatting import cuda_name, numbers
from stressgpu.diagnose.rules.installation import (
    RESTART_THE_DRIVER,
    SPLIT_THE_TENSOR,
    START_BY_SPAWNING,
    TRY_THE_CPU,
)
from stressgpu.model.text_facts import TextFacts

RUN_DOCTOR = "Activate your program's environment, and run `stressgpu doctor`"
_LIMIT_MEMORY = {
    "TensorFlow": "TensorFlow reserves most GPU memory unless you set `TF_FORCE_GPU_ALLOW_GROWTH=true`.",
    "JAX": "JAX reserves most GPU memory unless you set `XLA_PYTHON_CLIENT_PREALLOCATE=false`.",
    "PyTorch": "In PyTorch, `torch.cuda.empty_cache()` releases the memory that it holds but does not use.",
    "ONNX Runtime": (
        "ONNX Runtime uses less memory with the CUDA provider's options arena_extend_strategy="
        "kSameAsRequested and cudnn_conv_use_max_workspace=0."
    ),
}
_FIND_THE_TOOLKIT = (
    "XLA needs libdevice and ptxas from the CUDA toolkit. Install the nvidia-cuda-nvcc package for your CUDA "
    "version, or name the toolkit's folder, as in `XLA_FLAGS=--xla_gpu_cuda_data_dir=/usr/local/cuda`."
)
_AVOID_ATTENTION = {
    "TransformerEngine": "To avoid cuDNN's attention, set `NVTE_FUSED_ATTN=0`.",
    "PyTorch": "To avoid cuDNN's attention, call `torch.backends.cuda.enable_cudnn_sdp(False)`.",
    "JAX": 'To avoid cuDNN\'s attention, give `implementation="xla"` to `dot_product_attention`.',
}
_AVOID_CUDNN = {"PyTorch": "To run without cuDNN, set `torch.backends.cudnn.enabled = False`."}
_FIND_NAN = {
    "PyTorch": "`torch.autograd.set_detect_anomaly(True)` finds the first NaN.",
    "JAX": "`JAX_DEBUG_NANS=1` finds the first NaN.",
}
_SHOW_CAPABILITY = "`nvidia-smi --query-gpu=name,compute_cap --format=csv` shows its compute capability."
_CUDNN_FOR_LARGE_HEADS = (9, 5)
# The name and major version in a file name, such as libcudnn_ops.so.9 or cublas64_12.dll.
_LIBRARY_FILE = re.compile(r"(?i)(cudnn|cublas|cudart)[a-z_]{0,40}(?:\.so\.|64_)(\d{1,2})\b")
_LIBRARY_NAMES = {"cudnn": "cuDNN", "cublas": "cuBLAS", "cudart": "the runtime library of CUDA"}


def _for_framework(advice: Mapping[str, str], facts: TextFacts) -> str:
    """Returns the first advice that is for a framework in the text, or an empty string."""
    return next((text for name, text in advice.items() if name in facts.versions.frameworks), "")


def _sentences(*sentences: str) -> str:
    return " ".join(filter(None, sentences))


def _memory(facts: TextFacts) -> str:
    # Two frameworks in one program take memory from each other, so each gets its advice.
    limits = [text for name, text in _LIMIT_MEMORY.items() if name in facts.versions.frameworks]
    if "out-of-memory" in facts.messages:
        return _sentences(
            "Use a smaller batch, or stop the other programs that use GPU memory.",
            "`stressgpu doctor` lists them.",
            *limits,
        )
    return _sentences(
        "Watch `nvidia-smi` while the program fails, and leave 1 GiB free for the CUDA libraries.",
        *limits,
        f"To see which error full memory causes, {run_repro(facts, '--under memory-held')}.",
    )


def _missing_library(facts: TextFacts) -> str:
    words = facts.messages.get("missing-library") or facts.messages.get("unloaded-library", "")
    if "not compiled with cuda" in words.lower():
        return "This build of PyTorch is for the CPU only. Install a build for CUDA."
    if re.search("libdevice|ptxas", words or facts.messages.get("no-toolkit", "")):
        return _FIND_THE_TOOLKIT
    library = "the version of the library that the framework asks for"
    if "ONNX Runtime" in facts.versions.frameworks:
        library = "the CUDA and cuDNN that your ONNX Runtime was built for (cuDNN 9 from version 1.19)"
    if file := _LIBRARY_FILE.search(words):
        library = (
            f"{_LIBRARY_NAMES[file[1].lower()]} {file[2]}, or a build of the program for the version you have"
        )
    parts = " cuDNN has several files, and needs all of them." * ("cudnn_" in words.lower())
    return (
        f"Install {library}.{parts} If it is installed, add its folder to "
        f"{'PATH' if facts.windows else 'LD_LIBRARY_PATH'}. {RUN_DOCTOR} to list the installations of cuDNN."
    )


def install_for(capability: int, cuda: int | None, facts: TextFacts) -> str:
    """Returns what to install for a GPU that has no kernels. `cuda` is the version that the program uses."""
    frameworks = facts.versions.frameworks
    program = next(iter(frameworks), "the program")
    needed, name = first_cuda_for(capability), f"{capability // 10}.{capability % 10}"
    if capability < TURING and not (cuda and cuda < needed):
        return f"Install an older build of {program}, which still has kernels for compute capability {name}."
    version = cuda_name(needed).removeprefix("CUDA ")
    if program == "CuPy":
        return (
            f"CuPy compiles its kernels with NVRTC. Install NVRTC {version} or newer: upgrade the "
            "nvidia-cuda-nvrtc package, or the CUDA toolkit that CuPy uses."
        )
    if "unknown-architecture" in facts.messages:
        return f"Compile with the toolkit of CUDA {version} or later. `nvcc --version` shows the one in use."
    if cuda and cuda >= needed and "unsupported-gpu" not in facts.messages:
        variable = f", with `TORCH_CUDA_ARCH_LIST={name}`" * ("PyTorch" in frameworks)
        return (
            f"{cuda_name(cuda)} supports this GPU, so look in the traceback for a package with its own "
            f"kernels. Upgrade it, or build it for compute capability {name}{variable}."
        )
    own = " An installed CUDA toolkit does not replace the CUDA in its package." * (program == "PyTorch")
    return f"Install a build of {program} for CUDA {version} or later.{own}"


def _architecture(facts: TextFacts) -> str:
    if any((test.tool, test.name) == ("gpu-burn", "start-up") for test in facts.other_tests):
        return (
            "Build gpu-burn again, with its COMPUTE variable set to this GPU's compute capability, and with "
            f"a CUDA that the driver supports. {_SHOW_CAPABILITY}"
        )
    if capability := max((card.capability or 0 for card in facts.cards), default=0):
        return install_for(capability, program_cuda(facts), facts)
    program = next(iter(facts.versions.frameworks), "the program")
    part = "a version of NVRTC, CuPy's compiler," if program == "CuPy" else f"a build of {program}"
    return (
        f"Install {part} that supports this GPU. {_SHOW_CAPABILITY} 10.0 and higher need CUDA 12.8 or newer. "
        "Below 7.5, use CUDA 12.6 or older, and below 5.0, CUDA 11 or older."
    )


def _cudnn_bug(facts: TextFacts) -> str:
    if facts.operation == "attention":
        avoid = _for_framework(_AVOID_ATTENTION, facts) or "Turn off cuDNN's attention in your framework."
        return _sentences(avoid, "Also try another version of cuDNN.", how_to_replay(facts))
    return _sentences(
        how_to_replay(facts), "Try another version of cuDNN.", _for_framework(_AVOID_CUDNN, facts)
    )


def _unsupported(facts: TextFacts) -> str:
    words = facts.messages.get("unsupported", "").lower()
    is_cudnns_attention = words.startswith(("cudnn frontend", "the head dim"))
    if words and not is_cudnns_attention:
        return "Use a data type, a size or another implementation that the library supports on this GPU."
    if failed_libraries(facts) == {"CUBLAS"}:
        return (
            "Try another data type, such as fp16 in place of int8, or another size. Also try a newer cuBLAS."
        )
    step = "Upgrade cuDNN, or the framework that includes it, because newer versions support more operations."
    # Frameworks build most graphs with cudnn-frontend for attention.
    is_graph = is_cudnns_attention or "no-plan" in facts.messages
    if facts.operation == "attention" or (facts.operation is None and is_graph):
        if numbers(facts.versions.cudnn or "") < _CUDNN_FOR_LARGE_HEADS:
            step += " The attention backward pass with a head size above 128 needs cuDNN 9.5 or newer."
        return _sentences(step, _for_framework(_AVOID_ATTENTION, facts))
    return _sentences(
        "Try contiguous tensors, another data type or a smaller size.",
        step,
        _for_framework(_AVOID_CUDNN, facts),
    )


def _application(facts: TextFacts) -> str:
    if {"nan-values", "attention-nan", "not-a-number"} & {*facts.messages, *facts.remarks}:
        check = "Check the input for NaN, and try fp32 or a lower learning rate."
        return _sentences(check, _for_framework(_FIND_NAN, facts))
    if any(test.failed for test in facts.other_tests):
        return "Read the warning beside the failed test: a setting or another program can make it fail."
    cudnn_symptoms = {symptom_of(each) for each in facts.failures if (each.status or "").startswith("CUDNN")}
    if cudnn_symptoms & {"bad-argument", "not-supported"}:
        return (
            "Check the shapes, types, strides and devices of the call's tensors. To see why cuDNN rejects "
            "them, run your program with `CUDNN_LOGLEVEL_DBG=2 CUDNN_LOGDEST_DBG=stderr`."
        )
    step = f"{TRY_THE_CPU} NVIDIA's compute-sanitizer finds kernels that access memory out of bounds."
    if kernel_crashes(facts):
        step += " If the GPU is overclocked, also try its default clocks."
    return step


def _driver_bug(facts: TextFacts) -> str:
    step = "Install a newer driver. If the failure began with an upgrade, go back to the earlier one."
    if any(message.xid in (119, 120) for message in facts.kernel_log):
        step += (
            " With the proprietary kernel module, you can also turn off the GSP firmware with the module "
            "option NVreg_EnableGpuFirmware=0."
        )
    report = "Run `sudo nvidia-bug-report.sh` before you reboot, and send its output to NVIDIA if it recurs."
    return _sentences(step, report, recovery_step(facts))


STEPS: dict[str, str | Callable[[TextFacts], str]] = {
    "gpu-memory-exhausted": _memory,
    "library-mismatch": (
        "Keep only the version that the framework asks for, and try again with LD_LIBRARY_PATH and "
        f"LD_PRELOAD unset. {RUN_DOCTOR} to list the installations of cuDNN."
    ),
    "library-missing": _missing_library,
    "arch-unsupported": _architecture,
    "driver-mismatch": (
        "Upgrade the driver, or use a build for an older CUDA. `stressgpu doctor` compares the versions."
    ),
    "driver-state": lambda facts: (
        f"Run `stressgpu doctor` while the problem is present. {recovery_step(facts) or RESTART_THE_DRIVER}"
    ),
    "driver-bug": _driver_bug,
    "jit-cache": lambda facts: (
        "Run your program with `CUDA_CACHE_PATH=$(mktemp -d)`, or "
        f"{run_repro(facts, '--under clean,cold-cache')}."
    ),
    "fork-after-init": lambda facts: (
        f"{START_BY_SPAWNING} To see which error a fork causes, {run_repro(facts, '--under fork')}."
    ),
    "cudnn-bug": _cudnn_bug,
    "cublas-bug": "Try another version of cuBLAS. `stressgpu burn --workloads gemm` checks its results.",
    "unsupported-operation": _unsupported,
    "tensor-too-large": SPLIT_THE_TENSOR,
    "application-bug": _application,
    "watchdog-timeout": lambda facts: (
        "Try a GPU with no display, or a smaller batch. "
        + (
            "On Windows, increase TdrDelay."
            if facts.windows
            else "`stressgpu doctor` shows whether the GPU has a watchdog."
        )
    ),
    "no-gpu": (
        "Run `stressgpu doctor` to see whether the GPU, the driver or its kernel module is missing. "
        "If you use a container, start it with `--gpus all`."
    ),
}
