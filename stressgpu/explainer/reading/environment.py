"""Finds versions and settings in nvidia-smi, collect_env, package lists, `env`, start-up logs and prose."""

import re

from stressgpu.explainer.reading.search_ignoring_denials import SearchableText
from stressgpu.log_parsers.cudnn_log import version_name
from stressgpu.model.text_facts import Versions

_MAX_LISTED = 4
_VERSION = r"(\d{1,2}\.\d{1,2}(?:\.\d{1,3})?)"
_BEFORE_VERSION = r"(?: version)?(?: is)?[ :=]{1,4}v?"  # " version: ", " is v", "=="
_CUDA_VERSION = r"([89]|1[0-9])\.(\d)(?!\d)"  # 12.1
_CUDA_TAG = r"(9|1[0-9])(\d)\b"  # the 121 in "+cu121"
_DRIVER_VERSION = r"(\d{3}\.\d{1,3}(?:\.\d{1,3})?)"  # 550.54.15

# For each framework: its package names, and the text in a traceback or log that shows that it ran.
_FRAMEWORKS = {
    "PyTorch": (r"(?:py)?torch", r"[/\\](?:torch|aten|c10)[/\\]|\btorch\.|runtimeerror: cu(?:da|dnn) error"),
    "TensorFlow": (r"tensorflow(?:[-_]gpu)?|tf", r"tensorflow[/\\.]"),
    "JAX": (r"jax(?:lib)?", r"[/\\]jax[/\\]|jaxlib\."),
    "CuPy": (r"cupy(?:-cuda\w{2,3})?", r"\bcupy(?:_backends)?[/\\.]"),
    "Chainer": (r"chainer", r"\bchainer[/\\.]"),
    "ONNX Runtime": (r"onnx ?runtime(?:-gpu)?", r"onnxruntime(?:error|[/\\:.])"),
    "Paddle": (r"paddle(?:paddle)?(?:-gpu)?", r"[/\\]paddle[/\\]"),
}  # fmt: skip
# The CUDA version that the program uses, with the most reliable source first. A framework's wheel includes
# its own CUDA, so the installed toolkit comes late.
_CUDA_IN_USE = (
    rf"cuda used to build pytorch: {_CUDA_VERSION}",
    rf"\d\+cu{_CUDA_TAG}",  # a PyTorch wheel
    rf"\d\+cuda{_CUDA_TAG}",  # a JAX wheel
    r"cuda runtime version ?: (9|1\d)0(\d)0\b",  # CuPy
    rf"py3[\d.]{{1,4}}_cuda{_CUDA_VERSION}",  # a conda build
    rf"runtime api version: {_CUDA_VERSION}",  # Paddle
    r"opened (?:dynamic|cuda) library libcu(?:dart|blas)\.so\.(9|10)\.(\d)\b",  # TensorFlow
    rf"(?:cudatoolkit|pytorch-cuda|nvidia-cuda-runtime(?:-cu1\d)?)[ =]{{1,3}}{_CUDA_VERSION}",
    rf"cuda (?:runtime|toolkit){_BEFORE_VERSION}{_CUDA_VERSION}",
    rf"cuda compilation tools, release {_CUDA_VERSION}",  # nvcc --version
    rf"cuda ?/ ?cudnn version:? (?:cuda )?{_CUDA_VERSION}",  # an issue template
    rf"(?<![+\w/-])cuda(?:{_BEFORE_VERSION}|-)?{_CUDA_VERSION}",  # prose
)
# cuDNN versions, with the most reliable source first.
_CUDNN_VERSIONS = (
    rf"loaded runtime cudnn library: {_VERSION}",  # TensorFlow, XLA
    r"loaded (?:runtime cudnn library:|cudnn version) (\d{4,6})\b",
    rf"_cudnn{_VERSION}",  # a conda build
    rf"nvidia.cudnn.cu1\d[ =-]{{1,3}}{_VERSION}",  # a wheel
    rf"libcudnn\d(?:-cuda-1\d)?(?:/\S{{1,40}})?[ =_]{_VERSION}",  # a system package
    r"libcudnn\.so\.(\d\.\d{1,2}\.\d{1,2})",
    rf"(?<![\w/])(?<!/ )(?<!compiled with )cudnn(?:{_BEFORE_VERSION}|-)?([5-9]\.\d{{1,2}}(?:\.\d{{1,3}})?)",
    rf"(?<![\w/])cudnn(?:\.version\(\))?{_BEFORE_VERSION}([78]\d{{3}}|9\d{{4}})\b",
)
# The CUDA version that a cuDNN package was built for. The empty group stands for a missing minor version.
_CUDNN_BUILT_FOR = (
    rf"libcudnn\d\S{{0,40}}[ =_][\d.-]{{5,16}}\+cuda{_CUDA_VERSION}",
    r"(?:nvidia.cudnn.cu|libcudnn9-cuda-)(1\d)()\b",
)
# NAME=VALUE, for the environment variables that can cause a failure.
_VARIABLE = (
    r"(?<!\w)(cuda_(?:visible_devices|force_ptx_jit|force_jit|cache_path|cache_disable|device_waits_on_exception)"
    r"|ld_library_path|ld_preload)=(\"\"|''|[^\s\"']{1,200}|\"[^\s\"]{1,200}\")"
)
# Intel Core and AMD model numbers.
_CPU_MODEL = (
    r"\bi[3579][ -]\d{4,5}[a-z]{0,2}\b|\b1[34][679]00k[fs]?\b"
    r"|\b(?:ryzen(?: threadripper)?|threadripper|epyc)(?: [3579]| pro)? \d{4}\w{0,3}"
)


def _cuda_number(found: re.Match[str] | None) -> int | None:
    """Converts a match of a major and a minor version to CUDA's number: 12.9 is 12090."""
    return found and int(found[1]) * 1000 + int(found[2] or 0) * 10


def _frameworks(text: SearchableText) -> dict[str, str]:
    """Returns the version of each framework in the text, or "" if the version is not given."""
    found = {}
    for name, (packages, in_traceback) in _FRAMEWORKS.items():
        with_version = text.first(
            rf"(?<![\w/.-])(?:{packages})(?:{_BEFORE_VERSION}|-)(\d\.\d{{1,2}}[\w.+]{{0,30}}(?<!\.))"
        )
        if with_version or text.first(in_traceback):
            found[name] = with_version[1] if with_version else ""
    return found


def _cudnn_versions(text: SearchableText) -> list[str]:
    """Returns the cuDNN versions in the text, one for each minor version."""
    distinct: dict[tuple[str, ...], str] = {}
    for found in (found for pattern in _CUDNN_VERSIONS for found in text.all(pattern)):
        version = found[1] if "." in found[1] else version_name(int(found[1]))
        distinct.setdefault(tuple(version.split(".")[:2]), version)
    return list(distinct.values())[:_MAX_LISTED]


def versions(text: SearchableText) -> Versions:
    driver = text.first(
        rf"driver version ?: {_DRIVER_VERSION} cuda",
        rf"kernel module(?: for \w+)? {_DRIVER_VERSION}",
        rf"driver(?:{_BEFORE_VERSION}| version : |-){_DRIVER_VERSION}",
        rf"kernel reported version is: {_DRIVER_VERSION}|nvidia-smi {_DRIVER_VERSION}",
    )
    # nvidia-smi's "CUDA Version" is the newest that the driver supports. It does not show what is installed.
    smi_header = rf"driver version ?: [\d.]{{5,12}} cuda version ?: {_CUDA_VERSION}"
    driver_cuda = text.first(
        smi_header, rf"driver api version: {_CUDA_VERSION}", r"cuda driver version ?: (9|1\d)0(\d)0\b"
    )
    smi_header_ends = {found.end() for found in text.all(smi_header)}
    in_use = (
        found for pattern in _CUDA_IN_USE for found in text.all(pattern) if found.end() not in smi_header_ends
    )
    cudnn, *others = _cudnn_versions(text) or [""]
    wheels = dict.fromkeys(found[0].replace("_", "-") for found in text.all(r"nvidia.cudnn.cu1\d\b"))
    return Versions(
        driver=driver and driver[driver.lastindex or 1],
        driver_cuda=_cuda_number(driver_cuda),
        cuda=_cuda_number(next(in_use, None)),
        cudnn=cudnn or None,
        cudnn_cuda=None if others or len(wheels) > 1 else _cuda_number(text.first(*_CUDNN_BUILT_FOR)),
        other_cudnn=tuple(others),
        cudnn_wheels=tuple(wheels)[:_MAX_LISTED],
        frameworks=_frameworks(text),
    )


def variables(text: SearchableText) -> dict[str, str]:
    """Returns the variables that can cause a failure. Others are ignored, because they may hold secrets."""
    return {
        found[1].upper(): text.quote(found, 2).strip("\"'").rstrip(".,;") for found in text.all(_VARIABLE)
    }


def cpu(text: SearchableText) -> str | None:
    return (found := text.first(_CPU_MODEL)) and text.quote(found)


def is_windows(text: SearchableText) -> bool:
    return text.first(r"\bwindows\b(?! size)|\bwin ?1[01]\b|\bwddm\b|\b[c-e]:\\|\w\.dll\b") is not None
