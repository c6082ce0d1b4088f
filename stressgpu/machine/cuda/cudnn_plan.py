"""An execution plan that runs one of `_core`'s cuDNN loops."""

from collections.abc import Mapping

from stressgpu import _core
from stressgpu.machine.buffers import Slots
from stressgpu.machine.cuda.error_translation import translated
from stressgpu.machine.errors import UnsupportedError
from stressgpu.machine.protocols import Numerics
from stressgpu.model.bench import Clock, Laps
from stressgpu.model.cases import CudnnCase, TensorCase

_HOST_FUNCTIONS_NOT_SUPPORTED = ("cuLaunchHostFunc", 801)  # CUDA_ERROR_NOT_SUPPORTED


def rebuild_mode(case: CudnnCase) -> _core.Rebuild:
    """Returns which cuDNN objects the loop creates again for every call."""
    mode: _core.Rebuild = getattr(_core.Rebuild, case.rebuild)
    return mode


class CudnnPlan:
    def __init__(
        self,
        loop: _core.Loop,
        case: TensorCase,
        numerics: Numerics = Numerics(),  # noqa: B008 (frozen)
        details: object = None,
        earlier_laps: Laps | None = None,
    ) -> None:
        self._loop, self.case, self.numerics, self.details = loop, case, numerics, details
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
            if (error.call, error.number) == _HOST_FUNCTIONS_NOT_SUPPORTED:
                raise UnsupportedError(
                    "this driver cannot pause a stream, which is needed to time its work"
                ) from None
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
