"""Finds versions and settings in nvidia-smi, collect_env, package lists, `env`, start-up logs and prose."""

import re
from collections.abc import Container, Iterable, Mapping

from stressgpu.explainer.reading.search_ignoring_denials import SearchableText
from stressgpu.log_parsers.cudnn_log import version_name
from stressgpu.model.text_facts import Versions

_MAX_LISTED = 4
_VERSION = r"(\d{1,2}\.\d{1,2}(?:\.\d{1,3})?)"
_BEFORE_VERSION = r"(?: version)?(?: is)?[ :=]{1,4}v?"  # " version: ", " is v", "=="
_CUDA_VERSION = r"(7(?=\.[05])|8(?=\.0)|9|1[0-9])\.(\d)(?!\d)"  # 12.1. 8.6 and 8.9 are compute capabilities
_CUDA_TAG = r"(9|1[0-9])(\d)\b"  # the 121 in "+cu121"
_DRIVER_VERSION = r"(\d{3}\.\d{1,3}(?:\.\d{1,3})?)"  # 550.54.15

# For each framework: its package names, and the text in a traceback or log that shows that it ran.
_FRAMEWORKS = {
    "PyTorch": (
        r"(?:py)?torch",
        r"[/\\](?:(?:py)?torch|aten|c10)[/\\]|\btorch\.|runtimeerror: cu(?:da|dnn) error|request to pytorch|"
        r"processgroupnccl|worknccl|backward\d' returned nan|cuda out of memory\. tried|"
        r"to be true, but got false|\bsdpbackend\.",
    ),
    "TransformerEngine": (r"transformer[-_ ]?engine", r"[/\\]transformer_engine[/\\]"),
    "TensorFlow": (r"tensorflow(?:[-_]gpu)?|tf", r"tensorflow[/\\.]"),
    "JAX": (r"jax(?:lib)?", r"[/\\]jax[/\\]|jaxlib\.|\bjax\.(?:errors|_src)\."),
    "CuPy": (r"cupy(?:-cuda\w{2,3})?", r"\bcupy(?:_backends)?[/\\.]"),
    "Chainer": (r"chainer", r"\bchainer[/\\.]"),
    "ONNX Runtime": (r"onnx ?runtime(?:-gpu)?", r"onnxruntime(?:error|[/\\:.])"),
    "Paddle": (r"paddle(?:paddle)?(?:-gpu)?", r"[/\\]paddle[/\\]"),
}  # fmt: skip
# Older versions of JAX print the paths of TensorFlow's source, from which they were built.
_TENSORFLOW_BESIDE_JAX = r"(?<!org_)(?<!org_tensorflow/)tensorflow[/\\.]"
# These frameworks' packages include CUDA and cuDNN, and ignore those that are installed on the system.
_FRAMEWORKS_WITH_OWN_LIBRARIES = {"PyTorch", "JAX"}
# The text between a Python expression and its printed value: ") ", " = '", or a curly quotation mark.
_THEN_VALUE = r"(?:[ :=()'\"\u2018\u201c\u201d]|->|is|out\[\d+\]){1,10}"
_THEN_QUOTED = r" [^'\u2018]{1,40} ['\u2018]"  # the same, if the lines have prefixes
# The CUDA version that the program uses, with the most reliable source first.
_CUDA_OF_PROGRAM = (
    rf"cuda used to build pytorch: {_CUDA_VERSION}",
    rf"torch\.version\.cuda(?:{_THEN_VALUE}|{_THEN_QUOTED}){_CUDA_VERSION}",
    rf"\d\+cu{_CUDA_TAG}",  # a PyTorch wheel
    rf"\d\+cuda{_CUDA_TAG}",  # a JAX wheel
    r"cuda runtime version ?: (9|1\d)0(\d)0\b",  # CuPy
    rf"py3[\d.]{{1,4}}_cuda{_CUDA_VERSION}",  # a conda build
    rf"runtime api version: {_CUDA_VERSION}",  # Paddle
    r"opened (?:dynamic|cuda) library libcu(?:dart|blas)\.so\.(9|10)\.(\d)\b",  # TensorFlow
    rf"(?:cudatoolkit|pytorch-cuda|nvidia-cuda-(?:runtime|nvrtc)(?:-cu1\d)?)[ =]{{1,3}}{_CUDA_VERSION}",
)
_CUDA_TOOLKIT = (
    rf"cuda (?:runtime|toolkit){_BEFORE_VERSION}{_CUDA_VERSION}",
    rf"cuda compilation tools, release {_CUDA_VERSION}",  # nvcc --version
    rf"installed cuda(?:{_BEFORE_VERSION}|-)?{_CUDA_VERSION}",
)
# A version that may be the program's, the toolkit's or the driver's.
_CUDA_STATED = (
    rf"cuda ?/ ?cudnn version:? (?:cuda )?{_CUDA_VERSION}",  # an issue template
    rf"(?<![+\w/-])cuda(?:{_BEFORE_VERSION}|-)?{_CUDA_VERSION}",
)
_ANY_LATER_CUDA = 99000
# For the releases of PyTorch from each version on: the oldest and newest CUDA that they were built for.
_CUDA_OF_PYTORCH = {
    (0, 0): (8000, 10020), (1, 7): (9020, 11060), (1, 13): (11060, 12060), (2, 7): (11080, 12080),
    (2, 8): (12060, 12090), (2, 9): (12060, _ANY_LATER_CUDA),
}  # fmt: skip
# cuDNN versions, with the most reliable source first.
_CUDNN_OF_PROGRAM = (
    rf"loaded runtime cudnn library: {_VERSION}",  # TensorFlow, XLA
    r"loaded (?:runtime cudnn library:|cudnn version) (\d{4,6})\b",
    rf"cudnn\.version{_THEN_VALUE}([5-8]\d{{3}}|9\d{{4}})\b",  # PyTorch
    rf"_cudnn{_VERSION}",  # a conda build
    rf"nvidia.cudnn.cu1\d[ =-]{{1,3}}{_VERSION}",  # a wheel
)
_CUDNN_OF_SYSTEM = (
    rf"libcudnn\d(?:-cuda-1\d)?(?:/\S{{1,40}})?[ =_]{_VERSION}",
    r"libcudnn\.so\.(\d\.\d{1,2}\.\d{1,2})",
)
_CUDNN_STATED = (
    rf"(?<![\w/])(?<!/ )(?<!compiled with )cudnn(?:{_BEFORE_VERSION}|-v?)?([5-9]\.\d{{1,2}}(?:\.\d{{1,3}})?)",
    rf"(?<![\w/])cudnn{_BEFORE_VERSION}([78]\d{{3}}|9\d{{4}})\b",
)
# The CUDA version that a cuDNN package was built for. The empty group stands for a missing minor version.
_WHEEL_BUILT_FOR = r"nvidia.cudnn.cu(1\d)()\b"
_SYSTEM_PACKAGE_BUILT_FOR = (
    rf"libcudnn\d\S{{0,40}}[ =_][\d.-]{{5,16}}\+cuda{_CUDA_VERSION}",
    r"libcudnn9-cuda-(1\d)()\b",
)
_DRIVER = (
    rf"driver version ?: {_DRIVER_VERSION} cuda",
    rf"kernel module(?: for \w+)? {_DRIVER_VERSION}",
    rf"driver(?:{_BEFORE_VERSION}| version : |-| version detected \| ){_DRIVER_VERSION}",
    rf"(?:kernel reported version is:|nvidia-smi) {_DRIVER_VERSION}",
)
# nvidia-smi's "CUDA Version" is the newest that the driver supports. It does not show what is installed.
_SMI_HEADER = rf"driver version ?: [\d.]{{5,12}} cuda version ?: {_CUDA_VERSION}"
_DRIVER_CUDA = (
    _SMI_HEADER,
    rf"(?:driver api version:|driver's cuda version is) {_CUDA_VERSION}",
    r"cuda driver version ?: (9|1\d)0(\d)0\b",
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
            rf"(?<![\w/.-])(?:{packages})(?:{_BEFORE_VERSION}|-)(\d{{1,2}}\.\d{{1,2}}[\w.+]{{0,30}}(?<!\.))"
        )
        if with_version or text.first(in_traceback):
            found[name] = with_version[1] if with_version else ""
    if "JAX" in found and found.get("TensorFlow") == "" and not text.first(_TENSORFLOW_BESIDE_JAX):
        del found["TensorFlow"]
    return found


def _cudnn_versions(text: SearchableText, *patterns: str) -> list[str]:
    """Returns the cuDNN versions that the patterns find, one for each minor version."""
    distinct: dict[tuple[str, ...], str] = {}
    for found in (found for pattern in patterns for found in text.all(pattern)):
        version = found[1] if "." in found[1] else version_name(int(found[1]))
        distinct.setdefault(tuple(version.split(".")[:2]), version)
    return list(distinct.values())[:_MAX_LISTED]


def _cuda_versions(text: SearchableText, patterns: Iterable[str], skipped_ends: Container[int]) -> list[int]:
    """Returns the distinct versions that the first pattern with any match finds."""
    for pattern in patterns:
        matches = (found for found in text.all(pattern) if found.end() not in skipped_ends)
        if found_versions := list(dict.fromkeys(filter(None, map(_cuda_number, matches)))):
            return found_versions[:_MAX_LISTED]
    return []


def _cuda_range(frameworks: Mapping[str, str]) -> tuple[int, int]:
    """Returns the oldest and newest CUDA that the program may use. A nightly build of PyTorch may use any."""
    if not (release := re.fullmatch(r"(\d)\.(\d+)(?:\.\d+)?", frameworks.get("PyTorch", ""))):
        return 0, _ANY_LATER_CUDA
    version = int(release[1]), int(release[2])
    return _CUDA_OF_PYTORCH[max(first for first in _CUDA_OF_PYTORCH if first <= version)]


def _cuda_and_toolkit(text: SearchableText, frameworks: Mapping[str, str]) -> tuple[list[int], int | None]:
    """Returns the CUDA versions that the program uses, and that of a toolkit which it does not use."""
    driver_ends = {found.end() for pattern in _DRIVER_CUDA for found in text.all(pattern)}
    in_use = _cuda_versions(text, _CUDA_OF_PROGRAM, ())
    program_ends = {found.end() for pattern in _CUDA_OF_PROGRAM for found in text.all(pattern)}
    toolkits = _cuda_versions(text, _CUDA_TOOLKIT, program_ends)
    if not _FRAMEWORKS_WITH_OWN_LIBRARIES & set(frameworks):
        in_use = in_use or toolkits
    if not in_use:
        stated = _cuda_versions(text, _CUDA_STATED, driver_ends)
        oldest, newest = _cuda_range(frameworks)
        in_use = [cuda for cuda in stated if cuda not in toolkits and oldest <= cuda <= newest]
    return in_use, next((cuda for cuda in toolkits if cuda not in in_use), None)


def versions(text: SearchableText) -> Versions:
    frameworks = _frameworks(text)
    drivers = next(filter(None, ([found[1] for found in text.all(pattern)] for pattern in _DRIVER)), [])
    driver, *other_drivers = list(dict.fromkeys(drivers))[:_MAX_LISTED] or [""]
    in_use, toolkit = _cuda_and_toolkit(text, frameworks)
    _, newest = _cuda_range(frameworks)
    has_own_libraries = bool(_FRAMEWORKS_WITH_OWN_LIBRARIES & set(frameworks))
    sources = (*_CUDNN_OF_PROGRAM, *(() if has_own_libraries else _CUDNN_OF_SYSTEM), *_CUDNN_STATED)
    cudnn = next(iter(_cudnn_versions(text, *sources)), None)
    others = [each for each in _cudnn_versions(text, *sources, *_CUDNN_OF_SYSTEM) if each != cudnn]
    wheels = dict.fromkeys(found[0].replace("_", "-") for found in text.all(_WHEEL_BUILT_FOR))
    built_for = text.first(*(() if has_own_libraries else _SYSTEM_PACKAGE_BUILT_FOR), _WHEEL_BUILT_FOR)
    return Versions(
        driver=driver or None,
        other_drivers=tuple(other_drivers),
        driver_cuda=max(_cuda_versions(text, _DRIVER_CUDA, ()), default=None),
        cuda=next(iter(in_use), None),
        other_cuda=tuple(in_use[1:]),
        cuda_at_most=None if in_use or newest == _ANY_LATER_CUDA else newest,
        toolkit=toolkit,
        cudnn=cudnn,
        cudnn_cuda=None if others or len(wheels) > 1 else _cuda_number(built_for),
        other_cudnn=tuple(others),
        cudnn_wheels=tuple(wheels)[:_MAX_LISTED],
        frameworks=frameworks,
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
