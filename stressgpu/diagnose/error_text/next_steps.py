"""For each cause that a text can point to, the command that would settle it."""

from stressgpu.diagnose.error_text import to_faults
from stressgpu.diagnose.rules.hardware import NVLINK_STEP
from stressgpu.diagnose.rules.installation import (
    RESTART_THE_DRIVER,
    SPLIT_THE_TENSOR,
    START_BY_SPAWNING,
    TRY_THE_CPU,
)
from stressgpu.model.text_facts import TextFacts

_LOG_IT = (
    "run your program with `CUDNN_LOGLEVEL_DBG=3 CUDNN_LOGDEST_DBG=cudnn.log` (before cuDNN 9, "
    "`CUDNN_LOGINFO_DBG=1` for the first), and then `stressgpu repro cudnn.log`"
)
_STEPS = {
    "gpu-memory-exhausted": (
        "Watch `nvidia-smi` as it fails, and leave cuDNN 1 GiB: TensorFlow and JAX take nearly all unless "
        "TF_FORCE_GPU_ALLOW_GROWTH=true or XLA_PYTHON_CLIENT_PREALLOCATE=false. "
        "`{repro} --under memory-held` shows the error that this gives."
    ),
    "library-mismatch": "`stressgpu doctor --cudnn ENVIRONMENT` shows which copies really load there.",
    "library-missing": (
        "Install the library in the version that the framework asks for, or put its folder on the loader's "
        "path. `stressgpu doctor --cudnn ENVIRONMENT` lists the copies in reach."
    ),
    "arch-unsupported": (
        "`stressgpu doctor --cudnn ENVIRONMENT` compares the GPU with that cuDNN, and "
        "`{repro} --under no-kernel-image` shows the error that this gives."
    ),
    "driver-mismatch": (
        "Upgrade the driver, or use a build for an older CUDA. `stressgpu doctor` compares the versions."
    ),
    "driver-state": f"Run `stressgpu doctor` while it is failing. {RESTART_THE_DRIVER}",
    "jit-cache": "Try with `CUDA_CACHE_PATH=$(mktemp -d)`, or run `{repro} --under clean,cold-cache`.",
    "fork-after-init": f"{START_BY_SPAWNING} `{{repro}} --under fork` shows the error that this gives.",
    "cudnn-bug": "Try another cuDNN. {prove}",
    "tensor-too-large": SPLIT_THE_TENSOR,
    "application-bug": f"{TRY_THE_CPU} `compute-sanitizer` names a kernel that strays.",
    "watchdog-timeout": (
        "Try a GPU with no display, or a smaller batch; on Windows, raise TdrDelay. "
        "`stressgpu doctor` says whether a watchdog applies."
    ),
    "thermal": "Check the fans and airflow. `stressgpu burn --workloads conv,gemm` watches for slowdowns.",
    "power": (
        "Give each of the card's power sockets its own cable. `stressgpu burn --workloads pulse,gemm` "
        "strains the supply: run it again after lowering the limit with `sudo nvidia-smi -pl WATTS`."
    ),
    "host-fault": (
        "Undo any CPU or RAM overclock (XMP and EXPO too), update the BIOS, and run "
        "`stressgpu burn --workloads host`."
    ),
    "gpu-memory-fault": (
        "Run `stressgpu burn --workloads memory` at stock clocks. If it fails, send its report to the seller."
    ),
    "pcie": "Reseat the card, with no riser, and run `stressgpu burn --workloads pcie`.",
    "gpu-compute-fault": (
        "Run `stressgpu burn --workloads cores,gemm,conv` at stock clocks. If it fails, send its report to "
        "the seller."
    ),
    "gpu-lost": (
        "Run `sudo nvidia-bug-report.sh`, then switch the machine off and check the card's seating, power "
        "cables and cooling. `stressgpu burn` then tries heat, power and the link in turn."
    ),
    "no-gpu": (
        "`stressgpu doctor` says whether the card, the driver or its kernel module is missing. "
        "Start a container with `--gpus all`."
    ),
}  # fmt: skip


def replay(facts: TextFacts) -> str:
    """The command that runs the text's own work again, or else the recipe that is most like it."""
    if facts.replayable:
        return f"stressgpu repro {'FILE' if facts.source == '-' else facts.source}"
    calls = " ".join(failure.call or "" for failure in facts.failures).split()
    if "cudnnCreate" in calls:
        recipe = "create-handle"
    elif facts.operation == "RNN":
        recipe = "awd-lstm" if "intermittent" in facts.remarks else "lstm-dropout"
    else:
        recipe = {"3-D convolution": "conv3d", "convolution": "relaunch"}.get(
            facts.operation or "", "create-handle"
        )
    return f"stressgpu repro {recipe}"


def how_to_replay(facts: TextFacts) -> str:
    if facts.beyond_replay:
        return f"`stressgpu repro` cannot replay {facts.beyond_replay}."
    if not facts.replayable:
        return f"To replay the failure, {_LOG_IT}."
    return (
        f"`{replay(facts)}` runs its plain convolutions, RNNs and dropout again, checks them, and lists "
        "what it leaves out. Add `--cudnn ENVIRONMENT` to use your program's cuDNN."
    )


def step_for(cause: str, facts: TextFacts) -> str:
    if cause == "pcie" and to_faults.is_of_nvlink(facts):
        return NVLINK_STEP
    return _STEPS[cause].format(repro=replay(facts), prove=how_to_replay(facts))
