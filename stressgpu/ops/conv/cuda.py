"""Chooses a convolution's engine and prepares it on a real GPU. Only a worker imports this module."""

from collections.abc import Callable, Iterator

from msgspec.structs import replace

from stressgpu import _core
from stressgpu.machine.cuda.cudnn_plan import CudnnPlan, rebuild_mode
from stressgpu.machine.cuda.error_translation import translated
from stressgpu.machine.cuda.fft_winograd_detection import is_detected_transform
from stressgpu.machine.errors import CallFailedError, OwnLimitError, UnsupportedError
from stressgpu.machine.protocols import ExecutionPlan, Numerics
from stressgpu.model.cases import Algorithm, AnyConv, Engine

_DIRECTIONS = {
    "conv-forward": _core.Direction.forward,
    "conv-backward-data": _core.Direction.backward_data,
    "conv-backward-filter": _core.Direction.backward_filter,
}
_BROKEN_INSTALLATION = (3005, 3006, 3008, 3009)


def prepare(
    handle: _core.Handle,
    case: AnyConv,
    scratch_limit: int,
    accept: Callable[[Numerics], bool],
) -> ExecutionPlan:
    """Returns a plan for the case's engine, or else for the first suggested engine that can be checked."""
    refusal = UnsupportedError("cuDNN offers no engine for this case")
    for engine in _candidates(handle, case):
        numerics = Numerics(
            not (engine.nondeterministic or engine.narrows_sums),
            engine.transforms or is_detected_transform(Algorithm(case.op, case.api, engine.index)),
        )
        if not _keeps_precision(case, engine) and not engine.narrows_inputs:
            refusal = UnsupportedError("no engine for this case computes in its data type")
            continue
        if engine.narrows_inputs or not accept(numerics):
            refusal = OwnLimitError("no engine for this case is accurate enough to be checked")
            continue
        try:
            loop = _build(handle, case, engine)
        except CallFailedError as failure:
            if not (failure.means_unsupported or (case.engine and _is_refusal(failure.number))):
                raise
            refusal = UnsupportedError(str(failure))
            continue
        if loop.scratch["workspace"] <= scratch_limit:
            return CudnnPlan(
                loop, replace(case, engine=_as_model_engine(engine)), numerics, earlier_laps=handle.laps()
            )
        loop.close()
        refusal = OwnLimitError("its workspace does not fit in the free memory")
    raise refusal


def every_engine(handle: _core.Handle, case: AnyConv) -> list[Engine]:
    """Returns each engine that computes in the case's type, with the suggested or else the default knobs."""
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
            # cuDNN did not suggest this engine. It may need knobs, or be meant for another architecture.
            if not _is_refusal(error.number):
                raise
        else:
            engines[index] = engine
    return [_as_model_engine(engine) for engine in engines.values() if _keeps_precision(case, engine)]


@translated("cuDNN")
def _build(handle: _core.Handle, case: AnyConv, engine: _core.Engine) -> _core.Loop:
    return _core.conv_loop(handle, _spec(case), case.api == "graph", engine, rebuild_mode(case))


def _is_refusal(number: int | None) -> bool:
    """Returns whether a status is NOT_SUPPORTED or BAD_PARAM. An unknown engine gives BAD_PARAM."""
    return number is not None and 2000 <= number < 4000 and number not in _BROKEN_INSTALLATION


def _candidates(handle: _core.Handle, case: AnyConv) -> Iterator[_core.Engine]:
    if case.engine is None:
        yield from _suggestions(handle, case)
        return
    index, graph = case.engine.index, case.api == "graph"
    if not graph and index >= _core.conv_engine_count(handle, _spec(case), graph):
        raise UnsupportedError(f"cuDNN has no algorithm {index} for this case")
    try:
        yield _core.conv_engine(handle, _spec(case), graph, index, case.engine.knobs)
    except _core.StatusError as error:
        if not _is_refusal(error.number):
            raise
        raise UnsupportedError(f"cuDNN refuses engine {index} for this case, with {error.status}") from None


def _suggestions(handle: _core.Handle, case: AnyConv) -> Iterator[_core.Engine]:
    spec, graph = _spec(case), case.api == "graph"
    yield from _core.conv_suggestions(handle, spec, graph)
    if graph:
        yield from _core.conv_suggestions(handle, spec, graph, fallback=True)


def _keeps_precision(case: AnyConv, engine: _core.Engine) -> bool:
    """Returns whether the engine computes in the case's type. On fp32 data, tensor cores compute in TF32."""
    if engine.narrows_inputs:
        return False
    return case.dtype not in ("fp32", "tf32") or engine.tensor_cores == (case.dtype == "tf32")


def _as_model_engine(engine: _core.Engine) -> Engine:
    return Engine(engine.index, tuple(engine.knobs))


def _spec(case: AnyConv) -> _core.ConvSpec:
    shapes = (case.input, case.filter, case.output, case.padding, case.stride, case.dilation)
    return _core.ConvSpec(_DIRECTIONS[case.op], case.dtype, *shapes, case.groups, case.layout == "nhwc")
