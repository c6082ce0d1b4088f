"""What a pasted text says. None, or nothing, means that it does not say."""

from typing import Literal

from msgspec import Struct

from stressgpu.model.installation import KernelMessage


class _Facts(Struct, frozen=True, kw_only=True, omit_defaults=True):
    pass


class Failure(_Facts, frozen=True, kw_only=True):
    """A failing status of cuDNN or cuBLAS, a CUDA error under its runtime name, or one above the other."""

    status: str | None = None
    cuda_error: str | None = None
    call: str | None = None
    reason: str | None = None  # from a cuDNN log


class NamedGpu(_Facts, frozen=True, kw_only=True):
    name: str
    capability: int | None = None  # 90 for 9.0


class MemoryReading(_Facts, frozen=True, kw_only=True):
    free_bytes: int
    total_bytes: int


class Versions(_Facts, frozen=True, kw_only=True):
    """CUDA's are numbers, as 12090 for 12.9."""

    driver: str | None = None
    driver_cuda: int | None = None  # the newest that the driver runs
    cuda: int | None = None  # what the program was built with, or else the one that is installed
    cudnn: str | None = None
    cudnn_cuda: int | None = None  # what that cuDNN was built for
    other_cudnn: tuple[str, ...] = ()
    cudnn_wheels: tuple[str, ...] = ()
    frameworks: dict[str, str] = {}  # by name. Empty where the version is not given


class TextFacts(_Facts, frozen=True, kw_only=True):
    source: str = "-"  # as it is typed at a shell, quotes and all
    failures: tuple[Failure, ...] = ()  # in order of first appearance
    messages: dict[str, str] = {}  # each kind of thing that a program printed, with its words
    remarks: dict[str, str] = {}  # each kind of thing that the writer noticed, with their words
    kernel_log: tuple[KernelMessage, ...] = ()
    xids_mentioned: tuple[int, ...] = ()  # with no line of the kernel log to show for them
    operation: Literal["convolution", "3-D convolution", "RNN"] | None = None
    largest_tensor: tuple[int, ...] = ()
    cards: tuple[NamedGpu, ...] = ()
    cpu: str | None = None
    windows: bool = False
    memory: tuple[MemoryReading, ...] = ()  # one for each GPU, from nvidia-smi
    memory_at_failure: MemoryReading | None = None
    celsius: int | None = None  # the highest
    versions: Versions = Versions()
    variables: dict[str, str] = {}
    logged_calls: int = 0  # in a cuDNN log
    replayable: bool = False  # a cuDNN log or PyTorch's account of a convolution gives `repro` the work
    beyond_replay: str | None = None  # the failing call, if it is of a kind that `repro` cannot run
    abridged: bool = False  # some lines that might have mattered were passed over
    names: tuple[str, ...] = ()  # of users and hosts. Never shown: a bundle learns from them what to mask
