"""Pinned transfers both ways, and to a different peer in each round."""

from collections.abc import Iterator

from stressgpu.model.cases import TransferCase
from stressgpu.model.trials import Conditions, Trial
from stressgpu.workloads.base import Workload, WorkloadSettings


def _trials(setting: WorkloadSettings) -> Iterator[Trial]:
    gpu, seed = setting.gpu, setting.seed
    both_ways = (TransferCase(route="to-device", seed=seed), TransferCase(route="to-host", seed=seed))
    to_peer = TransferCase(route="to-peer", seed=seed)
    if not gpu.peers:
        # The worker finds no peer, and says so.
        yield Trial(workload="pcie", cases=(to_peer, *both_ways), seconds=setting.seconds)
        return
    yield Trial(workload="pcie", cases=both_ways, seconds=setting.seconds / 2)
    conditions = Conditions(peer=gpu.peers[setting.round % len(gpu.peers)], together=True)
    yield Trial(workload="pcie", cases=(to_peer,), seconds=setting.seconds / 2, conditions=conditions)


WORKLOAD = Workload("pcie", 3, _trials)
