"""The kinds of message that frameworks, the loader and nvidia-smi print, other than statuses."""

_CUDA_LIBRARY = r"(?:lib)?(?:cu(?:dnn|blas|dart|fft|rand|solver|sparse)|nvrtc|nvjitlink|zlibwapi)[\w.-]{0,50}"
# The loader's second sentence says whether the file was absent, or there and of the wrong version.
_NOT_A_CLASH = r"(?![\w.-]|.{0,300}(?:undefined symbol|not defined in file))"
_NOT_WAIVED = r"(?!(?:(?!could not ).){0,1000}ignore above cudart dlerror)"
_ACTIVE = r" ?: active"
_SOME = r" ?: [1-9]\d{0,9}"

MESSAGES: dict[str, tuple[str, ...]] = {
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
    ),
    "memory-tight": (r"ran out of memory trying to allocate", r"failed to allocate [^:]{0,60} from device"),
    "host-out-of-memory": (
        r"out of memory: kill(?:ed)? process",
        r"defaultcpuallocator: (?:can't allocate|not enough) memory",
        r"oom when allocating tensor.{0,200}allocator (?:mkl)?cpu",
        r"dataloader worker \(pid \d+\) is killed by signal: (?:killed|bus error)",
        r"out of host memory while trying to allocate|(?<![\w.])memoryerror: unable to allocate",
        r"the paging file is too small|dll\. error code 1455",
    ),
    "missing-library": (
        rf"(?<!dlerror: )\b{_CUDA_LIBRARY}: cannot open shared object file",
        r"(?<!dlerror: )libcuda\.so: cannot open shared object file",
        rf"could not (?:load library|locate) {_CUDA_LIBRARY}{_NOT_A_CLASH}(?! error code (?:127|1455))",
        r"unable to load any of \{libcudnn[\w.]{0,50}",
        rf"library {_CUDA_LIBRARY} is not found",  # CTranslate2
        rf"{_CUDA_LIBRARY}\"? (?:not found in the system path|which is missing)",
        r"unable to load cu\w+\. is it installed",  # JAX
        r"cannot load cudnn shared library",  # Paddle
        rf"third-party dynamic library \({_CUDA_LIBRARY}\)",
        r"cudnn is not enabled",  # Chainer
        r"loadlibrary failed with error 126",  # ONNX Runtime
        r"libdevice not found at",
        r"torch not compiled with cuda enabled",
    ),
    # TensorFlow says this as it is imported, whether or not the program needs the library.
    "unloaded-library": (
        rf"could not (?:load dynamic|dlopen) library '{_CUDA_LIBRARY}'{_NOT_WAIVED}",
        rf"couldn't open cuda library {_CUDA_LIBRARY}",
        r"cannot dlopen some gpu libraries",
        r"a cuda-enabled jaxlib is not installed",
        r"applied workaround for cudnn issue, install nvrtc",
    ),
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
    "wrong-symbol": (
        r"undefined symbol: \w{0,80}?(?:cudnn|cublas|nvjitlink|cuda|nccl|cusparse)\w{0,60}",
        rf"{_CUDA_LIBRARY}: (?:undefined symbol|symbol \w+,? version \S+ not defined)",
        rf"version '?{_CUDA_LIBRARY}'? not (?:found|defined)",
        r"could not load symbol cu(?:dnn|blas)\w+",
        rf"winerror 127\].{{0,300}}?{_CUDA_LIBRARY}",
        rf"could not load library {_CUDA_LIBRARY} error code 127",  # Windows: there, but without a symbol
        r"procedure entry point \S{0,200}cudnn",
        r"\bcu(?:da|dnn|blas)[a-z]{3,40} symbol not found",
    ),
    "version-warning": (
        r"paddle is compiled with cu\w+ [\d.]+, but cu\w+ (?:runtime )?version in your machine is [\d.]*\d",
        r"multiple cupy packages are installed",
    ),
    "driver-halves": (
        r"(?<=: )driver/library version mismatch",
        r"kernel version [\d.]+ does not match dso version [\d.]*\d",
    ),
    "old-driver": (
        r"nvidia driver on your system is too old(?: \(found version \d+\))?",
        r"unsatisfied condition: cuda ?>= ?[\d.]*\d",
    ),
    "driver-hint": (
        r"possibly insufficient driver version(?:: [\d.]*\d)?",
        r"driver's cuda version is [\d.]+ which is older than the pt\w+",
    ),
    "no-driver": (
        r"found no nvidia driver",
        r"couldn't communicate with the nvidia driver",
        r"libcuda\.so\.1: cannot open shared object file",
        r"kernel driver does not appear to be running",
        r"no cuda gpus are available",
        r"no devices were found",
        r"nvidia-smi: (?:command )?not found",
        r"nvml[^.]{0,20}driver not loaded",
    ),
    "no-context": (r"cuda unknown error", r"cuda driver initialization failed"),
    "no-access": (r"failed to initialize nvml: (?:unknown error|insufficient permissions)",),
    "unsupported-gpu": (
        r"cuda capability sm_\d+ is not compatible with the current pytorch",
        r"pytorch no longer supports this gpu",
        r"minimum (?:and maximum )?cuda capability supported by this",
        r"requires cuda_version >= \d+",
        r"ignoring visible gpu device",
        r"gpu architecture in your current machine is \w+, which is not compatible",  # Paddle
        r"mismatched gpu architecture",
        r"is not compatible with devices with sm ?< ?[\d.]*\d",
    ),
    "unknown-architecture": (
        r"unsupported gpu architecture '?\w+",
        r"value 'sm_\w+' is not defined for option",
        r"invalid value for --gpu-architecture",
        r"ptxas (?:does not support|too old)",
    ),
    "compiles-from-ptx": (r"not built with cuda kernel binaries compatible with compute capability",),
    "forked": (r"cannot re-initialize cuda in forked subprocess",),
    "fork-warning": (r"os\.fork\(\) was called", r"the current process just got forked"),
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
    "assertion": (r"(?<=\] )assertion:? .{1,200}? failed",),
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
    "sanitizer": (r"invalid __(?:global|shared)__ (?:read|write) of size \d+",),
    "no-algorithm": (
        r"unable to find a valid cudnn algorithm",
        r"(?:get|find) was unable to find an engine",
        r"no algorithm worked",
        r"cudnn frontend error",
        r"no (?:valid )?(?:execution plans?|engine configs?) (?:support|built|for)",
        r"failed to determine best cudnn convolution algorithm",
        r"all algorithms tried for .{0,400}? failed",
    ),
    "no-dnn": (
        r"failed to get convolution algorithm",
        r"dnn library (?:initialization failed|is not found)",
        r"fail to find the dnn implementation",
        r"cu(?:solver|sparse|blas|fft|rand)\w{0,12}create\w{0,20}\([^)]{0,30}\) failed",
        r"failed to initialize cudnn(?: frontend)?|attempting to perform blas operation",
        r"check failed: stream->parent\(\)->getconvolvealgorithms",
    ),
    "launch-failed": (
        r"(?:cudnn|blas \w+) launch fail\w+",
        r"failed to call thenrnn\w+",
        r"unexpected event status: 1",
    ),
    # It says that something failed, and no more.
    "unnamed-error": (
        r"cudnn error executing \w+|cudnn_backend_api_failed",
        r"\bcu(?:solver|sparse|fft|rand)_(?:status_)?(?!success)[a-z_]{0,30}(?:error|failed|initialized)",
        r"\bcuda_error_(?!success)\w+|\bcudaerror(?!_t)\w+",
        r"\b(?:cuda|cudnn|cublas) (?:runtime )?(?:error|failure)s?\b",
    ),
    # Not the GPU's, but it may be what stopped the program.
    "python-error": (r"\b(?:modulenotfound|name|syntax|key|attribute|type|value|filenotfound)error(?=: )",),
    "wrong-results": (r"results mismatch between different convolution algorithms",),
    "segfault": (
        r"segmentation fault|\bseg ?faults?\b|\bsigsegv\b",
        r"fatal exception: access violation|0xc0000005",
    ),
    # States that sound code cannot reach, in places that have nothing to do with the GPU.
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
    "cache-trouble": (
        r"(?:permission denied|no space left|disk quota exceeded|read-only).{0,80}(?:\.nv\b|computecache)",
        r"(?:\.nv\b|computecache).{0,80}(?:permission denied|no space left|disk quota exceeded|read-only)",
    ),
    "display-reset": (
        r"display driver \w* ?stopped responding",
        r"video_tdr_\w+|dxgi_error_device_(?:hung|reset)",
    ),
    "lost": (
        # As nvidia-smi and NVML print them. The kernel log has a reader of its own.
        r"(?:(?<=[\dl]: )|(?<=lost: )|(?<=error: ))gpu is lost|gpu is lost(?=\. ####)",
        r"unable to determine the device handle for gpu ?[\w:.]*(?=: )",
    ),
    "smi-error": (r"err!(?= (?:\d+c|err!|/|p\d)|\|)", r"gpu requires reset"),
    "ecc": (
        r"volatile (?:(?!aggregate).){0,400}?uncorrectable[\w -]{0,10}" + _SOME,
        r"volatile single bit (?:(?!aggregate).){0,400}?double bit device memory" + _SOME,
        r"[0-9a-f]{2}\.0 o(?:n|ff) \| [1-9]\d{0,9} \|",  # the table's last column
    ),
    "old-ecc": (r"aggregate .{0,300}?uncorrectable[\w -]{0,10}" + _SOME, r"double bit ecc" + _SOME),
    "remap-failed": (r"remapping failure occurred ?: yes",),
    "remap-pending": (r"(?:channel repair |(?<!repair ))pending(?: page blacklist)? ?: yes",),
    "repair-pending": (r"tpc repair pending ?: yes",),
    "sram-failed": (r"sram threshold exceeded ?: yes",),
    "unrepairable": (r"unrepairable memory ?: yes",),
    "hardware-thermal-slowdown": (r"hw thermal slowdown" + _ACTIVE,),
    "power-brake": (r"hw power brake slowdown" + _ACTIVE,),
    "hardware-slowdown": (r"hw slowdown" + _ACTIVE,),
    "software-thermal-slowdown": (r"sw thermal slowdown" + _ACTIVE,),
    "power-cable": (r"does not have the necessary (?:external )?power cables",),
}  # fmt: skip
