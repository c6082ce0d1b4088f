"""From a case to one of _core's loops, choosing a convolution's engine on the way."""

from collections.abc import Callable, Iterator, Mapping

from msgspec.structs import replace

from stressgpu import _core
from stressgpu.machine.buffers import Slots
from stressgpu.machine.cuda.error_translation import translated
from stressgpu.machine.cuda.fft_winograd_detection import is_unmasked
from stressgpu.machine.errors import CallFailedError, OwnLimitError, UnsupportedError
from stressgpu.machine.protocols import ExecutionPlan, Numerics
from stressgpu.model.bench import Clock, Laps
from stressgpu.model.cases import AnyConv, DropoutCase, Engine, RnnCase, TensorCase
from stressgpu.reference.rnn import WeightLayout

_DIRECTIONS = {
    "conv-forward": _core.Direction.forward,
    "conv-backward-data": _core.Direction.backward_data,
    "conv-backward-filter": _core.Direction.backward_filter,
}
_BROKEN_INSTALLATION = (3005, 3006, 3008, 3009)
_NO_HOST_FUNCTIONS = ("cuLaunchHostFunc", 801)  # CUDA_ERROR_NOT_SUPPORTED


class CudnnPlan:
    def __init__(
        self,
        loop: _core.Loop,
        case: TensorCase,
        numerics: Numerics = Numerics(),  # noqa: B008 (frozen)
        weight_layout: WeightLayout | None = None,
        earlier_laps: Laps | None = None,
    ) -> None:
        self._loop, self.case, self.numerics, self.weight_layout = loop, case, numerics, weight_layout
        self.scratch: Mapping[str, int] = loop.scratch
        self._earlier_laps = earlier_laps or {}

    @property
    def calls(self) -> int:
        return self._loop.compute_calls

    @translated("cuDNN")
    def launch(
        self, shared: Mapping[str, Slots], outputs: Mapping[str, Slots], count: int, seed: int
    ) -> None:
        bindings = {name: (slots.payload().address, 0) for name, slots in shared.items()}
        bindings |= {
            name: (slots.first(count).payload().address, slots.stride) for name, slots in outputs.items()
        }
        try:
            self._loop.run(bindings, count, seed)
        except _core.StatusError as error:
            if (error.call, error.number) == _NO_HOST_FUNCTIONS:
                raise UnsupportedError("this driver cannot hold a stream still, to time its work") from None
            raise

    def time_by(self, clock: Clock | None) -> None:
        self._loop.time_by(getattr(_core.Clock, clock or "off"))

    @translated("cuDNN")
    def laps(self) -> Laps:
        earlier, self._earlier_laps = self._earlier_laps, {}
        return earlier | self._loop.laps()

    @translated("cuDNN")
    def close(self) -> None:
        self._loop.close()


def prepare(
    handle: _core.Handle,
    case: AnyConv | RnnCase | DropoutCase,
    scratch_limit: int,
    accept: Callable[[Numerics], bool],
) -> ExecutionPlan:
    rebuild = getattr(_core.Rebuild, case.rebuild)
    if isinstance(case, DropoutCase):
        return CudnnPlan(_core.dropout_loop(handle, case.dtype, case.elements, case.rate, rebuild), case)
    if isinstance(case, RnnCase):
        sizes = (case.input_size, case.hidden_size, case.layers)
        spec = _core.RnnSpec(
            case.dtype, case.cell == "lstm", *sizes, case.bidirectional, case.dropout, case.lengths
        )
        elements, matrices, biases = _core.rnn_weight_layout(handle, spec)
        layout = WeightLayout(elements, tuple(matrices), tuple(biases))
        return CudnnPlan(_core.rnn_loop(handle, spec, rebuild), case, weight_layout=layout)

    refusal = UnsupportedError("cuDNN offers no engine for it")
    for engine in _candidates(handle, case):
        numerics = Numerics(
            not (engine.nondeterministic or engine.narrows_sums),
            engine.transforms or is_unmasked(case, engine.index),
        )
        if not _keeps_precision(case, engine) and not engine.narrows_inputs:
            refusal = UnsupportedError("no engine for it computes in its type")
            continue
        if engine.narrows_inputs or not accept(numerics):
            refusal = OwnLimitError("no engine for it is accurate enough to be checked")
            continue
        try:
            loop = _build(handle, case, engine, rebuild)
        except CallFailedError as failure:
            if not (failure.means_unsupported or (case.engine and _is_refusal(failure.number))):
                raise
            refusal = UnsupportedError(str(failure))
            continue
        if loop.scratch["workspace"] <= scratch_limit:
            return CudnnPlan(loop, replace(case, engine=_named(engine)), numerics, earlier_laps=handle.laps())
        loop.close()
        refusal = OwnLimitError("its workspace does not fit in the free memory")
    raise refusal


def every_engine(handle: _core.Handle, case: AnyConv) -> list[Engine]:
    """Each engine of the case's type once: with the knobs that cuDNN suggests, or else with its defaults."""
    spec, graph = _spec(case), case.api == "graph"
    engines: dict[int, _core.Engine] = {}
    for suggested in _suggestions(handle, case):
        engines.setdefault(suggested.index, suggested)
    for index in range(_core.conv_engine_count(handle, spec, graph)):
        if index in engines:
            continue
        try:
            engine = _core.conv_engine(handle, spec, graph, index, ())
            _core.conv_loop(handle, spec, graph, engine, _core.Rebuild.nothing).close()
        except _core.StatusError as error:
            # cuDNN did not offer this one: it may need knobs, or be meant for another architecture.
            if not _is_refusal(error.number):
                raise
        else:
            engines[index] = engine
    return [_named(engine) for engine in engines.values() if _keeps_precision(case, engine)]


@translated("cuDNN")
def _build(handle: _core.Handle, case: AnyConv, engine: _core.Engine, rebuild: _core.Rebuild) -> _core.Loop:
    return _core.conv_loop(handle, _spec(case), case.api == "graph", engine, rebuild)


def _is_refusal(number: int | None) -> bool:
    """BAD_PARAM too, which is how cuDNN turns down an engine or a knob that it does not have."""
    return number is not None and 2000 <= number < 4000 and number not in _BROKEN_INSTALLATION


def _candidates(handle: _core.Handle, case: AnyConv) -> Iterator[_core.Engine]:
    if case.engine is None:
        yield from _suggestions(handle, case)
        return
    index, graph = case.engine.index, case.api == "graph"
    if not graph and index >= _core.conv_engine_count(handle, _spec(case), graph):
        raise UnsupportedError(f"cuDNN has no algorithm {index} for it")
    try:
        yield _core.conv_engine(handle, _spec(case), graph, index, case.engine.knobs)
    except _core.StatusError as error:
        if not _is_refusal(error.number):
            raise
        raise UnsupportedError(f"cuDNN refuses engine {index} for it, with {error.status}") from None


def _suggestions(handle: _core.Handle, case: AnyConv) -> Iterator[_core.Engine]:
    spec, graph = _spec(case), case.api == "graph"
    yield from _core.conv_suggestions(handle, spec, graph)
    if graph:
        yield from _core.conv_suggestions(handle, spec, graph, fallback=True)


def _keeps_precision(case: AnyConv, engine: _core.Engine) -> bool:
    """On fp32 data, a tensor-core engine is a TF32 engine."""
    if engine.narrows_inputs:
        return False
    return case.dtype not in ("fp32", "tf32") or engine.tensor_cores == (case.dtype == "tf32")


def _named(engine: _core.Engine) -> Engine:
    return Engine(engine.index, tuple(engine.knobs))


def _spec(case: AnyConv) -> _core.ConvSpec:
    shapes = (case.input, case.filter, case.output, case.padding, case.stride, case.dilation)
    return _core.ConvSpec(_DIRECTIONS[case.op], case.dtype, *shapes, case.groups, case.layout == "nhwc")
