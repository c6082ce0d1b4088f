"""The steps for errors that have a fix of their own. They replace the usual step for the cause."""

from stressgpu.diagnose.error_text.to_faults import symptom_of
from stressgpu.diagnose.rules.installation import SPLIT_THE_TENSOR, START_FABRIC_MANAGER
from stressgpu.model.text_facts import TextFacts

_FP32_SUMS = (
    "The convolution's compute type is fp16. Keep the tensors in fp16, and set the compute type in the "
    "convolution descriptor to fp32 (CUDNN_DATA_FLOAT)."
)
_FIND_THE_FIRST_RANK = (
    "Find the first error in the logs of all ranks, because the other ranks only wait for that one. "
    "Run again with `NCCL_DEBUG=INFO`"
)
_RESTART_FABRIC_MANAGER = (
    "Check `systemctl status nvidia-fabricmanager`. To continue without NVSwitch multicast, set "
    "`NCCL_NVLS_ENABLE=0`. If the error remains after a reboot, tell the machine's provider."
)
_CONTAINER_LACKS_LIBRARY = (
    "In a container on Windows, update Docker Desktop to 4.31 or later, or the NVIDIA Container Toolkit to "
    "1.14.4 or later: older ones leave out a library of newer drivers. Otherwise, reinstall the driver."
)
_START_THE_GPU = (
    "The driver could not start the GPU. Switch the machine off and on. If the error remains, turn on Above "
    "4G Decoding and Resizable BAR in the BIOS, check the GPU's power cables, and try another driver. "
    "Blackwell GPUs need the open kernel modules."
)
# These fit whether the cause is called a missing driver or a driver in a bad state.
_DRIVER_START_STEPS = {
    "unsigned-module": (
        "Secure Boot refuses the kernel module. Install your distribution's signed module, or enrol the "
        "module's key with mokutil, or turn off Secure Boot."
    ),
    "gpu-taken": (
        "Another driver, such as nouveau or vfio-pci, holds the GPU. `lspci -k -d 10de:` shows which. "
        "Blacklist that driver, rebuild the initramfs, and reboot."
    ),
    "container-start": (
        "Run `nvidia-smi` on the host. If it fails, reboot or reinstall the driver. If it works, turn on "
        "persistence mode with `sudo nvidia-smi -pm 1`, and update the NVIDIA Container Toolkit."
    ),
}
_REBUILD_THE_ENGINE = "Build the TensorRT engine again, on the GPU and with the TensorRT that will run it."
_LIST_GPUS = "Compare the GPU indices that the program uses with `nvidia-smi -L` and CUDA_VISIBLE_DEVICES."

# For each cause: the step for a kind of message, CUDA error, call or symptom. The first that applies is used.
_STEPS: dict[str, dict[str, str]] = {
    "application-bug": {
        "shared-gpu-rank": (
            "Start at most one rank for each GPU, and make each rank select its own GPU before it uses NCCL."
        ),
        "nccl-shared-memory": (
            "Give NCCL more shared memory. For Docker, add `--shm-size=8g`. For Kubernetes, mount a memory "
            "volume at /dev/shm. `df -h /dev/shm` shows the size."
        ),
        "misuse": "Fix the call that the traceback shows.",
        "cudnnSetRNNDataDescriptor": (
            "Check the batch's masks and lengths. cuDNN's RNNs need sequences that are padded only at the "
            "end, and older versions also refuse empty ones."
        ),
        "cudaErrorInvalidDevice": _LIST_GPUS,
        "cudaErrorStreamCaptureUnsupported": (
            "Move allocations and synchronisation out of the CUDA graph capture, or run without CUDA graphs."
        ),
        "half-compute": _FP32_SUMS,
        "nccl-network": (
            "Set NCCL_SOCKET_IFNAME to an interface that all nodes can reach (`ip address` lists them), "
            "and check the firewall. To find out if InfiniBand is the cause, set `NCCL_IB_DISABLE=1`."
        ),
        "collective-timeout": (
            f"{_FIND_THE_FIRST_RANK}, and check that every rank makes the same collective calls in the same "
            "order. If one rank is only slow, increase the timeout."
        ),
        "nccl-system-error": (
            "In a container, give NCCL more shared memory: for Docker, add `--shm-size=8g` or `--ipc=host`. "
            "If that does not help, run again with `NCCL_DEBUG=INFO`, and explain the lines with NCCL WARN."
        ),
        "nccl-error": f"{_FIND_THE_FIRST_RANK}, and explain the lines with NCCL WARN.",
    },
    "cublas-bug": {
        "division-by-zero": (
            "Upgrade cuBLAS, which is the nvidia-cublas package. On the H20, cuBLAS 12.1 crashes in this "
            "way, and 12.4.5.8 does not."
        ),
    },
    "arch-unsupported": {"engine-gpu": _REBUILD_THE_ENGINE},
    "gpu-memory-exhausted": {
        "no-cache-memory": (
            "Use a shorter context or a smaller model, or let the server use more of the GPU's memory. The "
            "option is --gpu-memory-utilization in vLLM, and --mem-fraction-static in SGLang."
        ),
        "allocator-assertion": (
            "On a MIG instance or a Jetson, PyTorch gives this error when GPU memory is full. Use a smaller "
            "batch or a larger instance. Also try `PYTORCH_CUDA_ALLOC_CONF=expandable_segments:False`."
        ),
    },
    "tensor-too-large": {
        "not-supported": f"{SPLIT_THE_TENSOR} Some operations also fail from a batch size of 65,536.",
    },
    "unsupported-operation": {
        "half-compute": _FP32_SUMS,
        "no-peer-access": "Set `NCCL_P2P_DISABLE=1` and `NCCL_IB_DISABLE=1`, or use one GPU.",
        "cudaErrorPeerAccessUnsupported": (
            "These GPUs cannot access each other's memory. Set `NCCL_P2P_DISABLE=1`, or use one GPU. "
            "`nvidia-smi topo -p2p r` shows which pairs can."
        ),
        "not-available": (
            "A virtual GPU, WSL, a container or an old driver can lack a feature of CUDA. Find the failing "
            "call with `CUDA_LAUNCH_BLOCKING=1`, and turn off the option that uses it, or upgrade the driver."
        ),
    },
    "library-missing": {
        "no-cuda-provider": (
            "Uninstall the onnxruntime and onnxruntime-gpu packages, because they overwrite each other's "
            "files. Then install only onnxruntime-gpu."
        ),
        "no-compiler": (
            "Install the CUDA toolkit of the version that your framework was built for, and set CUDA_HOME to "
            "its folder. In a container, use a devel image."
        ),
        "no-link-library": (
            "`ldconfig -p` shows where libcuda.so.1 is. The linker needs the name libcuda.so, so make a link "
            "with that name, and add its folder to LIBRARY_PATH."
        ),
        "no-container-runtime": (
            "Install the NVIDIA Container Toolkit on the host. For Docker, then run "
            "`sudo nvidia-ctk runtime configure --runtime=docker` and restart Docker. For CDI, run "
            "`sudo nvidia-ctk cdi generate --output=/etc/cdi/nvidia.yaml`."
        ),
    },
    "library-mismatch": {
        "engine-version": _REBUILD_THE_ENGINE,
        "wrong-extension": (
            "Reinstall the package that fails to load, in a build for your versions of PyTorch and CUDA, or "
            "compile it again."
        ),
        "old-assembler": (
            "`ptxas --version` shows the assembler on PATH. Upgrade it to the program's CUDA version. If it "
            "is already that new, upgrade the driver."
        ),
    },
    "pcie": {
        "no-address-space": (
            "The BIOS gave the GPU no address space. Turn on Above 4G Decoding in the BIOS, or add "
            "pci=realloc to the kernel's command line. In a virtual machine, increase the MMIO size."
        ),
        "iommu-fault": (
            "The IOMMU blocked a transfer. Add iommu=pt to the kernel's command line, or turn off ACS in the "
            "BIOS. Until then, set `NCCL_P2P_DISABLE=1`."
        ),
    },
    "no-gpu": _DRIVER_START_STEPS,
    "driver-mismatch": {
        "fabric-manager-version": (
            "Install the fabric manager with exactly the driver's version, and run "
            "`sudo systemctl restart nvidia-fabricmanager`. Always upgrade the two together."
        ),
        "wrong-module": (
            "A kernel module was built for another kernel or driver. Reboot. If the error remains, install "
            "the running kernel's headers, and reinstall the driver."
        ),
        "needs-open-module": (
            "Install the driver with the open kernel modules, such as the nvidia-open package, and reboot."
        ),
        "driver-lacks-gpu": (
            "Install a driver that supports this GPU. A new GPU needs a newer driver. A GPU older than "
            "Turing needs an older driver, with the proprietary kernel module."
        ),
        "driver-halves": (
            "Reboot to complete a driver upgrade. If `stressgpu doctor` still shows the mismatch, reinstall "
            "the driver."
        ),
        "driver-library": _CONTAINER_LACKS_LIBRARY,
        "cudaErrorCompatNotSupportedOnDevice": (
            "If the driver was just upgraded, reboot. Otherwise, remove the cuda-compat package or take its "
            "folder off the library path, because this GPU cannot use it. A newer driver also fixes this."
        ),
        "cudaErrorStubLibrary": "Remove the CUDA toolkit's stubs folder from LD_LIBRARY_PATH.",
        "cudaErrorUnsupportedPtxVersion": (
            "Upgrade the driver, or use a build for at most the CUDA version that `nvidia-smi` shows."
        ),
    },
    "driver-state": {
        "cudaErrorSystemNotReady": START_FABRIC_MANAGER,
        "nvlink-multicast": _RESTART_FABRIC_MANAGER,
        "no-access": (
            "If you use a container, restart it. It can lose its GPUs again whenever systemd reloads, which "
            "resets the cgroup's device rules. To prevent that, run "
            "`sudo nvidia-ctk system create-dev-char-symlinks --create-all` on the host at each boot, or use "
            "Docker's cgroupfs driver, or give the GPUs to the container through CDI. Outside a container, "
            "run `stressgpu doctor` to check the device nodes."
        ),
        "no-permission": (
            "Check the owner and group of the devices with `ls -l /dev/nvidia*`, and add your user to that "
            "group. In a container, SELinux can also deny the access."
        ),
        "access-blocked": (
            "In WSL, install the driver only on Windows, use the GPU in WDDM mode and not TCC mode, and run "
            "`wsl --update` on Windows. In a container, set no-cgroups to false in "
            "/etc/nvidia-container-runtime/config.toml on the host."
        ),
        "gpu-not-woken": (
            "Switch the machine off and on. If the error returns, turn off the GPU's power saving: add "
            "pcie_port_pm=off to the kernel's command line. Also update the BIOS and the driver."
        ),
        "cudaErrorDevicesUnavailable": (
            "`nvidia-smi` shows the programs on the GPU and its compute mode. In an exclusive mode, only one "
            "process can use the GPU, and `sudo nvidia-smi -c 0` allows several. Otherwise, reboot."
        ),
        **_DRIVER_START_STEPS,
        "driver-start": (
            "CUDA failed before the program used a GPU. Check that `nvidia-smi` lists every GPU, and that "
            "`ulimit -v` prints unlimited. With several GPUs, try each one alone, starting with "
            "`CUDA_VISIBLE_DEVICES=0`. If the error remains, reboot."
        ),
        "init-failed": _START_THE_GPU,
        "gpu-not-started": _START_THE_GPU,
    },
}  # fmt: skip


def step_for_error(cause: str, facts: TextFacts) -> str | None:
    """Returns None if the text has no error with its own step for this cause."""
    errors = {
        *facts.messages,
        *(each.cuda_error for each in facts.failures),
        *(each.call for each in facts.failures),
        *map(symptom_of, facts.failures),
        *(each.kind for each in facts.kernel_log),
    }
    if facts.failures:  # NCCL only passes on an error that the text also names
        errors -= {"collective-timeout", "nccl-error"}
    elif "system" in facts.messages.get("nccl-error", "").lower():
        errors.add("nccl-system-error")
    return next((step for error, step in _STEPS.get(cause, {}).items() if error in errors), None)
