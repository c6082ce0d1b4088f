"""Whether a failure comes with the software, or is one node's alone. It changes no node's verdict."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from stressgpu.fleet.summary.run_digest import Digest, Read
from stressgpu.model.faults import Fault
from stressgpu.model.fleet_summary import Scope, SharedFailure
from stressgpu.model.trials import DOCTOR, TRIAGE

_KINDS = {"mismatch": "A wrong result", "crash": "A crash", "hang": "A hang", "status": "A failed call"}


def _failure(fault: Fault) -> str:
    """Without the workload, since one cause shows in whichever meets it first."""
    kind, status, signal, topic, work = fault.error_key
    if kind == "telemetry":
        return f"A GPU's alarm ({topic})"
    what = str(status or _KINDS[fault.kind]) + f" ({signal})" * bool(signal)
    return f"{what} in {'cuDNN' if work == 'cudnn' else f'`{work}`'}" if work else what


def _software(digest: Digest) -> str:
    return f"driver {digest.driver or 'unknown'} and cuDNN {digest.cudnn or 'unknown'}"


def _could_have_met(digest: Digest, workloads: set[str | None]) -> bool:
    """A node that died early, or skipped that work, says nothing by not failing."""
    if not digest.ended or digest.verdict == "incomplete":
        return False
    return bool(digest.done if workloads & {None, DOCTOR, TRIAGE} else digest.done & workloads)


def shared_failures(burns: Sequence[Read]) -> Iterator[SharedFailure]:
    struck: dict[str, dict[str, dict[str, None]]] = defaultdict(lambda: defaultdict(dict))
    workloads: dict[str, set[str | None]] = defaultdict(set)
    for run, digest in burns:
        for fault in digest.faults:
            struck[_failure(fault)][_software(digest)][run.node] = None
            workloads[_failure(fault)].add(fault.workload)
    for failure, by_software in struck.items():
        able = defaultdict(set)
        for run, digest in burns:
            if _could_have_met(digest, workloads[failure]):
                able[_software(digest)].add(run.node)
        spared = {node for software in able.keys() - by_software.keys() for node in able[software]}
        for software, nodes in by_software.items():
            peers = len(able[software] | nodes.keys())
            scope: Scope = "alone" if len(nodes) == 1 else "some"
            if len(nodes) == peers:
                scope = "all" if peers > 1 else "no-peers"
            yield SharedFailure(
                failure=failure,
                software=software,
                scope=scope,
                nodes=list(nodes),
                peers=peers,
                spared_with_other_software=len(spared),
            )
