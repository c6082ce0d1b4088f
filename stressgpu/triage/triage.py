"""All that follows a fault, within one budget of time: triage, and then the makings of a bug report."""

from collections.abc import Sequence
from pathlib import Path

from stressgpu.diagnose.evidence import Evidence
from stressgpu.model.machine import CudnnCopy
from stressgpu.run.supervisor import Supervisor
from stressgpu.triage.investigation_queue import InvestigationQueue
from stressgpu.triage.reproducers import ReproducerBuilder

_SHARE_FOR_EXPERIMENTS = 0.85


class Triage:
    def __init__(
        self,
        supervisor: Supervisor,
        evidence: Evidence,
        copies: Sequence[CudnnCopy],
        seconds: float,
        folder: Path,
    ) -> None:
        self._clock, self._left = supervisor.clock, seconds
        self._triage = InvestigationQueue(supervisor, evidence, copies, _SHARE_FOR_EXPERIMENTS * seconds)
        self._exhibits = ReproducerBuilder(supervisor, evidence, folder)

    @property
    def has_work(self) -> bool:
        return self._triage.has_work

    async def run_experiments(self) -> None:
        started = self._clock()
        await self._triage.run()
        self._left -= self._clock() - started

    async def prepare_reproducers(self) -> None:
        """With the time that triage has left."""
        await self._exhibits.prepare(self._left)
