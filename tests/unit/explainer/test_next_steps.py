"""A next step fits the text, warns of its effects, and has only commands that run as they are printed."""

import re
import shlex
import typing

import pytest
import typer

from stressgpu.cli.top_level import app
from stressgpu.diagnose.error_text.steps import step_for, with_cautions
from stressgpu.model.causes import SIDES
from stressgpu.model.trials import ReproCondition
from stressgpu.workloads import GPU_WORKLOADS, HOST_WORKLOADS
from stressgpu.workloads.repro_recipes import RECIPES
from tests.support.explain_runner import REPORTS, causes, explained, facts_in
from tests.support.paths import SAMPLES

NO_HANDLE = "cudnnCreate returned CUDNN_STATUS_INTERNAL_ERROR\n"
NO_KERNEL = "CUDA error: no kernel image is available for execution on the device\n"
XID = "NVRM: Xid (PCI:0000:3b:00): {}\n"


def first_step(text):
    return explained(text).findings[0].next_step


@pytest.mark.parametrize(
    ("framework", "own"),
    [
        ("torch 2.4.1", {"torch."}),
        ("tensorflow 2.16", {"TF_"}),
        ("jax 0.4.30", {"XLA_"}),
        ("tensorflow 2.16, jax 0.4.30", {"TF_", "XLA_"}),
        ("", set()),
    ],
)
def test_advice_on_memory_is_for_the_framework_in_the_text(framework, own):
    step = first_step(NO_HANDLE + framework)
    assert {words for words in ("torch.", "TF_", "XLA_") if words in step} == own
    assert "--under memory-held`" in step and "other programs on that GPU can fail" in step


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (NO_KERNEL + "cupy-cuda12x==13.4.1, GTX 1080, nvidia-cudnn-cu12==9.19.0", "older build of CuPy"),
        (NO_KERNEL + "cupy_backends.cuda.api.driver", "NVRTC"),
        (NO_KERNEL + "RTX 5090, torch 2.8.0+cu128", "`TORCH_CUDA_ARCH_LIST=12.0`"),
        (NO_KERNEL + "GTX 1080, torch 2.8.0+cu128, nvidia-cudnn-cu12==9.19.0", "older build of PyTorch"),
        ("nvcc fatal : Unsupported gpu architecture 'compute_89'\nRTX 4090", "toolkit of CUDA 11.8"),
    ],
)
def test_a_kernel_that_is_not_cudnns_is_not_fixed_by_another_cudnn(text, words):
    step = first_step(text)
    assert (words in step, "cudnn" in step.lower()) == (True, False)


@pytest.mark.parametrize(
    ("text", "bugs"),
    [
        ("cupy_backends.cuda.api.runtime.CUDARuntimeError: cudaErrorIllegalAddress", []),
        ("CUBLAS_STATUS_EXECUTION_FAILED when calling `cublasSgemm(handle)`", ["cublas-bug"]),
        ("cuDNN error: CUDNN_STATUS_EXECUTION_FAILED", ["cudnn-bug"]),
    ],
)
def test_only_a_library_that_ran_is_suspected(text, bugs):
    assert [cause for cause in causes(explained(text)) if cause in ("cudnn-bug", "cublas-bug")] == bugs


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (XID.format(48), "reset it with `sudo nvidia-smi --gpu-reset -i 0000:3b:00.0`"),
        ("CUDA error: uncorrectable ECC error encountered", "and reboot"),
        (XID.format(64), "have the card replaced"),
        ("Remapping Failure Occurred : Yes", "have the card replaced"),
    ],
)
def test_an_error_that_ecc_reported_needs_no_burn(text, words):
    step = first_step(text)
    assert (words in step, "drain the node" in step, "stressgpu burn" in step) == (True, True, False)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("ImportError: libcudnn.so.8: cannot open shared object file", "Install cuDNN 8"),
        ("AssertionError: Torch not compiled with CUDA enabled", "for the CPU only"),
        ("Error 804: forward compatibility was attempted on non supported HW", "cuda-compat"),
        ("cudaGetDeviceCount returned 802", "nvidia-fabricmanager"),
        ("driver interface version 550.127.05 doesn't match with driver version 550.120", "two together"),
        ("Failed to initialize NVML: GPU access blocked by the operating system", "WDDM"),
        ("Specified provider 'CUDAExecutionProvider' is not in available provider names", "only onnxruntime"),
        ("The engine plan file is generated on an incompatible device", "Build the TensorRT engine again"),
        ("ValueError: No available memory for the cache blocks.", "--gpu-memory-utilization"),
        ("Failed to initialize NVML: Insufficient Permissions", "`ls -l /dev/nvidia*`"),
        ("Watchdog caught collective operation timeout: WorkNCCL", "NCCL_DEBUG=INFO"),
        ("CUDA error: invalid device ordinal", "CUDA_VISIBLE_DEVICES"),
        ("ncclSystemError: System call (e.g. socket, malloc) failed", "--shm-size"),
        ("ncclInternalError: Internal check failed.", "logs of all ranks"),
        ("Cuda failure 'peer access is not supported between these two devices'", "NCCL_P2P_DISABLE=1"),
        ("CUDA error: operation not supported", "virtual GPU"),
        ("CUDA error: CUDA-capable device(s) is/are busy or unavailable", "compute mode"),
        ("INTERNAL: libdevice not found at ./libdevice.10.bc", "--xla_gpu_cuda_data_dir"),
        ("unknown or invalid runtime name: nvidia", "nvidia-ctk runtime configure"),
        ("nvidia-container-cli: initialization error: driver rpc error: timed out", "persistence mode"),
        ("modprobe: ERROR: could not insert 'nvidia': Key was rejected by service", "Secure Boot"),
        ("NVRM: The NVIDIA probe routine was not called for 1 device(s).", "nouveau"),
        ("NVRM: This PCI I/O region assigned to your NVIDIA device is invalid:", "Above 4G Decoding"),
        ("NVRM: installed in this system requires use of the NVIDIA open kernel modules.", "open kernel"),
        ("RuntimeError: operator torchvision::nms does not exist", "your versions of PyTorch"),
        ("torch 2.3.1\nRuntimeError: cuDNN Frontend error: dropout is not supported", "enable_cudnn_sdp"),
        ("jaxlib.xla_extension.XlaRuntimeError: No valid engine configs for Matmul_", 'implementation="xla"'),
    ],
)
def test_an_error_with_its_own_fix_gets_that_fix(text, words):
    assert words in first_step(text)


def test_an_operation_that_cublas_refuses_gets_no_advice_on_cudnn():
    step = first_step("RuntimeError: cuBLAS failed with status CUBLAS_STATUS_NOT_SUPPORTED\ntorch 2.4.1")
    assert ("cuBLAS" in step, "cudnn" in step.lower()) == (True, False)


def test_a_log_of_a_convolution_that_adds_in_fp16_gets_advice_on_the_compute_type():
    log = (
        "I! CuDNN (v8200) function cudnnConvolutionBackwardFilter() called:\n"
        "i!         mode: type=cudnnConvolutionMode_t; val=CUDNN_CONVOLUTION (0);\n"
        "i!         dataType: type=cudnnDataType_t; val=CUDNN_DATA_{} (2);\n"
        "i!         dataType: type=cudnnDataType_t; val=CUDNN_DATA_HALF (2);\nCUDNN_STATUS_BAD_PARAM\n"
    )
    assert ["to fp32" in first_step(log.format(kind)) for kind in ("HALF", "FLOAT")] == [True, False]


@pytest.mark.slow
def test_every_command_in_every_step_runs_as_printed():
    texts = [(SAMPLES / "reports" / sample["file"]).read_text() for sample in REPORTS]
    steps = {finding.next_step for text in texts[::4] for finding in explained(text).findings}
    for facts in map(facts_in, texts):
        steps |= {with_cautions(step_for(cause, facts)) for cause in SIDES if cause != "unexplained"}
    commands = {command for step in steps for command in re.findall(r"`(.+?)`", step)}
    assert [each for each in commands if re.search(r" [A-Z_]{4,}(?: |$)", each)] == []
    ours = [shlex.split(each)[1:] for each in commands if each.startswith("stressgpu ")]
    assert {name for name, *_ in ours} == {"burn", "doctor", "repro", "watch"}
    workloads = {each.name for each in (*GPU_WORKLOADS, *HOST_WORKLOADS)}
    parsers = typer.main.get_command(app).commands
    for name, *arguments in ours:
        job = ["true"] * (name == "watch")
        options = parsers[name].make_context(name, arguments + job).params
        assert set(filter(None, (options.get("workloads") or "").split(","))) <= workloads
        assert set((options.get("under") or "clean").split(",")) <= set(typing.get_args(ReproCondition))
        assert options.get("target") in (None, *RECIPES, "error.txt", "cudnn.log")
    assert all("stop other programs first" in step for step in steps if "--workloads pcie" in step)
