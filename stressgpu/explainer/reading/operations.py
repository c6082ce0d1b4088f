"""Finds which operation a cuDNN function or a text refers to."""

import re
from typing import Literal

from stressgpu.explainer.reading.text_search import SearchableText

# For each operation, the cuDNN functions from which `repro` can make a case.
_FUNCTIONS = {
    "handle": r"cudnnCreate$",
    # Of the graph API's operations, `repro` replays only convolutions.
    "conv": r"cudnn((Get|Find)?Convolution(Forward|Backward(Data|Filter))|Backend(Execute|Finalize))",
    "rnn": r"cudnnRNN(Forward|Backward)",
    "dropout": r"cudnn(Dropout(For|Back)ward|SetDropoutDescriptor)",
}

OperationDescription = Literal["RNN", "3-D convolution", "convolution"]
# The words by which people and tracebacks refer to an operation. The first pattern that matches is used.
_WORDS: dict[OperationDescription, str] = {
    # Frameworks create a dropout descriptor only for an RNN.
    "RNN": r"(?<![a-z])(?:lstm|gru|rnn)s?(?![a-z])|cudnn(?:rnn|lstm|gru)|dropoutdescriptor",
    "3-D convolution": r"conv(?:olution|_?transpose)?_?3d|3-?d conv",
    "convolution": r"conv(?:_?transpose)?[12]d|convolution",
}


def operation_of_call(function: str) -> str | None:
    """Returns the operation that `repro` would replay for this cuDNN function, or None if it cannot."""
    return next((name for name, pattern in _FUNCTIONS.items() if re.match(pattern, function)), None)


def operation_named_in(text: SearchableText) -> OperationDescription | None:
    """Returns the kind of layer that the text mentions."""
    return next((name for name, pattern in _WORDS.items() if text.first(pattern)), None)
