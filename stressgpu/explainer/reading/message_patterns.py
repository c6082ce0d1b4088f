"""Patterns for the messages that frameworks, the dynamic loader and nvidia-smi print, other than statuses.

The keys of `MESSAGES` are stored in journals, so do not rename them. The patterns are in lower case.
"""

# The file name of a library that cuDNN or CUDA needs, such as libcudnn_ops.so.9 or cublas64_12.dll.
_CUDA_LIBRARY = r"(?:lib)?(?:cu(?:dnn|blas|dart|fft|rand|solver|sparse)|nvrtc|nvjitlink|zlibwapi)[\w.-]{0,50}"
# A symbol error after "could not load" means that the file exists, but is the wrong version.
_NO_SYMBOL_ERROR = r"(?![\w.-]|.{0,300}(?:undefined symbol|not defined in file))"
# TensorFlow follows some of its warnings with a note that they can be ignored.
_NO_IGNORE_NOTE = r"(?!(?:(?!could not ).){0,1000}ignore above cudart dlerror)"
# Values in `nvidia-smi -q`.
_ACTIVE = r" ?: active"
_NONZERO = r" ?: [1-9]\d{0,9}"

MESSAGES: dict[str, tuple[str, ...]] = {
    # An allocation of GPU memory failed.
    "out-of-memory": (
        r"cuda out of memory\. tried to allocate [\d.]+ \w+",  # PyTorch
        r"cuda out of memory",
        r"oom when allocating tensor(?!.{0,200}allocator (?:mkl)?cpu)",  # TensorFlow
        r"dst tensor is not initialized",
        r"out of memory while trying to allocate",  # XLA
        r"resource.?exhausted: (?:out of memory|failed to allocate)",
        r"out of memory (?:allocating|to allocate) [\d,]+ bytes",  # CuPy
        r"out of memory error on gpu",  # Paddle
        r"failed to allocate memory for requested buffer of size \d+",  # ONNX Runtime
        r"available memory of \d+ is smaller than requested bytes",
        r"free memory on device .{1,50}? on startup is less than desired",  # vLLM
        r"outofmemoryerror: allocation on device",  # PyTorch with CUDA's own allocator
    ),
    # The model fits, but an inference server has too little GPU memory left for its cache.
    "no-cache-memory": (
        r"no available memory for the cache blocks",  # vLLM
        r"larger than the (?:available kv cache memory|maximum number of tokens that can be stored in kv)",
        r"not enough memory\. please try to increase --mem-fraction-static",  # SGLang
    ),
    # The driver could not allocate memory. It also logs this when programs continue.
    "driver-allocation": (r"check failed: out of memory \[nv_err_no_memory\]",),
    # An allocation of GPU memory failed, but the framework may have continued.
    "memory-tight": (r"ran out of memory trying to allocate", r"failed to allocate [^:]{0,60} from device"),
    # PyTorch asks NVML about memory, mostly after a failed allocation. MIG and Jetson refuse the call.
    "allocator-assertion": (r"nvml_success == .{1,80}? assert failed(?= at .{0,200}?cudacachingallocator)",),
    # The host's RAM, swap or shared memory ran out.
    "host-out-of-memory": (
        r"out of memory: kill(?:ed)? process",
        r"defaultcpuallocator: (?:can't allocate|not enough) memory",
        r"oom when allocating tensor.{0,200}allocator (?:mkl)?cpu",
        r"dataloader worker \(pid \d+\) is killed by signal: (?:killed|bus error)",
        r"out of host memory while trying to allocate|(?<![\w.])memoryerror: unable to allocate",
        r"the paging file is too small|dll\. error code 1455",
    ),
    # A library that the program needs was not found.
    "missing-library": (
        rf"(?<!dlerror: )\b{_CUDA_LIBRARY}: cannot open shared object file",
        r"(?<!dlerror: )libcuda\.so: cannot open shared object file",
        rf"could not (?:load library|locate) {_CUDA_LIBRARY}{_NO_SYMBOL_ERROR}(?! error code (?:127|1455))",
        r"unable to load any of \{libcudnn[\w.]{0,50}",
        rf"library {_CUDA_LIBRARY} is not found",  # CTranslate2
        rf"{_CUDA_LIBRARY}\"? (?:not found in the system path|which is missing)",
        r"unable to load cu\w+\. is it installed",  # JAX
        r"cannot load cudnn shared library",  # Paddle
        rf"third-party dynamic library \({_CUDA_LIBRARY}\)",
        r"cudnn is not enabled",  # Chainer
        r"loadlibrary failed with error 126",  # ONNX Runtime
        rf"winerror 126\].{{0,300}}?\b{_CUDA_LIBRARY}(?<=\.dll)",
        # NCCL and TensorFlow also print this about optional libraries, so only an ImportError counts.
        r"(?<=importerror: )lib(?:nccl|cupti|cufile|nvshmem|nvinfer)[\w.]{0,30}: cannot open shared object",
        rf"failed to open {_CUDA_LIBRARY}(?<!\.)",  # NVRTC
        r"invalid handle\. cannot load symbol cu\w+",  # cuDNN
        r"libdevice not found at",
        r"couldn't find a suitable version of ptxas",  # XLA
        r"torch not compiled with cuda enabled",
    ),
    # A library was not loaded. TensorFlow warns of this on import, even if the library is not needed.
    "unloaded-library": (
        rf"could not (?:load dynamic|dlopen) library '{_CUDA_LIBRARY}'{_NO_IGNORE_NOTE}",
        rf"couldn't open cuda library {_CUDA_LIBRARY}",
        r"cannot dlopen some gpu libraries",
        r"a cuda-enabled jaxlib is not installed",
        r"applied workaround for cudnn issue, install nvrtc",
        r"failed to create cudaexecutionprovider",  # ONNX Runtime
    ),
    # The ONNX Runtime in use is a build without CUDA.
    "no-cuda-provider": (r"provider 'cudaexecutionprovider' is not in available provider names",),
    # A package could not compile its kernels, because it found no CUDA toolkit or no libcuda.so to link.
    "no-compiler": (
        r"(?<=error: )cuda_home (?:environment variable is not set|does not exist)",
        r"(?<=error: )could not find nvcc and default cuda_home",
    ),
    "no-link-library": (r"ld: cannot find -lcuda\b", r"(?<=error: )libcuda\.so cannot found"),
    # XLA did not find the CUDA toolkit. Only some programs need it.
    "no-toolkit": (r"can't find libdevice directory",),
    # The container engine has no NVIDIA runtime.
    "no-container-runtime": (
        r"could not select device driver \S{1,12} with capabilities: \[\[[\w ]{0,40}gpu",
        r"unknown (?:or invalid runtime name:|runtime specified) nvidia",
        r"unresolvable cdi devices nvidia\.com/gpu",
    ),
    # The container runtime could not use the host's driver.
    "container-start": (
        r"nvidia-container-cli: initialization error: driver (?:rpc )?error",
        r"nvidia-container-cli: (?:detection error: nvml error|device error: \S{1,60} unknown device)",
    ),
    # A framework rejected the version of a library.
    "wrong-version": (
        r"loaded runtime cudnn library: .{1,60}? but source was compiled with:? [\d.]*\d",  # TensorFlow, XLA
        r"cudnn version (?:incompatibility|mismatch): pytorch was compiled against .{0,60}?but [a-z ]{0,30}"
        r"\(?[\d, ]{0,12}\)?",
        r"cudnn version (?:incompatibility|mismatch)",
        r"found cu\w+ version \d+, but jax was built against version \d+",
        r"outdated cu\w+ installation found",
        r"compiled with different cuda (?:major )?versions",
        r"detected cuda version \([\d.]+\) mismatches",
    ),
    # A library lacks a symbol, which shows that libraries of different versions are mixed.
    "wrong-symbol": (
        r"undefined symbol: \w{0,80}?(?:cudnn|cublas|nvjitlink|cuda|nccl|cusparse)\w{0,60}",
        rf"{_CUDA_LIBRARY}: (?:undefined symbol|symbol \w+,? version \S+ not defined)",
        rf"version '?{_CUDA_LIBRARY}'? not (?:found|defined)",
        r"could not load symbol cu(?:dnn|blas)\w+",
        rf"winerror 127\].{{0,300}}?{_CUDA_LIBRARY}",
        rf"could not load library {_CUDA_LIBRARY} error code 127",  # Windows: a symbol is missing
        r"procedure entry point \S{0,200}cudnn",
        r"\bcu(?:da|dnn|blas)[a-z]{3,40} symbol not found",
    ),
    # A compiled extension was built for another version of PyTorch.
    "wrong-extension": (
        r"(?<=importerror: )\S{1,300} undefined symbol: _zn?k?(?:3c10|2at|5torch)",
        r"operator torchvision::nms does not exist",
    ),
    # A TensorRT engine was built with another version of TensorRT, or on another kind of GPU.
    "engine-version": (r"engine plan file is not compatible with this version of tensorrt",),
    "engine-gpu": (r"engine plan file is generated on an incompatible device",),
    # The PTX assembler, or the one in the driver, is older than the compiler.
    "old-assembler": (r"unsupported \.version [\d.]+; current version is",),
    # A framework warned about versions, and continued.
    "version-warning": (
        r"paddle is compiled with cu\w+ [\d.]+, but cu\w+ (?:runtime )?version in your machine is [\d.]*\d",
        r"multiple cupy packages are installed",
    ),
    # The driver's kernel module and its user-space library have different versions.
    "driver-halves": (
        r"(?<=: )driver/library version mismatch",
        r"kernel version [\d.]+ does not match dso version [\d.]*\d",
    ),
    "fabric-manager-version": (r"driver interface version [\d.]+ do(?:es)?n't match with driver version",),
    # The driver is too old for the CUDA version.
    "old-driver": (
        r"nvidia driver on your system is too old(?: \(found version \d+\))?",
        r"unsatisfied condition: cuda ?>= ?[\d.]*\d",
    ),
    # The kernel module refuses this GPU.
    "needs-open-module": (r"requires use of the nvidia open kernel modules",),
    "driver-lacks-gpu": (r"installed in this system is (?:nvrm: )?not supported by (?:the|open)",),
    # The kernel module could not be loaded, or could not take the GPU.
    "unsigned-module": (r"could not insert 'nvidia\w{0,20}': (?:key was rejected|required key)",),
    "wrong-module": (r"could not insert 'nvidia\w{0,20}': (?:unknown symbol|exec format error)",),
    "gpu-taken": (r"nvidia probe routine was not called for \d+ device",),
    "no-address-space": (r"pci i/o region assigned to your nvidia device is invalid",),
    "gpu-not-started": (
        r"unable to determine the device handle for gpu ?[\w:.]*: not found",
        r"unexpected wpr2 already up|cannot initialize gsp firmware",
    ),
    # The GPU did not return from a power-saving state.
    "gpu-not-woken": (r"nvidia [\da-f:.]{12}: (?:unable to|can't) change power state from d3\w+ to d0",),
    # The driver waits for a GPU that has stopped. An Xid usually comes first.
    "gpu-hung": (r"error while waiting for gpu progress", r"rc watchdog: gpu is probably locked"),
    # A framework suggests that the driver may be too old.
    "driver-hint": (
        r"possibly insufficient driver version(?:: [\d.]*\d)?",
        r"driver's cuda version is [\d.]+ which is older than the pt\w+",
    ),
    # No driver or no GPU was found.
    "no-driver": (
        r"found no nvidia driver",
        r"couldn't communicate with the nvidia driver",
        r"libcuda\.so\.1: cannot open shared object file",
        r"kernel driver does not appear to be running",
        r"no cuda gpus are available",
        r"no devices were found",
        r"nvidia-smi: (?:command )?not found",
        r"nvml[^.]{0,20}driver not loaded",
        r"libnvidia-ml\.so\.1: cannot open shared object file|couldn't find libnvidia-ml\.so",
        r"module nvidia not found in directory",
        r"could not insert 'nvidia\w{0,20}': no such device",
        r"attempting to deserialize object on a cuda device",  # PyTorch
        r"wsl environment detected but no adapters were found",
    ),
    # CUDA could not be initialised.
    "no-context": (r"cuda unknown error", r"cuda driver initialization failed"),
    # NVML could not access the GPU, which often happens in a container.
    "no-access": (r"failed to initialize nvml: unknown error",),
    "no-permission": (r"failed to initialize nvml: insufficient permissions",),
    "access-blocked": (r"(?<=: )gpu access blocked by the operating system",),
    # The framework was not built for this GPU's architecture.
    "unsupported-gpu": (
        r"cuda capability sm_\d+ is not compatible with the current pytorch",
        r"pytorch no longer supports this gpu",
        r"minimum (?:and maximum )?cuda capability supported by this",
        r"requires cuda_version >= \d+",
        r"ignoring visible gpu device",
        r"gpu architecture in your current machine is \w+, which is not compatible",  # Paddle
        r"mismatched gpu architecture",
        r"is not compatible with devices with sm ?< ?[\d.]*\d",
        r"has no device code compatible with cuda arch \d+",  # llama.cpp
        r"target gpu sm \d+ is not supported by this tensorrt",
        r"too old to be supported by the triton gpu compiler",
    ),
    # A compiler does not know this GPU's architecture.
    "unknown-architecture": (
        r"unsupported gpu architecture '?\w+",
        r"value 'sm_\w+' is not defined for option",
        r"invalid value for --gpu-architecture",
        r"ptxas (?:does not support|too old)",
    ),
    # LLVM, which Triton and XLA use, could not compile for this GPU. It may only be a warning.
    "compiler-target": (
        r"llvm error: cannot select: intrinsic %llvm\.nvvm",
        r"'sm_\w{2,4}' is not a recognized processor for this target",
    ),
    # TensorFlow has no binary for this GPU, and compiles its kernels from PTX.
    "compiles-from-ptx": (r"not built with cuda kernel binaries compatible with compute capability",),
    # CUDA was used in a process that was forked after CUDA was initialised.
    "forked": (r"cannot re-initialize cuda in forked subprocess",),
    "fork-warning": (r"os\.fork\(\) was called", r"the current process just got forked"),
    # A tensor is too large for 32-bit indices.
    "too-large": (
        r"canuse32bitindexmath",
        r"(?:fit into|use|requires?|supports?) 32.?bit index\w*",
        r"(?:smaller|less|fewer) than (?:int32_t max|int_max)",
        r"exceeds? (?:int_max|the maximum limit of 2 giga)",
        r"cannot be converted to type int(?:32_t)? without overflow",
        r"numel\(\) <=? std::numeric_limits<int(?:32_t)?>::max",
        r"integer out of range",
        r"larger than representable by 32-bit|too (?:large|many elements) for (?:int32|32.bit)",
    ),
    # An assertion in a GPU kernel failed.
    "assertion": (r"(?<=\] )assertion:? .{1,200}? failed",),
    # The program passed invalid arguments to the framework.
    "misuse": (
        r"expected all tensors to be on the same device",
        r"input type \([\w.:]+\) and (?:weight|bias) type \([\w.:]+\) should be the same",
        r"tensors are not (?:at|on) the same device",
        r"cudnn rnn backward can only be called in training mode",
        r"expected input ?\[[\d, ]+\] to have \d+ channels",
        r"shapes cannot be multiplied",
        r"(?:indexerror: )(?:index out of range in self|target -?\d+ is out of bounds)",
        r"rnn mask that does not correspond to right-padded sequences",
    ),
    # Compute Sanitizer found an invalid memory access.
    "sanitizer": (r"invalid __(?:global|shared)__ (?:read|write) of size \d+",),
    # The framework found no cuDNN algorithm or engine that works.
    "no-algorithm": (
        r"unable to find a valid cudnn algorithm",
        r"(?:get|find) was unable to find an engine",
        r"no algorithm worked",
        r"failed to determine best cudnn convolution algorithm",
        r"all algorithms tried for .{0,400}? failed",
    ),
    # cuDNN's graph API has no engine for the graph.
    "no-plan": (
        r"no (?:valid )?execution plans? (?:support the graph|built|for)",
        r"no (?:valid )?engine configs?(?: for \w{1,80})?",
    ),
    # A library says that it has no kernel for this type, size or GPU. Without "error: " it is only a warning.
    "unsupported": (
        r"(?<=error: )no available kernel\. aborting execution",  # PyTorch's attention
        r"(?<=error: )flashattention (?:\w+ )?only supports? [^.;#]{1,40}",
        r"(?<=error: )no dot product attention (?:backend is available|support)",  # TransformerEngine
        r"(?<=error: )no operator found for memory_efficient_attention\w*",  # xFormers
        r"(?<=error: )\"?\w{1,60}\"? not implemented for '\w{1,30}'",  # PyTorch
        r"(?<=error: )bfloat16 is only supported on gpus with compute capability",  # vLLM
        r"(?<=error: )cudnn frontend error: [^.;#]{1,120}? not supported",
        r"(?<=error: )the head dim must be <= \d+",  # JAX's cuDNN attention
        r"type fp8\w+ not supported in this architecture",  # Triton
        r"(?<=: )out of resource: shared memory, required: \d+, hardware limit: \d+",
        r"feature '[^']{1,60}' requires \.target sm_\d+ or higher",  # ptxas
        r"(?<=error: )torch\._scaled_mm is only supported on cuda devices with",
        r"(?<=error: )requested \w{1,20} compute type, but the target device",  # CTranslate2
    ),
    # Accelerate refuses GPUs that cannot access each other's memory.
    "no-peer-access": (r"(?<=error: )using rtx [\w ]{4,20} doesn't support faster communication",),
    # cuDNN built a plan for attention, and the plan then failed.
    "attention-failed": (r"mha_graph(?:\.|->)execute(?=\(.{0,100}?(?:to be true|internal assert failed))",),
    # PyTorch's anomaly detection found the first function that gave a NaN.
    "attention-nan": (r"function 'scaleddotproductcudnnattentionbackward\d' returned nan values",),
    "nan-values": (
        r"function '(?!scaleddotproductcudnn)\w{1,80}' returned nan values",
        r"probability tensor contains either inf, nan",
    ),
    # A convolution adds its products in fp16. `cudnn_log_facts` finds the same in a log with its prefixes.
    "half-compute": (
        r"(?<=type=cudnnconvolutionmode_t; val=)\w+ \(\d\);(?:(?!datatype).){1,150}"
        r"datatype: type=cudnndatatype_t; val=cudnn_data_half",
    ),
    # A collective operation did not finish in time. Another process has often failed or hung before that.
    "collective-timeout": (
        r"watchdog caught collective operation timeout",
        r"some nccl operations have failed or timed out",
        r"processgroupnccl's watchdog got stuck|heartbeat monitor timed out",
    ),
    # NCCL's general statuses. The reason is in an earlier line, or in another process.
    "nccl-error": (
        r"\bnccl(?:unhandledcuda|system|internal|remote)error\b|\bncclinvalid(?:usage|argument)\b",
        r"unhandled (?:cuda|system) error|remote process exited or there was a network error",
        r"internal error - please report this issue to the nccl developers",
        r"\bnccl (?:error(?= in: |: | \d)|failure(?= \S+:\d))|nccl communicator was aborted",
    ),
    "shared-gpu-rank": (r"duplicate gpu detected|multiple ranks are using the same gpu",),
    "nccl-shared-memory": (
        r"error while creating shared memory segment|failed to (?:extend|create shared memory file) /dev/shm",
    ),
    "nccl-network": (
        r"bootstrap : no socket interface found",
        r"net/ib ?: got completion (?:from peer|with error)",
        r"socket(?:start|poll)connect\w*:? (?:connect )?(?:to|returned) .{1,80}?(?:failed|refused|no route)",
        r"call to ibv_\w{1,30} failed",
    ),
    # NCCL could not use the NVSwitches for multicast.
    "nvlink-multicast": (
        r"failed to bind nvlink sharp \(nvls\) multicast memory",
        r"transport/nvls\.cc:\d+ nccl warn cuda failure",
    ),
    # The IOMMU blocked a transfer of the GPU.
    "iommu-fault": (r"nvidia [\da-f:.]{12}: amd-vi: event logged \[io_page_fault",),
    "nvlink-down": (
        r"unable to retrieve nvlink information as all links are inactive",
        r"nvlink link \d+ is currently down|only \d+ nvlinks are up out of the expected \d+",  # DCGM
    ),
    # The kernel crashed, or an assertion failed, inside NVIDIA's modules.
    "driver-crash": (r"\brip: \S{1,100} \[nvidia(?:_\w{1,10})?\]",),
    "driver-assertion": (r"nvassert\w{0,30}: assertion failed",),
    # cuDNN or another CUDA library could not be initialised.
    "no-dnn": (
        r"failed to get convolution algorithm",
        r"dnn library (?:initialization failed|is not found)",
        r"fail to find the dnn implementation",
        r"cu(?:solver|sparse|blas|fft|rand)\w{0,12}create\w{0,20}\([^)]{0,30}\) failed",
        r"failed to initialize cudnn(?: frontend)?|attempting to perform blas operation",
        r"check failed: stream->parent\(\)->getconvolvealgorithms",
    ),
    # TensorFlow could not launch a kernel.
    "launch-failed": (
        r"(?:cudnn|blas \w+) launch fail\w+",
        r"failed to call thenrnn\w+",
        r"unexpected event status: 1",
    ),
    # A CUDA library failed, with an error that no other pattern recognises.
    "unnamed-error": (
        r"cudnn error executing \w+|cudnn_backend_api_failed|cudnn frontend error",
        r"\bcu(?:solver|sparse|fft|rand)_(?:status_)?(?!success)[a-z_]{0,30}(?:error|failed|initialized)",
        r"\bcuda_error_(?!success)\w+|\bcudaerror(?!_t)\w+",
        r"\b(?:cuda|cudnn|cublas) (?:runtime )?(?:error|failure)s?\b",
    ),
    # An ordinary Python error. It is not related to the GPU, but it may be what stopped the program.
    "python-error": (r"\b(?:modulenotfound|name|syntax|key|attribute|type|value|filenotfound)error(?=: )",),
    # XLA's autotuner got different results from different algorithms.
    "wrong-results": (r"results mismatch between different convolution algorithms",),
    "segfault": (
        r"segmentation fault|\bseg ?faults?\b|\bsigsegv\b",
        r"fatal exception: access violation|0xc0000005",
    ),
    # Code on the CPU divided an integer by zero. An old library can do so on a GPU that it does not know.
    "division-by-zero": (r"floating.point exception(?= ?\(core dumped|: integer divide)", r"(?<=\()sigfpe\b"),
    # Signs of corrupted host memory: impossible states in code that does not use the GPU.
    "corruption": (
        r"most recent call first\):.{1,200}?garbage-collecting",
        r"systemerror: unknown opcode",
        r"fatal python error: (?:_py\w+|gc\w+|illegal instruction)",
        r"illegal instruction \(core dumped\)",
        r"general protection fault|bug: bad page|bug: unable to handle",
        r"double free or corruption|corrupted (?:double-linked list|size vs)|free\(\): invalid",
        r"internal compiler error: segmentation",
    ),
    "internal-assert": (r"internal assert failed",),
    # CUDA's JIT cache (~/.nv/ComputeCache) cannot be written.
    "cache-trouble": (
        r"(?:permission denied|no space left|disk quota exceeded|read-only).{0,80}(?:\.nv\b|computecache)",
        r"(?:\.nv\b|computecache).{0,80}(?:permission denied|no space left|disk quota exceeded|read-only)",
    ),
    # Windows reset the display driver after a timeout.
    "display-reset": (
        r"display driver \w* ?stopped responding",
        r"video_tdr_\w+|dxgi_error_device_(?:hung|reset)",
    ),
    # The GPU no longer responds.
    "lost": (
        # Only the forms that nvidia-smi and NVML print. `log_parsers.kernel_log` reads the kernel's.
        r"(?:(?<=[\dl]: )|(?<=lost: )|(?<=error: ))gpu is lost|gpu is lost(?=\. ####)",
        r"unable to determine the device handle for gpu ?[\w:.]*(?=: "
        r"(?!not found|insufficient|unable to communicate with gpu because it is insufficiently))",
    ),
    # nvidia-smi shows ERR! or asks for a reset.
    "smi-error": (r"err!(?= (?:\d+c|err!|/|p\d)|\|)", r"gpu requires reset"),
    # Uncorrectable ECC errors since the driver was loaded.
    "ecc": (
        r"volatile (?:(?!aggregate).){0,400}?uncorrectable[\w -]{0,10}" + _NONZERO,
        r"volatile single bit (?:(?!aggregate).){0,400}?double bit device memory" + _NONZERO,
        r"[0-9a-f]{2}\.0 o(?:n|ff) \| [1-9]\d{0,9} \|",  # the last column of nvidia-smi's table
        r"detected [1-9]\d* volatile double-bit ecc error",  # DCGM
    ),
    # Uncorrectable ECC errors during the GPU's lifetime.
    "old-ecc": (r"aggregate .{0,300}?uncorrectable[\w -]{0,10}" + _NONZERO, r"double bit ecc" + _NONZERO),
    # Fields of `nvidia-smi -q` about the repair of faulty memory and compute units.
    "remap-failed": (r"remapping failure occurred ?: yes", r"memory errors and row remapping failed"),
    # Eight or more rows were replaced after uncorrectable errors.
    "many-remaps": (r"remapped rows .{0,100}?uncorrectable error ?: (?:[89]|[1-9]\d+)\b",),
    "remap-pending": (
        r"(?:channel repair |(?<!repair ))pending(?: page blacklist)? ?: yes",
        r"memory errors and row remappings are pending",  # DCGM
    ),
    "repair-pending": (r"tpc repair pending ?: yes",),
    "sram-failed": (r"sram threshold exceeded ?: yes",),
    "unrepairable": (r"unrepairable memory ?: yes",),
    # Reasons for reduced clocks in `nvidia-smi -q`.
    "hardware-thermal-slowdown": (r"hw thermal slowdown" + _ACTIVE,),
    "power-brake": (r"hw power brake slowdown" + _ACTIVE,),
    "hardware-slowdown": (r"hw slowdown" + _ACTIVE,),
    "software-thermal-slowdown": (r"sw thermal slowdown" + _ACTIVE,),
    # The driver reports that a power cable is not connected.
    "power-cable": (
        r"does not have the necessary (?:external )?power cables",
        r"(?<=: )insufficient external power|because it is insufficiently powered",
    ),
    # The GPU's record of its settings and errors cannot be read. Programs can still work.
    "inforom": (r"inforom is corrupted at gpu [\da-f:.]{7,16}(?<!\.)", r"(?<=: )corrupted inforom"),
}  # fmt: skip

# Warnings that frameworks print when all is well.
HARMLESS: dict[str, tuple[str, ...]] = {
    # `SearchableText` has replaced the rest with # signs, if the status is NOT_SUPPORTED.
    "plan-failed": (r"plan failed with a cudnnexception(?=#)",),
    "factory-registered": (r"unable to register cu(?:dnn|fft|blas) factory",),
    "numa-node": (r"successful numa node read from sysfs had negative value",),
    "no-tensorrt": (r"tf-trt warning: could not find tensorrt",),
}
