"""Finds the convolution in PyTorch's repro snippet or ConvolutionParams dump. Nothing is ever executed."""

import ast
import re
import warnings
from collections import Counter
from collections.abc import Iterator
from itertools import chain, islice
from typing import NamedTuple

from msgspec.structs import asdict, replace

from stressgpu.model.cases import AnyConv, ConvBackwardData, ConvBackwardFilter, ConvForward, Engine
from stressgpu.model.dtypes import DType
from stressgpu.model.errors import UsageError
from stressgpu.model.repro import LeftOut, Target
from stressgpu.ops.conv.layout_from_strides import Layout, common_layout
from stressgpu.ops.logged_call import DATA_TYPES
from stressgpu.ops.registry import why_invalid

MAX_ERRORS = 64
_MAX_KEPT = 4_000_000
_SPAN = 12000  # in characters; more than a snippet and its dump together

_MARK = re.compile(r"ConvolutionParams|torch\.randn\(")
# Line breaks and colour codes as a notebook file or a JSON log writes them, and the `#` of a comment.
_ESCAPED = re.compile(r'\\u001b\[[\d;]*m|\\x1b\[[\d;]*m|(?:\\[rnt])+(?:",\s*")?|#|<br ?/?>|&nbsp;')
_ARGUMENTS = r"\((?:[^()]|\([^()]{0,80}\)){0,400}\)"
_SNIPPET = re.compile(
    rf"data ?= ?torch\.randn(?P<data>{_ARGUMENTS})(?P<between>.{{0,200}}?)"
    rf"net ?= ?(?:torch\.)?nn\.Conv(?P<rank>[123])d(?P<net>{_ARGUMENTS})"
)
_GAP = r".{0,120}?"  # between two lines; it allows for an unknown line prefix, such as pytest's
_DUMP = re.compile(rf"ConvolutionParams(?={_GAP}(?:memory_format|data_type) =)")
_NUMBERS = r"(-?\d{1,19}(?:, ?-?\d{1,19}){0,7})(?=\D)"  # a number at the very end may be truncated
_PARAMS = re.compile(
    rf"data_type = (CUDNN_DATA_[A-Z\d]+|\(unknown data-type \d+\)){_GAP}padding = \[{_NUMBERS}\]{_GAP}"
    rf"stride = \[{_NUMBERS}\]{_GAP}dilation = \[{_NUMBERS}\]{_GAP}groups = (-?\d{{1,19}})(?=\D)"
)
_SHAPE = rf"nbDims = (\d){_GAP}dimA = {_NUMBERS}"
_FILTER = re.compile(rf"weight: FilterDescriptor.{{0,300}}?CUDNN_TENSOR_(NCHW|NHWC){_GAP}{_SHAPE}")
_ALGORITHM = re.compile(r"(Forward|Backward data|Backward filter) algorithm: (\d{1,9})")
_STATUS = re.compile(r"CUDNN_STATUS_[A-Z]+(?:_[A-Z]+){0,6}(?![a-z])")
_DIRECTIONS: dict[str, type[AnyConv]] = {
    "Forward": ConvForward, "Backward data": ConvBackwardData, "Backward filter": ConvBackwardFilter,
}  # fmt: skip
# PyTorch prints `unsupported` for the one other type that its convolutions have.
_TORCH_TYPES: dict[str, DType] = {
    "float": "fp32", "float32": "fp32", "double": "fp64", "float64": "fp64", "half": "fp16",
    "float16": "fp16", "bfloat16": "bf16", "unsupported": "bf16",
}  # fmt: skip
_DUMP_TYPES: dict[str, DType] = {**DATA_TYPES, "(unknown data-type 9)": "bf16"}
_CONV_PARAMETERS = ("in_channels", "out_channels", "kernel_size", "stride", "padding", "dilation", "groups")


class _NoCaseError(Exception):
    """The error text cannot be turned into a case. The message gives the reason."""


class _Error(NamedTuple):
    before: str
    snippet: re.Match[str] | None
    dump: str | None


def _call(arguments: str) -> ast.Call:
    try:
        with warnings.catch_warnings(action="ignore"):
            call = ast.parse(f"f{arguments}", mode="eval").body
    except (SyntaxError, ValueError, MemoryError, RecursionError):
        raise _NoCaseError("it is not valid Python") from None
    assert isinstance(call, ast.Call)
    return call


def _integers(name: str, node: ast.expr) -> tuple[int, ...]:
    items = node.elts if isinstance(node, ast.List | ast.Tuple) else [node]
    try:
        values = tuple(map(ast.literal_eval, items))
    except (ValueError, TypeError, RecursionError):
        values = ()
    if not values or any(type(value) is not int for value in values):
        raise _NoCaseError(f"`{name}` is not written as integers")
    return values


def _from_snippet(snippet: re.Match[str], notes: list[str]) -> ConvForward:
    data, net, rank = _call(snippet["data"]), _call(snippet["net"]), int(snippet["rank"])
    shape = tuple(size for node in data.args for size in _integers("randn", node))
    nodes = dict(zip(_CONV_PARAMETERS, net.args, strict=False)) | {str(k.arg): k.value for k in net.keywords}
    if unknown := nodes.keys() - {*_CONV_PARAMETERS, "bias", "device", "dtype"}:
        raise _NoCaseError(f"`{min(unknown)}` cannot be replayed")
    given = {"stride": (1,), "padding": (0,), "dilation": (1,), "groups": (1,)} | {
        name: _integers(name, nodes[name]) for name in _CONV_PARAMETERS if name in nodes
    }
    if missing := [name for name in _CONV_PARAMETERS if name not in given]:
        raise _NoCaseError(f"`{missing[0]}` is missing")
    inputs, outputs, groups = given["in_channels"][0], given["out_channels"][0], given["groups"][0]
    if groups > 0 and inputs % groups:
        raise _NoCaseError(f"it is invalid: {inputs} input channels cannot be divided into {groups} groups")

    def per_axis(name: str, flat: int) -> tuple[int, ...]:
        """Returns a parameter for each axis. PyTorch runs a 1-D convolution as a 2-D one of height 1."""
        return (flat,) * (rank == 1) + given[name] * (rank if len(given[name]) == 1 else 1)

    named = next((ast.unparse(k.value) for k in data.keywords if k.arg == "dtype"), "torch.float")
    if (dtype := _TORCH_TYPES.get(named.removeprefix("torch."))) is None:
        raise _NoCaseError(f"its type is {named[:40]!a}")
    if named == "torch.unsupported":
        notes.append("The snippet's `torch.unsupported` is assumed to be bf16.")
    return ConvForward(
        dtype=dtype,
        input=(*shape[:2], 1, *shape[2:]) if rank == 1 else shape,
        filter=(outputs, inputs // max(groups, 1), *per_axis("kernel_size", 1)),
        padding=per_axis("padding", 0),
        stride=per_axis("stride", 1),
        dilation=per_axis("dilation", 1),
        groups=groups,
        layout="nhwc" if "channels_last" in snippet["between"] else "nchw",
    )


def _sizes(text: str) -> tuple[int, ...]:
    return tuple(map(int, text.split(",")))


def _tensor(role: str, dump: str) -> tuple[tuple[int, ...], tuple[int, ...]] | None:
    found = re.search(rf"{role}: TensorDescriptor.{{0,300}}?{_SHAPE}{_GAP}strideA = {_NUMBERS}", dump)
    return (_sizes(found[2])[: int(found[1])], _sizes(found[3])[: int(found[1])]) if found else None


def _from_dump(dump: str, notes: list[str]) -> ConvForward | None:
    """Returns the convolution in a ConvolutionParams dump, or None if the dump is incomplete."""
    params, weight = _PARAMS.search(dump), _FILTER.search(dump)
    x, y = _tensor("input", dump), _tensor("output", dump)
    if not (params and weight and x and y) or len(weights := _sizes(weight[3])[: len(x[0])]) != int(
        weight[2]
    ):
        return None
    if (dtype := _DUMP_TYPES.get(params[1])) is None:
        raise _NoCaseError(f"its type is {params[1][:40]}")
    named: Layout = "nhwc" if weight[1] == "NHWC" else "nchw"
    if (layout := common_layout([x, y, (weights, named)])) is None:
        notes.append(f"PyTorch's tensors had different layouts. The replay uses {named.upper()} for all.")
    # PyTorch always prints three values of each, even for a 2-D convolution.
    padding, stride, dilation = (_sizes(params[group])[: len(x[0]) - 2] for group in (2, 3, 4))
    case = ConvForward(
        dtype=dtype,
        input=x[0],
        filter=weights,
        padding=padding,
        stride=stride,
        dilation=dilation,
        groups=int(params[5]),
        layout=layout or named,
    )
    if not why_invalid(case) and case.output != y[0]:
        raise _NoCaseError(f"it is invalid: the output is {y[0]}, but the other sizes give {case.output}")
    return case


def _cases(error: _Error, notes: list[str]) -> list[AnyConv]:
    dumped = _from_dump(error.dump, notes) if error.dump else None
    if dumped is None and error.snippet is None:
        raise _NoCaseError("its ConvolutionParams lack the input, output or weight descriptor after them")
    forward = dumped or (error.snippet and _from_snippet(error.snippet, notes))
    assert forward
    switches = re.findall(
        r"(?<!matmul\.)allow_tf32 ?= ?([Tt]rue|[Ff]alse)", error.before + (error.dump or "")
    )
    if forward.dtype == "fp32" and switches and switches[-1].lower() == "true":
        forward = replace(forward, dtype="tf32")
        notes.append("PyTorch allowed TF32, so float is replayed as tf32.")
    every = {name: kind(**asdict(forward)) for name, kind in _DIRECTIONS.items()}
    status = "".join(f" with {status}" for status in _STATUS.findall(error.before)[-1:])
    if named := _ALGORITHM.search(error.dump or ""):
        failed = replace(every.pop(named[1]), engine=Engine(int(named[2])))
        cases = [failed, *(every.values() if error.snippet else ())]
        notes.append(f"In PyTorch, {failed.op} failed{status}, with algorithm {named[2]}.")
    else:
        cases = list(every.values())
        if "run_backward" in error.before:
            cases.append(cases.pop(0))
        notes.append(
            f"PyTorch's convolution failed{status}. The text names no direction or algorithm, "
            "so all three directions run, with the algorithms that cuDNN chooses."
        )
    if reason := why_invalid(cases[0]):
        raise _NoCaseError(f"it is invalid: {reason}")
    return cases


def _errors(text: str) -> Iterator[_Error]:
    """Yields each snippet or dump in the text. A dump belongs to the snippet just before it."""
    text = " ".join(_ESCAPED.sub(" ", text).split())
    parts = sorted([*_SNIPPET.finditer(text), *_DUMP.finditer(text)], key=lambda part: part.start())
    ends = [part.start() for part in parts[1:]] + [len(text)]
    index = previous = 0
    while index < len(parts):
        first, dump = parts[index], None
        snippet = first if first.re is _SNIPPET else None
        following = parts[index + 1] if snippet and index + 1 < len(parts) else None
        if following and following.re is _DUMP and following.start() - first.end() < 1000:
            index += 1
        if (last := parts[index]).re is _DUMP:
            dump = text[last.start() : min(ends[index], last.start() + _SPAN // 2)]
        yield _Error(text[max(previous, first.start() - _SPAN // 2) : first.start()], snippet, dump)
        index, previous = index + 1, last.end()


class PytorchText:
    """Keeps only the text around each snippet and dump, so that a training log can be of any size."""

    def __init__(self) -> None:
        self._kept: dict[str, str] = {}
        self._recent: dict[str, str] = {}  # for each writer, the latest text that has not been kept
        self._still_to_keep: dict[str, int] = {}  # for each writer, how many more characters to keep
        self._space_left = _MAX_KEPT

    def add(self, writer: str, text: str) -> None:
        recent, end = self._recent.get(writer, ""), self._still_to_keep.get(writer, 0)
        text, spans = recent + text, [[0, end]]
        if self._space_left > 0 and ("ConvolutionParams" in text or "torch.randn(" in text):
            for mark in _MARK.finditer(text):
                if mark.start() - _SPAN > spans[-1][1]:
                    spans.append([mark.start() - _SPAN, 0])
                spans[-1][1] = end = mark.end() + _SPAN
        if self._space_left > 0 and (kept := "".join(text[start:stop] for start, stop in spans)):
            self._kept[writer] = self._kept.get(writer, "") + kept
            self._space_left -= len(kept)
        self._recent[writer], self._still_to_keep[writer] = text[end:][-_SPAN:], max(0, end - len(text))

    def target(self, name: str) -> Target | None:
        """Returns the cases to replay, or None if the text has neither a snippet nor a dump."""
        errors = list(islice(chain.from_iterable(map(_errors, self._kept.values())), MAX_ERRORS + 1))
        cases: list[AnyConv] = []
        notes: list[str] = []
        refused: Counter[str] = Counter()
        for error in errors[:MAX_ERRORS]:
            own: list[str] = []
            try:
                cases += _cases(error, own)
                notes += own
            except _NoCaseError as reason:
                refused[str(reason)] += 1
        if refused and not cases:
            raise UsageError(f"PyTorch's convolution in {name} cannot be replayed: {next(iter(refused))}.")
        if not cases:
            return None
        if errors[MAX_ERRORS:] or self._space_left <= 0:
            notes.append(f"Only the first errors are read, at most {MAX_ERRORS}.")
        return Target(
            kind="pytorch",
            name=name,
            cases=tuple(dict.fromkeys(cases)),
            left_out=tuple(LeftOut("PyTorch's convolution", *each) for each in refused.items()),
            notes=tuple(dict.fromkeys(notes)),
        )
