"""Turns an RNN call in a cuDNN log into a case."""

import re
from collections.abc import Iterator
from typing import Literal

from stressgpu.log_parsers.cudnn_log import UnreadableError
from stressgpu.model.cases import RnnCase
from stressgpu.ops.logged_call import LoggedCall, NoCaseError
from stressgpu.ops.rnn.validation import MAX_SEQUENCES

COMPUTE_CALLS = re.compile(r"cudnnRNN(?:Forward|Backward)\w*")

_CELLS: dict[str, Literal["lstm", "gru"]] = {"CUDNN_LSTM": "lstm", "CUDNN_GRU": "gru"}


def read_case(call: LoggedCall) -> RnnCase:
    """Returns the case for a call that matches `COMPUTE_CALLS`."""
    arguments = call.arguments
    x, hidden = arguments.descriptor("xDesc", "dxDesc"), arguments.integer("hiddenSize")
    if (cell := arguments.word("cellMode", "mode")) not in _CELLS:
        raise NoCaseError(f"its cell is {cell}, and only LSTM and GRU are replayed")
    if arguments.integer("projSize", "recProjSize", default=0) not in (0, hidden):
        raise NoCaseError("it has a projection")
    if arguments.word("inputMode") != "CUDNN_LINEAR_INPUT":
        raise NoCaseError("it skips the input matrix")
    if len(shape := x.sizes("dimA")) < 3:
        raise UnreadableError
    if arguments.has("seqLength"):
        # One more than the limit is enough to fail validation, and a damaged count cannot fill the memory.
        lengths, width = (arguments.integer("seqLength"),) * min(shape[0], MAX_SEQUENCES + 1), shape[1]
        call.notes.append("An older RNN call logs only its first step, so every sequence is full length.")
    else:
        logged, width = x.sizes("seqLengthArray"), shape[2]
        if len(logged) != shape[1]:
            raise UnreadableError
        lengths = tuple(sorted(filter(None, logged), reverse=True))
        if lengths != logged or x.word("layout") != "CUDNN_RNN_DATA_LAYOUT_SEQ_MAJOR_PACKED":
            call.notes.append("Padded sequences are replayed packed, longest first.")
    math_type = arguments.word("mathMode", "math_mode", default="CUDNN_DEFAULT_MATH")
    dtype = call.with_math_type(call.data_type(x), math_type)
    call.note_compute_type(dtype, arguments.descriptor("dropoutDesc", "rnnDesc").word("mathPrec", default=""))
    call.notes += _replay_differences(call)
    return RnnCase(
        dtype=dtype,
        cell=_CELLS[cell],
        input_size=width,
        hidden_size=hidden,
        lengths=lengths,
        layers=arguments.integer("numLayers"),
        bidirectional=arguments.word("bidirectional") == "CUDNN_BIDIRECTIONAL",
        dropout=arguments.real("dropout", default=0.0),
    )


def _replay_differences(call: LoggedCall) -> Iterator[str]:
    for name, replayed in (
        ("algo", "CUDNN_RNN_ALGO_STANDARD"),
        ("biasMode", "CUDNN_RNN_DOUBLE_BIAS"),
        ("clipMode", "CUDNN_RNN_CLIP_NONE"),
    ):
        if (logged := call.arguments.word(name, default=replayed)) != replayed:
            yield f"An RNN with {logged} is replayed with {replayed}."
    if "Inference" in call.function or "INFERENCE" in call.arguments.word("fwdMode", default=""):
        yield "RNN inference is replayed as a training step, forward and backward."
