"""The `pcie` workload: transfers to and from pinned host memory, and to another peer GPU in each round."""

from collections.abc import Iterator

from stressgpu.model.cases import TransferCase
from stressgpu.model.trials import Conditions, Trial
from stressgpu.workloads.base import Workload, WorkloadSettings


def _trials(settings: WorkloadSettings) -> Iterator[Trial]:
    gpu, seed = settings.gpu, settings.seed
    both_ways = (TransferCase(route="to-device", seed=seed), TransferCase(route="to-host", seed=seed))
    to_peer = TransferCase(route="to-peer", seed=seed)
    if not gpu.peers:
        # The worker then reports that the peer transfer was skipped, and why.
        yield Trial(workload="pcie", cases=(to_peer, *both_ways), seconds=settings.seconds)
        return
    yield Trial(workload="pcie", cases=both_ways, seconds=settings.seconds / 2)
    conditions = Conditions(peer=gpu.peers[settings.round % len(gpu.peers)], together=True)
    yield Trial(workload="pcie", cases=(to_peer,), seconds=settings.seconds / 2, conditions=conditions)


WORKLOAD = Workload("pcie", 3, _trials)
