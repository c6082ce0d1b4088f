"""Each kind of message, version conflict and remark that `explain` reads, and similar texts that differ."""

import pytest

from stressgpu.diagnose.error_text import cause_weights, notices, proven_causes, to_faults
from stressgpu.explainer.reading.message_patterns import MESSAGES
from stressgpu.explainer.reading.symptom_patterns import REMARKS
from stressgpu.model.causes import SIDES
from tests.support.explain_runner import answer, causes, explained, facts_in, shown

pytestmark = pytest.mark.slow

NO_HANDLE = "Could not create cudnn handle: CUDNN_STATUS_NOT_INITIALIZED\n"
INTERNAL = "RuntimeError: cuDNN error: CUDNN_STATUS_INTERNAL_ERROR\n"
EXECUTION = "RuntimeError: cuDNN error: CUDNN_STATUS_EXECUTION_FAILED\n"
ILLEGAL = "RuntimeError: CUDA error: an illegal memory access was encountered\n"
LAUNCH = "RuntimeError: CUDA error: unspecified launch failure\n"
UNKNOWN = "failed call to cuInit: CUDA_ERROR_UNKNOWN: unknown error\n"
NO_TOOLKIT = "Can't find libdevice directory ${CUDA_DIR}/nvvm/libdevice.\n"
FULL = "| N/A 40C P0 135W / 700W | 11000MiB / 11178MiB | 2% Default |\n"
IDLE = FULL.replace("11000", "0")
XID = "Jan 12 03:04:05 node7 kernel: [ 812.100200] NVRM: Xid (PCI:0000:3b:00): {}, pid=41, name=python\n"
ECC = "Ecc Errors\n Volatile\n  DRAM Uncorrectable : {}\n Aggregate\n  DRAM Uncorrectable : {}\n"

DECISIVE_TEXTS = {
    "gpu-memory-exhausted": [
        "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 20.00 MiB.",
        "ResourceExhaustedError: OOM when allocating tensor with shape[64,3] by allocator GPU_0_bfc",
        "XlaRuntimeError: RESOURCE_EXHAUSTED: Out of memory while trying to allocate 4096 bytes.",
        "cupy.cuda.memory.OutOfMemoryError: Out of memory allocating 1,024 bytes",
        "ResourceExhaustedError: Out of memory error on GPU 0. Cannot allocate 2.0GB memory",
        "[ONNXRuntimeError] : 1 : FAIL : CUDA failure 2: out of memory ; GPU=0",
        "THCudaCheck FAIL file=THCStorage.cu line=58 error=2 : out of memory",
        "The training does not work\nRuntimeError: CUDA out of memory.",
        "Triton Error [CUDA]: out of memory",
        "torch.OutOfMemoryError: Allocation on device",
        "[E] 1: [defaultAllocator.cpp::allocate::20] Error Code 1: Cuda Runtime (out of memory)",
        "ValueError: No available memory for the cache blocks. Try increasing `gpu_memory_utilization`",
        "RuntimeError: Not enough memory. Please try to increase --mem-fraction-static.",
        "ValueError: Free memory on device (3.2/79.1 GiB) on startup is less than desired GPU memory",
        "CUDA error 2 at /src/ggml-cuda.cu:5661: out of memory",
        "NCCL WARN Cuda failure 2 'out of memory'\nncclUnhandledCudaError: Call to CUDA function failed.",
        NO_HANDLE + "Memory usage: 9175040 bytes free, 8589934592 bytes total.",
        INTERNAL + FULL,
    ],
    "library-missing": [
        "ImportError: libcudnn.so.8: cannot open shared object file: No such file or directory",
        "Could not locate zlibwapi.dll. Please make sure it is in your library path!",
        "Unable to load any of {libcudnn_ops.so.9.1.0, libcudnn_ops.so.9}",
        "PreconditionNotMetError: Cannot load cudnn shared library. Cannot invoke method cudnnGetVersion.",
        "Could not load dynamic library 'libcudnn.so.8'; dlerror: libcudnn.so.8: cannot open shared object",
        "CUDNN error(1008)",
        "Invalid handle. Cannot load symbol cublasLtGetVersion",
        "nvrtc: error: failed to open libnvrtc-builtins.so.12.1.",
        "ImportError: libnvinfer.so.8: cannot open shared object file: No such file or directory",
        "UserWarning: Specified provider 'CUDAExecutionProvider' is not in available provider names.",
        "OSError: CUDA_HOME environment variable is not set.",
        "/usr/bin/ld: cannot find -lcuda: No such file or directory",
        "ImportError: libnccl.so.2: cannot open shared object file: No such file or directory",
        'OSError: [WinError 126] The specified module could not be found. Error loading "cudnn_cnn64_9.dll"',
        "Failed to create CUDAExecutionProvider. Require cuDNN 9.* and CUDA 12.*.",
        "NOT_FOUND: Couldn't find a suitable version of ptxas.",
        'Error response from daemon: could not select device driver "" with capabilities: [[gpu]].',
        "Error response from daemon: unknown or invalid runtime name: nvidia.",
        "Error: setting up CDI devices: unresolvable CDI devices nvidia.com/gpu=all",
    ],
    "library-mismatch": [
        "cuDNN version incompatibility: PyTorch was compiled  against (9, 8, 0) but found runtime version "
        "(9, 5, 1).",
        "Could not load library libcudnn_cnn_train.so.8. Error: /lib/libcudnn_cnn_train.so.8: undefined "
        "symbol: _ZN5cudnn3cnn",
        "RuntimeError: cuDNN error: CUDNN_STATUS_VERSION_MISMATCH",
        "ImportError: /lib/flash_attn_2_cuda.so: undefined symbol: _ZN2at4_ops5zeros4callEN3c10",
        "RuntimeError: operator torchvision::nms does not exist",
        "[TRT] [E] 6: The engine plan file is not compatible with this version of TensorRT, expecting",
        "Could not load library cudnn_cnn_infer64_8.dll. Error code 127",
        NO_HANDLE + "torch 2.1.0+cu118\nnvidia-cudnn-cu12 8.9.2.26",
    ],
    "driver-mismatch": [
        "Failed to initialize NVML: Driver/library version mismatch",
        "NVIDIA GPU driver interface version 530.30.02 don't match with driver version 530.41.03.\n"
        "Error 802: system not yet initialized",
        "NVRM: installed in this system requires use of the NVIDIA open kernel modules.\n"
        "NVRM: GPU 0000:02:00.0: RmInitAdapter failed! (0x22:0x56:884)\nNo devices were found",
        "CUDARuntimeError: cudaErrorInsufficientDriver: CUDA driver version is insufficient",
        "Error 804: forward compatibility was attempted on non supported HW",
        NO_HANDLE + "CUDA 10.1, driver 410.104",
        NO_HANDLE + "Driver Version: 535.54.03 CUDA Version: 12.2\nnvidia-cudnn-cu13==9.19.0.56",
    ],
    "arch-unsupported": [
        "CUDA error: no kernel image is available for execution on the device",
        "GeForce RTX 3090 with CUDA capability sm_86 is not compatible with the current PyTorch",
        EXECUTION + "RTX 2080 Ti, CUDA 9.1, cuDNN 7.0.5",
        EXECUTION + "GTX 1080, nvidia-cudnn-cu12==9.19.0.56",
        EXECUTION + "CUDA_FORCE_PTX_JIT=1",
        "ERROR: CUDA kernel mul_mat_q has no device code compatible with CUDA arch 520.",
        "[TRT] [E] 6: The engine plan file is generated on an incompatible device, expecting compute 8.6",
        "API Usage Error (Target GPU SM 120 is not supported by this TensorRT release.)",
        "RuntimeError: Found Tesla P100 which is too old to be supported by the triton GPU compiler",
        EXECUTION + "NVIDIA GeForce RTX 5090, torch 2.5.1+cu124",
        EXECUTION + "NVIDIA GeForce RTX 5090, torch 2.5.1, CUDA 12.8",
        EXECUTION + "B200, nvidia-cudnn-cu12 9.5.1.17",
    ],
    "driver-state": [
        UNKNOWN + "It starts after the laptop wakes.",
        "Error 802: system not yet initialized",
        "Failed to initialize NVML: GPU access blocked by the operating system",
    ],
    "fork-after-init": ['File "multiprocessing/pool.py", line 1\nCUDA error: initialization error'],
    "watchdog-timeout": ["CUDA_ERROR_LAUNCH_TIMEOUT: the launch timed out and was terminated"],
    "tensor-too-large": [
        "Number of elements was larger than representable by 32-bit output type",
        "Expected canUse32BitIndexMath(input) to be true, but got false.",
        "x = torch.randn(64, 64, 1024, 1024)\nRuntimeError: cuDNN error: CUDNN_STATUS_NOT_SUPPORTED.",
    ],
    "application-bug": [
        "CUDA error: device-side assert triggered",
        "ncclInvalidUsage: Duplicate GPU detected : rank 1 and rank 0 both on CUDA device 1000",
        "NCCL WARN Error while creating shared memory segment /dev/shm/nccl-a (size 9637888)",
        "thread: [1,0,0] Assertion `srcIndex < srcSelectDimSize` failed.\nCUBLAS_STATUS_ALLOC_FAILED",
        "Input type (torch.FloatTensor) and weight type (torch.cuda.FloatTensor) should be the same",
    ],
    "unsupported-operation": [
        "RuntimeError: No available kernel. Aborting execution.",
        "ptxas error : Feature '.bf16' requires .target sm_80 or higher",
        "ValueError: Requested float16 compute type, but the target device or backend do not support",
        "RuntimeError: torch._scaled_mm is only supported on CUDA devices with compute capability >= 9.0",
        "NotImplementedError: Using RTX 4000 series doesn't support faster communication broadband via P2P",
        "RuntimeError: cuDNN Frontend error: s_kv not a multiple of 64 with dropout enabled is not supported",
        "NotImplementedError: The head dim must be <= 128 and a multiple of 8, but got 256.",
        "RuntimeError: FlashAttention only supports Ampere GPUs or newer.",
        "RuntimeError: \"addmm_cuda\" not implemented for 'Long'",
        "ValueError: No dot product attention backend is available for the provided inputs.",
    ],
    "jit-cache": ["mkdir: /home/user/.nv/ComputeCache: Permission denied\n" + INTERNAL],
    "gpu-memory-fault": [
        XID.format(48),
        XID.format(95) + "CUDA out of memory",
        "CUDA error: uncorrectable ECC error encountered",
        ECC.format(2, 2),
        "Remapped Rows\n Remapping Failure Occurred : Yes",
    ],
    "gpu-lost": [
        LAUNCH + XID.format(79),
        "Unable to determine the device handle for GPU0: Error",
        "pynvml.NVMLError_GpuIsLost: GPU is lost",
    ],
    "pcie": [XID.format(74)],
    "thermal": ["HW Slowdown : Active\n HW Thermal Slowdown : Active\n HW Power Brake Slowdown : Not Active"],
    "power": ["HW Thermal Slowdown : Not Active\n HW Power Brake Slowdown : Active"],
}  # fmt: skip
SUGGESTIVE_TEXTS = {
    "gpu-memory-exhausted": [
        INTERNAL + FULL + IDLE,
        "NVRM: nvCheckOkFailedNoLog: Check failed: Out of memory [NV_ERR_NO_MEMORY] (0x00000051)",
        'RuntimeError: NVML_SUCCESS == r INTERNAL ASSERT FAILED at "c10/cuda/CUDACachingAllocator.cpp":830',
        EXECUTION + "With a smaller batch size it works.",
        "RuntimeError: Unable to find a valid cuDNN algorithm to run convolution",
    ],
    "cudnn-bug": [
        ILLEGAL + "It works with torch.backends.cudnn.enabled = False.",
        "Expected mha_graph->execute(handle, variant_pack, workspace_ptr.get()).is_good() to be true",
        "RuntimeError: Function 'ScaledDotProductCudnnAttentionBackward0' returned nan values in its 0th",
        "The backward pass returns NaN with SDPBackend.CUDNN_ATTENTION.",
        "The convolution gives wrong results. Downgrading to cuDNN 9.8 fixes it.",
    ],
    "application-bug": [
        XID.format(31),
        "RuntimeError: Function 'MmBackward0' returned nan values in its 0th output.",
        "[Rank 0] Watchdog caught collective operation timeout: WorkNCCL(SeqNum=1, OpType=ALLREDUCE)",
        "ncclSystemError: System call (e.g. socket, malloc) or external library call failed",
        "NCCL WARN Bootstrap : no socket interface found",
        "cupy.cuda.cudnn.CuDNNError: CUDNN_STATUS_BAD_PARAM",
        "CUDA error: Invalid access of peer GPU memory over nvlink or a hardware error",
        "CUDA error: operation not permitted when stream is capturing",
    ],
    "driver-state": [
        UNKNOWN,
        "NCCL WARN Failed to bind NVLink SHARP (NVLS) Multicast memory",
        "nvidia-container-cli: initialization error: driver rpc error: timed out",
        "NVRM: The NVIDIA probe routine was not called for 3 device(s).",
        "NVRM: GPU0 _kgspBootGspRm: unexpected WPR2 already up, cannot proceed with booting GSP",
        "nvidia 0000:01:00.0: Unable to change power state from D3cold to D0, device inaccessible",
        "nvidia-container-cli: detection error: nvml error: unknown error",
        "Unable to determine the device handle for GPU 0000:D8:00.0: Not Found",
    ],
    "library-mismatch": ["ptxas fatal : Unsupported .version 8.7; current version is '8.4'"],
    "driver-bug": [
        XID.format(119),
        "nvidia-modeset: ERROR: GPU:0: Error while waiting for GPU progress: 0x0000c67d:0 2:0:4048:4040",
        ILLEGAL + "An older driver works.",
        "RIP: 0010:_nv012345rm+0x38/0x90 [nvidia]",
    ],
    "unsupported-operation": [
        "XlaRuntimeError: INTERNAL: No valid engine configs for Matmul_MUL_Reduction_",
        "RuntimeError: cuDNN Frontend error: [cudnn_frontend] Error: No execution plans support the graph.",
        "RuntimeError: cuDNN error: CUDNN_STATUS_NOT_SUPPORTED.",
        "RuntimeError: CUDA error: operation not supported",
    ],
    "jit-cache": [INTERNAL + "It works with sudo."],
    "watchdog-timeout": [LAUNCH + "Windows 10, and the card also drives the display."],
    "gpu-compute-fault": [ILLEGAL + "One of the four GPUs fails.", LAUNCH + "The fault follows the card."],
    "gpu-memory-fault": [XID.format(63), ILLEGAL + "cuda_memtest reports errors."],
    "power": [
        "My PC just shuts off in the middle of training.",
        "It crashes and reboots the server.",
        "Unable to determine the device handle for GPU 0000:04:00.0: Unable to communicate with GPU because "
        "it is insufficiently powered.",
        "pynvml.NVMLError_InsufficientPower: Insufficient External Power",
        LAUNCH + "With a power limit of 250 W it is stable.",
    ],
    "thermal": [LAUNCH + "The GPU reaches 94 °C.", LAUNCH + "The fans do not spin."],
    "pcie": [
        "pcieport 0000:00:03.0: PCIe Bus Error: severity=Uncorrected (Fatal), type=Transaction Layer",
        "NVRM: This PCI I/O region assigned to your NVIDIA device is invalid:",
        "nvidia 0000:41:00.0: AMD-Vi: Event logged [IO_PAGE_FAULT domain=0x0021 address=0xe0139070]",
    ],
    "host-fault": ["mce: [Hardware Error]: Machine check events logged", "It segfaults. Ryzen 7 1700X."],
    "gpu-lost": [LAUNCH + "dmesg shows Xid 79.", "The GPU has fallen off the bus.", "My GPU is lost."],
    "driver-mismatch": [
        "It is the usual driver/library version mismatch.",
        "modprobe: ERROR: could not insert 'nvidia_uvm': Unknown symbol in module",
        "NVRM: installed in this system is not supported by the\nNVRM: NVIDIA 470.82 driver release.",
    ],
}  # fmt: skip


def cases(table):
    return pytest.mark.parametrize(
        ("cause", "text"), [(cause, text) for cause, texts in table.items() for text in texts]
    )


@cases(DECISIVE_TEXTS)
def test_positive_evidence_names_a_side(cause, text):
    report = explained(text)
    assert (report.verdict, causes(report)[0]) == (SIDES[cause], cause)


@cases(SUGGESTIVE_TEXTS)
def test_a_hint_orders_the_causes_and_names_no_side(cause, text):
    report = explained(text)
    assert (report.verdict, answer(report)[1][0]) == ("inconclusive", (cause, "possible"))


@pytest.mark.parametrize(
    "extra_text",
    [
        "It is not out of memory.",
        "This isn't a CUDA out of memory error.",
        "I never get CUDA_ERROR_OUT_OF_MEMORY, and CUDA out of memory is not the problem.",
        "There is no Xid 79 in dmesg, and the GPU has not fallen off the bus.",
        "The card is not overclocked and is not overheating.",
        "Rebooting does not help. A smaller batch size didn't fix it.",
        "The server gets a reboot every Sunday.",
        "Compile with `TORCH_USE_CUDA_DSA` to enable device-side assertions.",
        '  212     raise RuntimeError(\n  213         "Cannot re-initialize CUDA in forked subprocess."',
        'if "CUDA out of memory" in str(e):',
        "Could not load dynamic library 'libnvinfer.so.7'; dlerror: libnvinfer.so.7: cannot open",
        "OSError: Error 22: invalid argument. The executor failed: unknown error",
        "Plan failed with a cudnnException: CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR: cudnnFinalize "
        "Descriptor Failed cudnn_status: CUDNN_STATUS_NOT_SUPPORTED (Triggered internally.)",
        "GPU Current Temp : 41 C\nGPU Shutdown Temp : 98 C\nGPU Max Operating Temp : 93 C\n"
        + ECC.format(0, 0),
        XID.format(45),
        XID.format(106),
        "sigFpe : Enabling floating point exception trapping (FOAM_SIGFPE).",
        "usb 1-2: Insufficient power to run device",
        "WARNING: infoROM is corrupted at gpu 0000:3B:00.0",
        "atlantic 0000:06:00.0: Unable to change power state from D3cold to D0, device inaccessible",
        "NCCL INFO NET/Plugin: Plugin load returned 2 : libnccl-net.so: cannot open shared object file",
        "UserWarning: Failed to load image Python extension: image.so: undefined symbol: _ZN3c106detail",
        "UserWarning: FlashAttention only supports Ampere GPUs or newer.",
        "Unable to register cuDNN factory: Attempting to register factory for plugin cuDNN",
    ],
)
def test_denials_source_code_and_routine_messages_do_not_change_the_answer(extra_text):
    assert answer(explained(f"{LAUNCH}{extra_text}")) == answer(explained(LAUNCH))
    assert answer(explained(extra_text)) == ("incomplete", [])


@pytest.mark.parametrize(
    "text",
    [
        NO_HANDLE + "CUDA 11.8, driver 470.82.01",
        NO_HANDLE + "Memory usage: 7000000000 bytes free, 8589934592 bytes total.",
        ILLEGAL + FULL,
        "/usr/bin/ld: cannot find -lcuda\nWatchdog caught collective operation timeout",
        "Specified provider 'CUDAExecutionProvider' is not in available provider names\n" + UNKNOWN,
        "CUDA out of memory. Tried to allocate 2.00 GiB.\n" + LAUNCH,
        "libcudart.so.11.0: cannot open shared object file\n" + ILLEGAL,
        ILLEGAL + "x = torch.randn(64, 64, 256, 256)",
        ILLEGAL + "Could not load dynamic library 'libcudart.so.11.0'",
        EXECUTION + "RTX 4090, CUDA 11.3",
        EXECUTION + "GTX 1080, cuDNN 9.10.2",
        EXECUTION + "Tesla K80, cuDNN 7.6.5, CUDA 10.1",
        EXECUTION + "RTX 3090, torch 2.1.0\nCuda compilation tools, release 10.1",
        "CUDA error: initialization error",
        NO_TOOLKIT,
        NO_TOOLKIT + NO_HANDLE,
        NO_TOOLKIT + "The loss becomes NaN.",
        "CUDA error: uncorrectable NVLink error detected during the execution",
        EXECUTION + "B200, torch 2.8.0, nvidia-cudnn-cu12==9.10.2.21",
        EXECUTION + "RTX 5090, libcudnn9-cuda-12 9.8.0.87-1",
        EXECUTION + "RTX 5090, torch 2.8.0\nCuda compilation tools, release 12.4",
        EXECUTION + "RTX 5090, torch 2.8.0, CUDA 12.4",
        EXECUTION + "RTX 5090, torch 2.8.0+cu128\n/usr/lib/x86_64-linux-gnu/libcudnn.so.9.1.0",
        EXECUTION + "GTX 1080, torch 2.4.1, CUDA 13.0",
        EXECUTION + "RTX 3090 (CUDA 8.6)",
        EXECUTION + "H100, CUDA 9.0",
        EXECUTION + "GTX 1080, torch 1.6.0+cu101\nRTX 3090, torch 2.1.0+cu118",
        NO_HANDLE + "CUDA 12.1, driver 470.82.01. On the other one, driver 535.54.03",
        "Could not load dynamic library 'libcudnn.so.8'\nKeyError: 'image'\n" + NO_HANDLE,
        "The admin mentioned an uncorrectable ECC error encountered last week.",
        "It printed NVRM: Xid 48 once.",
        "No CUDA GPUs are available. A reboot fixes it.",
        "CUDNN error executing cudnnConvolutionForward(s_.handle)",
    ],
)
def test_a_text_that_only_resembles_evidence_is_inconclusive(text):
    assert explained(text).verdict == "inconclusive"


@pytest.mark.parametrize(
    "text",
    [
        "RuntimeError: Found no NVIDIA driver on your system.",
        "modprobe: ERROR: could not insert 'nvidia': No such device",
        "RuntimeError: Attempting to deserialize object on a CUDA device but torch.cuda.is_available() is",
        "load library failed: libnvidia-ml.so.1: cannot open shared object file",
        "modprobe: FATAL: Module nvidia not found in directory /lib/modules/6.8.0-45-generic",
        "nvidia-container-cli: initialization error: WSL environment detected but no adapters were found",
    ],
)
def test_a_missing_driver_is_incomplete_and_not_a_fault(text):
    report = explained(text)
    assert (report.verdict, causes(report)[0]) == ("incomplete", "no-gpu")


@pytest.mark.parametrize("extra_text", ["It happens at random.", "CUDA out of memory"])
def test_no_cause_is_certain_with_a_second_cause_or_an_intermittent_failure(extra_text):
    assertion = "thread: [1,0,0] Assertion `t < n_classes` failed.\n"
    assert answer(explained(assertion))[1] == [("application-bug", "certain")]
    assert answer(explained(assertion + extra_text))[1][0] == ("application-bug", "likely")


@pytest.mark.parametrize(
    ("text", "words"),
    [(ECC.format(0, 3), "Uncorrectable : 3"), ('CUDA_VISIBLE_DEVICES=""', "hides every GPU")],
)
def test_a_problem_without_a_failure_is_a_warning(text, words):
    report = explained(text)
    assert (report.findings, [words in warning.message for warning in report.warnings]) == ([], [True])


@pytest.mark.parametrize(
    ("text", "status", "call"),
    [
        ("CUDNN failure 3: CUDNN_STATUS_BAD_PARAM ; expr=cudnnCreate(&h);", "BAD_PARAM", "cudnnCreate"),
        ("CUDNN_STATUS_BAD_PARAM\nin cuda_dnn.cc(1): 'cudnnRNNForward( h)'", "BAD_PARAM", "cudnnRNNForward"),
        (
            "line 9, in cupy.cuda.cudnn.convolutionForward\nline 7, in cupy.cuda.cudnn.check_status\n"
            "cupy.cuda.cudnn.CuDNNError: CUDNN_STATUS_EXECUTION_FAILED",
            "EXECUTION_FAILED", "cudnnConvolutionForward",
        ),
        (
            "CUDNN error(8), CUDNN_STATUS_EXECUTION_FAILED.\n [Hint: 'CUDNN_STATUS_EXECUTION_FAILED'. Unlike "
            "CUDNN_STATUS_ALLOC_FAILED, cudnnCreate() did not fail.] (at conv.cu:1)",
            "EXECUTION_FAILED", None,
        ),
        (
            "I! CuDNN (v7605) function cudnnSetDropoutDescriptor() called:\ni!     seed: type=int; val=1;\n\n"
            "I! CuDNN (v7605) function cudnnGetErrorString() called:\ni!     status: type=int; val=8;\n",
            "EXECUTION_FAILED", "cudnnSetDropoutDescriptor",
        ),
        (
            "E! CuDNN (v8907) function cudnnBackendFinalize() called:\n"
            "e!         Error: CUDNN_STATUS_BAD_PARAM; Reason: finalize_internal()\n"
            "E! CuDNN (v8907) function cudnnBackendExecute() called:\n"
            "I! CuDNN (v8907) function cudnnSetStream() called:\n"
            "e!         Error: CUDNN_STATUS_MAPPING_ERROR; Reason: plan.execute()\n",
            "MAPPING_ERROR", "cudnnBackendExecute",
        ),
    ],
    ids=["onnx-runtime", "tensorflow", "cupy", "paddle", "cudnn-7", "cudnn-8"],
)  # fmt: skip
def test_each_frameworks_message_gives_the_status_and_its_call(text, status, call):
    assert [(each.status, each.call) for each in facts_in(text).failures] == [
        (f"CUDNN_STATUS_{status}", call)
    ]


def test_an_environment_dump_gives_the_versions_in_use_and_no_secret():
    report = explained(
        "PyTorch version: 2.4.1\nCUDA used to build PyTorch: 12.1\nCUDA runtime version: 11.5.119\n"
        "GPU 0: NVIDIA A100-SXM4-80GB\nNvidia driver version: 550.54.15\n[pip3] nvidia-cudnn-cu12==9.1.0.70\n"
        "HF_TOKEN=hf_secret\nLD_LIBRARY_PATH=/opt/CUDA/lib64\n"
    )
    assert shown(report) == {
        "GPU": "A100 (compute capability 8.0)",
        "driver": "550.54.15",
        "CUDA": "12.1",
        "CUDA toolkit": "11.5",
        "cuDNN": "9.1.0",
        "framework": "PyTorch 2.4.1",
        "variable": "LD_LIBRARY_PATH=/opt/CUDA/lib64",
    }


@pytest.mark.parametrize(
    ("text", "error"),
    [
        ("cudaGetDeviceCount returned 802\nResult = FAIL", "SystemNotReady"),
        ("CUDA error 802\nthe server stops", "SystemNotReady"),
        ("cuda driver library init failure: 500", "SymbolNotFound"),
        ("cuInit failed with error code 999", "Unknown"),
        ("CUDA initialization failure with error: 35.", "InsufficientDriver"),
        ("NCCL WARN Cuda failure 700", "IllegalAddress"),
        ("panic: Unknown CUresult: 700", "IllegalAddress"),
        ("set an error? Error 304: OS call failed or operation not supported on this OS", "OperatingSystem"),
        ("cuda runtime error (46) : of an older numbering", None),
        ("HTTP error 500, and Error 802 from the printer", None),
    ],
)
def test_a_cuda_error_is_read_from_its_number(text, error):
    assert [each.cuda_error for each in facts_in(text).failures] == [f"cudaError{error}"] * bool(error)


@pytest.mark.parametrize(
    ("name", "capability"),
    {
        "NVIDIA GeForce RTX 4090 D": 89, "RTX 4090D": 89, "RTX 5090D": 120, "RTX 5090 D": 120, "RTX 2050": 86,
        "RTX 2060": 75, "NVIDIA RTX A1000 Laptop GPU": 86, "A100": 80, "RTX A400": 86,
        "NVIDIA RTX 4000 SFF Ada Generation": 89, "RTX 5880 Ada": 89, "Quadro RTX 4000": 75,
        "NVIDIA T400 4GB": 75, "T1000": 75, "Jetson AGX Orin": 87, "Orin (nvgpu)": 87, "Jetson Orin Nano": 87,
        "Jetson Nano": 53, "Jetson T5000": 110, "a Hopper GPU": 90,
    }.items(),
)  # fmt: skip
def test_a_cards_name_gives_its_compute_capability(name, capability):
    assert [card.capability for card in facts_in(f"GPU 0: {name}, in slot 1").cards] == [capability]


@pytest.mark.parametrize("printed", ["\n'9.1.85'", " = 9.1.85", ")\n9.1.85", "\n\u20189.1.85\u2019"])
def test_the_frameworks_cuda_counts_and_not_an_installed_toolkit(printed):
    stack = f"torch.version.cuda{printed}\ntorch.backends.cudnn.version()\n7005\n"
    report = explained(
        f"CUDNN_STATUS_EXECUTION_FAILED from cudnnSetDropoutDescriptor\nGPU: GTX 1080 Ti\n{stack}"
        f"GPU: RTX 2080 Ti\n{stack}I also installed cuda 10.0 + cudnn-v7.3.1\n"
        "LD_LIBRARY_PATH=/usr/local/cuda-10.0/lib64:/usr/local/cuda-9.1/lib64"
    )
    assert answer(report)[1][0] == ("arch-unsupported", "likely")
    assert "RTX 2080 Ti" in report.findings[0].evidence[0]
    assert [shown(report)[name] for name in ("CUDA", "CUDA toolkit", "cuDNN")] == [
        "9.1",
        "10.0",
        "7.0.5; 7.3.1",
    ]


def test_each_of_two_machines_is_judged_with_its_own_cuda():
    report = explained(EXECUTION + "GTX 1080, torch 2.1.0+cu118\nRTX 3090, torch 1.6.0+cu101")
    assert report.findings[0].evidence[0].endswith("8.6, which is too new for CUDA 10.1.")
    assert ["several machines" in warning.message for warning in report.warnings] == [True]


def test_a_corrupt_inforom_is_reported_with_or_without_a_failure():
    warning = "WARNING: infoROM is corrupted at gpu 0000:3B:00.0"
    notices = [*explained(warning).shortfalls, *explained(LAUNCH + warning).warnings]
    assert ["InfoROM" in notice.message for notice in notices] == [True, True]


@pytest.mark.parametrize("error", ["2: out of memory", "101: invalid device ordinal", "304: OS call failed"])
def test_an_error_while_cuda_starts_is_not_blamed_on_the_program(error):
    report = explained(
        "RuntimeError: Unexpected error from cudaGetDeviceCount(). Did you run some cuda functions before "
        f"calling NumCudaDevices() that might have already set an error? Error {error}"
    )
    assert (report.verdict, causes(report)[0]) == ("inconclusive", "driver-state")
    assert "CUDA_VISIBLE_DEVICES=0" in report.findings[0].next_step


def test_a_missing_toolkit_does_not_explain_a_python_error():
    assert answer(explained(NO_TOOLKIT + "KeyError: 'image'")) == ("incomplete", [])


def test_several_failing_programs_do_not_clear_the_driver():
    assert "driver-bug" in causes(explained(XID.format(109) + "Games crash too."))[:2]


@pytest.mark.parametrize(
    ("text", "frameworks"),
    [
        ("jaxlib.xla_extension.XlaRuntimeError", {"JAX"}),
        ("jax.errors.JaxRuntimeError in /site-packages/tensorflow/python/eager.py", {"JAX", "TensorFlow"}),
        ("", {"TensorFlow"}),
    ],
)
def test_tensorflows_source_inside_jax_is_not_tensorflow(text, frameworks):
    facts = facts_in(f"external/org_tensorflow/tensorflow/stream_executor/cuda/cuda_dnn.cc {text}")
    assert set(facts.versions.frameworks) == frameworks


def test_the_drivers_cuda_is_not_the_programs():
    facts = shown(explained("The NVIDIA driver's CUDA version is 12.4 which is older than the PTX compiler"))
    assert (facts["driver's CUDA"], "CUDA" in facts) == ("12.4", False)


def test_a_watchdog_timeout_does_not_outrank_the_error_before_it():
    timeout = "Watchdog caught collective operation timeout: WorkNCCL(SeqNum=1)\n"
    both, alone = (explained(text).findings for text in (LAUNCH + timeout, LAUNCH))
    assert both == alone


def test_kernel_log_lines_are_counted_for_each_gpu():
    facts = facts_in(XID.format(48) * 3 + XID.format(13).replace("3b", "5e"))
    assert [(each.xid, each.pci_address, each.count) for each in facts.kernel_log] == [
        (48, "0000:3b:00", 3), (13, "0000:5e:00", 1),
    ]  # fmt: skip


def test_every_kind_of_message_is_used_and_every_cause_has_a_weight():
    tables = cause_weights.SYMPTOMS | cause_weights.HINTS
    unused = {*MESSAGES, *REMARKS} - {*tables, *proven_causes.MESSAGE_MEANINGS, *to_faults.TELEMETRY_MESSAGES}
    assert unused == {*notices.OTHER_PROBLEMS, "python-error"}  # these point to none of stressgpu's causes
    assert {cause for table in tables.values() for cause in table} == set(SIDES) - {"unexplained"}
