"""From the arguments of one logged call to the case that replays it."""

import math
import re
from collections.abc import Iterator
from typing import Literal, NamedTuple

from stressgpu.log_parsers.cudnn_log import Arguments, Fields, UnreadableError
from stressgpu.model.cases import (
    AnyConv,
    ConvBackwardData,
    ConvBackwardFilter,
    ConvForward,
    DropoutCase,
    Engine,
    HandleCase,
    ListedCase,
    RnnCase,
)
from stressgpu.model.dtypes import DType
from stressgpu.readers.case_validation import MOST_SEQUENCES, why_invalid
from stressgpu.readers.layouts import Layout, common_layout

DATA_TYPES: dict[str, DType] = {
    "CUDNN_DATA_DOUBLE": "fp64", "CUDNN_DATA_FLOAT": "fp32", "CUDNN_DATA_HALF": "fp16",
    "CUDNN_DATA_BFLOAT16": "bf16", "CUDNN_DATA_INT8": "int8",
}  # fmt: skip
# In the order of cudnnBackendKnobType_t: a log names a knob, and a case numbers it.
_KNOB_NAMES = """
SPLIT_K SWIZZLE TILE_SIZE USE_TEX EDGE KBLOCK LDGA LDGB CHUNK_K SPLIT_H WINO_TILE MULTIPLY SPLIT_K_BUF TILEK
STAGES REDUCTION_MODE CTA_SPLIT_K_MODE SPLIT_K_SLC IDX_MODE SLICED SPLIT_RS SINGLEBUFFER LDGC SPECFILT
KERNEL_CFG WORKSPACE TILE_CGA TILE_CGA_M TILE_CGA_N BLOCK_SIZE OCCUPANCY ARRAY_SIZE_PER_THREAD
NUM_C_PER_BLOCK SPLIT_COLS TILE_ROWS TILE_COLS LOAD_SIZE CTA_COUNT STREAM_K SPLIT_P_SLC TILE_M TILE_N
WARP_SPEC_CFG SWAP_AB INPUT_TMA_ENABLE OUTPUT_TMA_ENABLE FULL_PRECISION_MATH
"""
KNOBS = {f"CUDNN_KNOB_TYPE_{name}": number for number, name in enumerate(_KNOB_NAMES.split())}

LEGACY_CONVOLUTION = re.compile(
    r"cudnn(Get|Find)?Convolution(Forward|BackwardData|BackwardFilter)(?(1)(?:WorkspaceSize|Algorithm\w*))"
)
_RNN = re.compile(r"cudnnRNN(?:Forward|Backward)\w*")
_OPERATION = re.compile(r"type=CUDNN_BACKEND_OPERATION_(\w{1,60})_DESCRIPTOR:")
_DIRECTIONS: dict[str, type[AnyConv]] = {
    "Forward": ConvForward, "CONVOLUTION_FORWARD": ConvForward, "CONV_FORWARD": ConvForward,
    "BackwardData": ConvBackwardData, "CONVOLUTION_BACKWARD_DATA": ConvBackwardData,
    "CONV_BWD_DATA": ConvBackwardData, "BackwardFilter": ConvBackwardFilter,
    "CONVOLUTION_BACKWARD_FILTER": ConvBackwardFilter, "CONV_BWD_FILTER": ConvBackwardFilter,
}  # fmt: skip
_CELLS: dict[str, Literal["lstm", "gru"]] = {"CUDNN_LSTM": "lstm", "CUDNN_GRU": "gru"}
_FMA, _TENSOR_OP = "CUDNN_FMA_MATH", "CUDNN_TENSOR_OP_MATH"


class Work(NamedTuple):
    """What a call did: a case and how its replay differs, or else the reason that there is no case."""

    name: str
    case: ListedCase | None = None
    notes: tuple[str, ...] = ()
    reason: str = ""


class _NoCaseError(Exception):
    pass


def version_name(version: int) -> str:
    major, rest = divmod(version, 10000 if version >= 10000 else 1000)
    return f"{major}.{rest // 100}.{rest % 100}"


class _Call:
    def __init__(self, function: str, body: str, version: int, capability: int | None) -> None:
        self.name, self._body, self._version, self._capability = function, body, version, capability
        self._given = Arguments(body)
        self.notes: list[str] = []

    def case(self) -> ListedCase:
        function, given = self.name, self._given
        if function == "cudnnCreate":
            return HandleCase()
        if legacy := LEGACY_CONVOLUTION.fullmatch(function):
            chosen = not legacy[1] or function.endswith("WorkspaceSize")
            return self._convolution(legacy[2], "legacy", Engine(given.integer("algo")) if chosen else None)
        if function in ("cudnnBackendExecute", "cudnnBackendFinalize"):
            return self._convolution(self._only_operation(), "graph", self._engine())
        if function == "cudnnBackendExecuteInternal":
            self.notes.append("The log lacks the call that ran this engine, so the graph API replays it.")
            return self._convolution(given.word("operation"), "graph", self._engine())
        if _RNN.fullmatch(function):
            return self._rnn()
        if function in ("cudnnDropoutForward", "cudnnDropoutBackward"):
            return self._dropout()
        if function == "cudnnSetDropoutDescriptor":
            self.notes.append(f"{function} names no tensor, so its replay goes on to a small one in fp32.")
            return DropoutCase(dtype="fp32", elements=2**16, rate=given.real("dropout"))
        raise _NoCaseError("stressgpu has no such operation")

    def _only_operation(self) -> str:
        operations: list[str] = _OPERATION.findall(self._body)
        if not operations:
            raise _NoCaseError("the log does not describe its graph")
        if len(operations) == 1 and operations[0] in _DIRECTIONS:
            return operations[0]
        names = [operation.lower().replace("_", " ") for operation in dict.fromkeys(operations)]
        self.name += f" ({' + '.join(names[:8])})"
        if any(operation.startswith("SDPA") for operation in operations):
            raise _NoCaseError("it is attention")
        raise _NoCaseError("it is a fused graph" if operations[1:] else "stressgpu has no such operation")

    def _engine(self) -> Engine | None:
        given = self._given
        if self.name == "cudnnBackendFinalize" and given.integer("engine_id", default=-1) < 0:
            return None
        # The knobs and notes are optional, so only what follows them shows that none is missing.
        if not re.search("behaviorNotes|variantPack", self._body):
            raise UnreadableError
        if given.has("CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS"):
            self.notes.append("An engine that narrows its inputs cannot be checked, so cuDNN picks another.")
            return None
        knobs = [name.upper() for name in given.values if name.startswith("cudnn_knob_type_")]
        if not KNOBS.keys() >= set(knobs):
            self.notes.append("A knob in the log is unknown to stressgpu, and is left at its default.")
        self.notes.append(
            f"Engine numbers are those of cuDNN {version_name(self._version)}, and may differ in another."
        )
        choices = tuple((KNOBS[name], given.integer(name)) for name in knobs if name in KNOBS)
        return Engine(given.integer("engine_id"), choices)

    def _stored_type(self, *tensors: Fields) -> DType:
        names = list(dict.fromkeys(tensor.word("dataType", "type") for tensor in tensors))
        if len(names) > 1:
            raise _NoCaseError(f"it mixes {' and '.join(names)}")
        if names[0] not in DATA_TYPES:
            raise _NoCaseError(f"its type is {names[0]}")
        return DATA_TYPES[names[0]]

    def _with_math(self, dtype: DType, math_type: str) -> DType:
        """Every math type but FMA lets cuDNN 8 and later use TF32, on a GPU that has it."""
        capability = self._given.integer("deviceVer", default=0) // 10 or self._capability or 80
        if dtype == "fp32" and math_type != _FMA and self._version >= 8000 and capability >= 80:
            dtype = "tf32"
        replayed = {"fp64": math_type, "fp32": _FMA}.get(dtype, _TENSOR_OP)
        if math_type != replayed:
            self.notes.append(f"A call with {math_type} is replayed as {dtype}, with {replayed}.")
        return dtype

    def _note_sums(self, dtype: DType, logged: str) -> None:
        replayed = "CUDNN_DATA_" + {"fp64": "DOUBLE", "int8": "INT32"}.get(dtype, "FLOAT")
        if logged not in (replayed, ""):
            self.notes.append(f"Sums that the log has in {logged} are replayed in {replayed}.")

    def _convolution(self, operation: str, api: Literal["legacy", "graph"], engine: Engine | None) -> AnyConv:
        if operation not in _DIRECTIONS:
            self.name += f" ({operation})"
            raise _NoCaseError("stressgpu has no such operation")
        given = self._given
        x = given.descriptor("xDesc", "dxDesc", "srcDesc", "gradDesc")
        w = given.descriptor("wDesc", "dwDesc", "filterDesc", *(["gradDesc"] * given.describes("srcDesc")))
        y = given.descriptor("yDesc", "dyDesc", "destDesc", "diffDesc")
        conv = given.descriptor("convDesc")
        padding = conv.sizes("padA", "lowerPadA")
        if padding != conv.sizes("padA", "upperPadA"):
            raise _NoCaseError("its padding is asymmetric")
        if any(each.word("isVirtual", default="") == "true" for each in (x, w, y)):
            raise _NoCaseError("it is a fused graph")
        layout, dtype = _layout(x, w, y), self._stored_type(x, w, y)
        if api == "legacy":
            dtype = self._with_math(dtype, conv.word("mathType"))
        elif dtype == "fp32" and given.has("CUDNN_NUMERICAL_NOTE_TENSOR_CORE"):
            dtype = "tf32"
        shape, taps = x.sizes("dimA"), w.sizes("dimA")
        implied = shape[1] // max(taps[1], 1) if shape[1:] and taps[1:] else 1
        case = _DIRECTIONS[operation](
            dtype=dtype,
            input=shape,
            filter=taps,
            padding=padding,
            stride=conv.sizes("strideA"),
            dilation=conv.sizes("dilationA"),
            groups=conv.integer("groupCount", default=None if api == "legacy" else max(implied, 1)),
            layout=layout,
            api=api,
            engine=engine,
        )
        if not why_invalid(case) and case.output != y.sizes("dimA"):
            raise _NoCaseError("its output's shape does not follow from its input's and its filter's")
        self._note_sums(dtype, conv.word("dataType", "computeType"))
        self.notes += _convolution_differences(given, conv, (x, w, y))
        return case

    def _rnn(self) -> RnnCase:
        given = self._given
        x, hidden = given.descriptor("xDesc", "dxDesc"), given.integer("hiddenSize")
        if (cell := given.word("cellMode", "mode")) not in _CELLS:
            raise _NoCaseError(f"its cell is {cell}, and only LSTM and GRU are replayed")
        if given.integer("projSize", "recProjSize", default=0) not in (0, hidden):
            raise _NoCaseError("it has a projection")
        if given.word("inputMode") != "CUDNN_LINEAR_INPUT":
            raise _NoCaseError("it skips the input matrix")
        if len(shape := x.sizes("dimA")) < 3:
            raise UnreadableError
        if given.has("seqLength"):
            # No more than it takes to be refused for having too many.
            lengths, width = (given.integer("seqLength"),) * min(shape[0], MOST_SEQUENCES + 1), shape[1]
            self.notes.append("An older RNN call logs only its first step, so every sequence is full length.")
        else:
            logged, width = x.sizes("seqLengthArray"), shape[2]
            if len(logged) != shape[1]:
                raise UnreadableError
            lengths = tuple(sorted(filter(None, logged), reverse=True))
            if lengths != logged or x.word("layout") != "CUDNN_RNN_DATA_LAYOUT_SEQ_MAJOR_PACKED":
                self.notes.append("Padded sequences are replayed packed, longest first.")
        math_type = given.word("mathMode", "math_mode", default="CUDNN_DEFAULT_MATH")
        dtype = self._with_math(self._stored_type(x), math_type)
        self._note_sums(dtype, given.descriptor("dropoutDesc", "rnnDesc").word("mathPrec", default=""))
        self.notes += _rnn_differences(self.name, given)
        return RnnCase(
            dtype=dtype,
            cell=_CELLS[cell],
            input_size=width,
            hidden_size=hidden,
            lengths=lengths,
            layers=given.integer("numLayers"),
            bidirectional=given.word("bidirectional") == "CUDNN_BIDIRECTIONAL",
            dropout=given.real("dropout", default=0.0),
        )

    def _dropout(self) -> DropoutCase:
        given = self._given
        x, y = given.descriptor("xdesc", "dxdesc"), given.descriptor("ydesc", "dydesc")
        self.notes.append("Dropout is replayed forward and backward, on a flat tensor of as many elements.")
        elements = math.prod(x.sizes("dimA")[:8])
        return DropoutCase(dtype=self._stored_type(x, y), elements=elements, rate=given.real("dropout"))


def _layout(*tensors: Fields) -> Layout:
    forms: list[tuple[tuple[int, ...], tuple[int, ...] | Layout]] = []
    for tensor in tensors:
        named = "" if tensor.has("strideA") else tensor.word("format")
        if tensor.integer("vect", "vectCount", default=0) > 1 or "VECT" in named:
            raise _NoCaseError("its layout is vectorised")
        order: Layout = "nhwc" if named == "CUDNN_TENSOR_NHWC" else "nchw"
        forms.append((tensor.sizes("dimA"), order if named else tensor.sizes("strideA")))
    if (layout := common_layout(forms)) is None:
        raise _NoCaseError("its tensors are not all packed as NCHW, nor all as NHWC")
    return layout


def _convolution_differences(given: Arguments, conv: Fields, tensors: tuple[Fields, ...]) -> Iterator[str]:
    if conv.word("mode") != "CUDNN_CROSS_CORRELATION":
        yield "A convolution that flips its filter is replayed as a cross-correlation."
    if (given.real("alpha", default=1), given.real("beta", default=0)) != (1, 0):
        yield "A convolution that scales or adds to its output is replayed with alpha 1 and beta 0."
    if any(tensor.integer("alignmentInBytes", default=16) < 16 for tensor in tensors):
        yield "Tensors aligned to less than 16 bytes are replayed fully aligned."


def _rnn_differences(function: str, given: Arguments) -> Iterator[str]:
    for name, replayed in (
        ("algo", "CUDNN_RNN_ALGO_STANDARD"),
        ("biasMode", "CUDNN_RNN_DOUBLE_BIAS"),
        ("clipMode", "CUDNN_RNN_CLIP_NONE"),
    ):
        if (logged := given.word(name, default=replayed)) != replayed:
            yield f"An RNN with {logged} is replayed with {replayed}."
    if "Inference" in function or "INFERENCE" in given.word("fwdMode", default=""):
        yield "RNN inference is replayed as a training step, forward and backward."


def work_of(function: str, body: str, version: int, capability: int | None) -> Work:
    """`capability` is the GPU's, as 90 for 9.0, where the log has given it."""
    call = _Call(function, body, version, capability)
    try:
        case = call.case()
    except (_NoCaseError, UnreadableError) as error:
        return Work(call.name, reason=str(error))
    if reason := why_invalid(case):
        return Work(call.name, reason=f"it is impossible: {reason}")
    return Work(call.name, case, tuple(call.notes))
