"""Versions and settings, from nvidia-smi, collect_env, package lists, `env`, start-up messages and prose."""

import re

from stressgpu.explainer.reading.error_codes import cudnn_version
from stressgpu.explainer.reading.text_search import Passage
from stressgpu.model.text_facts import Versions

_MOST_LISTED = 4
_VERSION = r"(\d{1,2}\.\d{1,2}(?:\.\d{1,3})?)"
_IS = r"(?: version)?(?: is)?[ :=]{1,4}v?"
_CUDA = r"([89]|1[0-9])\.(\d)(?!\d)"
_CUDA_TAG = r"(9|1[0-9])(\d)\b"
_DRIVER = r"(\d{3}\.\d{1,3}(?:\.\d{1,3})?)"

# By name: the packages, and then what shows that it ran.
_FRAMEWORKS = {
    "PyTorch": (r"(?:py)?torch", r"[/\\](?:torch|aten|c10)[/\\]|\btorch\.|runtimeerror: cu(?:da|dnn) error"),
    "TensorFlow": (r"tensorflow(?:[-_]gpu)?|tf", r"tensorflow[/\\.]"),
    "JAX": (r"jax(?:lib)?", r"[/\\]jax[/\\]|jaxlib\."),
    "CuPy": (r"cupy(?:-cuda\w{2,3})?", r"\bcupy(?:_backends)?[/\\.]"),
    "Chainer": (r"chainer", r"\bchainer[/\\.]"),
    "ONNX Runtime": (r"onnx ?runtime(?:-gpu)?", r"onnxruntime(?:error|[/\\:.])"),
    "Paddle": (r"paddle(?:paddle)?(?:-gpu)?", r"[/\\]paddle[/\\]"),
}  # fmt: skip
# The surest source comes first. A framework's wheel brings its own CUDA, whatever toolkit is installed.
_CUDA_IN_USE = (
    rf"cuda used to build pytorch: {_CUDA}",
    rf"\d\+cu{_CUDA_TAG}",
    rf"\d\+cuda{_CUDA_TAG}",
    r"cuda runtime version ?: (9|1\d)0(\d)0\b",  # CuPy
    rf"py3[\d.]{{1,4}}_cuda{_CUDA}",
    rf"runtime api version: {_CUDA}",  # Paddle
    r"opened (?:dynamic|cuda) library libcu(?:dart|blas)\.so\.(9|10)\.(\d)\b",
    rf"(?:cudatoolkit|pytorch-cuda|nvidia-cuda-runtime(?:-cu1\d)?)[ =]{{1,3}}{_CUDA}",
    rf"cuda (?:runtime|toolkit){_IS}{_CUDA}",
    rf"cuda compilation tools, release {_CUDA}",
    rf"cuda ?/ ?cudnn version:? (?:cuda )?{_CUDA}",
    rf"(?<![+\w/-])cuda(?:{_IS}|-)?{_CUDA}",
)
_CUDNN = (
    rf"loaded runtime cudnn library: {_VERSION}",
    r"loaded (?:runtime cudnn library:|cudnn version) (\d{4,6})\b",
    rf"_cudnn{_VERSION}",
    rf"nvidia.cudnn.cu1\d[ =-]{{1,3}}{_VERSION}",
    rf"libcudnn\d(?:-cuda-1\d)?(?:/\S{{1,40}})?[ =_]{_VERSION}",
    r"libcudnn\.so\.(\d\.\d{1,2}\.\d{1,2})",
    rf"(?<![\w/])(?<!/ )(?<!compiled with )cudnn(?:{_IS}|-)?([5-9]\.\d{{1,2}}(?:\.\d{{1,3}})?)",
    rf"(?<![\w/])cudnn(?:\.version\(\))?{_IS}([78]\d{{3}}|9\d{{4}})\b",
)
_CUDNN_BUILT_FOR = (
    rf"libcudnn\d\S{{0,40}}[ =_][\d.-]{{5,16}}\+cuda{_CUDA}",
    r"(?:nvidia.cudnn.cu|libcudnn9-cuda-)(1\d)()\b",
)
_VARIABLE = (
    r"(?<!\w)(cuda_(?:visible_devices|force_ptx_jit|force_jit|cache_path|cache_disable|device_waits_on_exception)"
    r"|ld_library_path|ld_preload)=(\"\"|''|[^\s\"']{1,200}|\"[^\s\"]{1,200}\")"
)
_CPU = (
    r"\bi[3579][ -]\d{4,5}[a-z]{0,2}\b|\b1[34][679]00k[fs]?\b"
    r"|\b(?:ryzen(?: threadripper)?|threadripper|epyc)(?: [3579]| pro)? \d{4}\w{0,3}"
)


def _cuda(found: re.Match[str] | None) -> int | None:
    return found and int(found[1]) * 1000 + int(found[2] or 0) * 10


def _frameworks(passage: Passage) -> dict[str, str]:
    found = {}
    for name, (packages, trace) in _FRAMEWORKS.items():
        numbered = passage.first(
            rf"(?<![\w/.-])(?:{packages})(?:{_IS}|-)(\d\.\d{{1,2}}[\w.+]{{0,30}}(?<!\.))"
        )
        if numbered or passage.first(trace):
            found[name] = numbered[1] if numbered else ""
    return found


def _cudnns(passage: Passage) -> list[str]:
    """One for each minor version."""
    distinct: dict[tuple[str, ...], str] = {}
    for found in (found for pattern in _CUDNN for found in passage.all(pattern)):
        version = found[1] if "." in found[1] else cudnn_version(int(found[1]))
        distinct.setdefault(tuple(version.split(".")[:2]), version)
    return list(distinct.values())[:_MOST_LISTED]


def versions(passage: Passage) -> Versions:
    driver = passage.first(
        rf"driver version ?: {_DRIVER} cuda",
        rf"kernel module(?: for \w+)? {_DRIVER}",
        rf"driver(?:{_IS}| version : |-){_DRIVER}",
        rf"kernel reported version is: {_DRIVER}|nvidia-smi {_DRIVER}",
    )
    # nvidia-smi's "CUDA Version" is the driver's, and says nothing of what is installed.
    beside_the_driver = rf"driver version ?: [\d.]{{5,12}} cuda version ?: {_CUDA}"
    driver_cuda = passage.first(
        beside_the_driver, rf"driver api version: {_CUDA}", r"cuda driver version ?: (9|1\d)0(\d)0\b"
    )
    drivers_own = {found.end() for found in passage.all(beside_the_driver)}
    in_use = (found for way in _CUDA_IN_USE for found in passage.all(way) if found.end() not in drivers_own)
    cudnn, *others = _cudnns(passage) or [""]
    wheels = dict.fromkeys(found[0].replace("_", "-") for found in passage.all(r"nvidia.cudnn.cu1\d\b"))
    return Versions(
        driver=driver and driver[driver.lastindex or 1],
        driver_cuda=_cuda(driver_cuda),
        cuda=_cuda(next(in_use, None)),
        cudnn=cudnn or None,
        cudnn_cuda=None if others or len(wheels) > 1 else _cuda(passage.first(*_CUDNN_BUILT_FOR)),
        other_cudnn=tuple(others),
        cudnn_wheels=tuple(wheels)[:_MOST_LISTED],
        frameworks=_frameworks(passage),
    )


def variables(passage: Passage) -> dict[str, str]:
    """Only those that bear on a failure. Any other might hold a secret."""
    return {
        found[1].upper(): passage.quote(found, 2).strip("\"'").rstrip(".,;")
        for found in passage.all(_VARIABLE)
    }


def cpu(passage: Passage) -> str | None:
    return (found := passage.first(_CPU)) and passage.quote(found)


def is_windows(passage: Passage) -> bool:
    return passage.first(r"\bwindows\b(?! size)|\bwin ?1[01]\b|\bwddm\b|\b[c-e]:\\|\w\.dll\b") is not None
