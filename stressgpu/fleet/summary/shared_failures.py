"""Finds whether each failure occurs on one node or on all nodes with the same software.

The result is only information for the user. It changes no node's verdict.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from stressgpu.fleet.summary.run_digest import RunDigest, RunWithDigest
from stressgpu.model.faults import Fault
from stressgpu.model.fleet_summary import Scope, SharedFailure
from stressgpu.model.trials import DOCTOR, TRIAGE

_KINDS = {"mismatch": "A wrong result", "crash": "A crash", "hang": "A hang", "status": "A failed call"}


def _describe_failure(fault: Fault) -> str:
    """Describes a fault without its workload, because one cause can affect whichever workload runs first."""
    kind, status, signal, topic, work = fault.error_key
    if kind == "telemetry":
        return f"A GPU telemetry alarm ({topic})"
    error = str(status or _KINDS[fault.kind]) + (f" ({signal})" if signal else "")
    return f"{error} in {'cuDNN' if work == 'cudnn' else f'`{work}`'}" if work else error


def _describe_software(digest: RunDigest) -> str:
    return f"driver {digest.driver or 'unknown'} and cuDNN {digest.cudnn or 'unknown'}"


def _ran_the_failing_work(digest: RunDigest, workloads: set[str | None]) -> bool:
    """False for a run that stopped early or skipped those workloads: its lack of failures proves nothing."""
    if not digest.how_ended or digest.verdict == "incomplete":
        return False
    checked = digest.checked_workloads
    return bool(checked if workloads & {None, DOCTOR, TRIAGE} else checked & workloads)


def find_shared_failures(burns: Sequence[RunWithDigest]) -> Iterator[SharedFailure]:
    """Yields one entry for each combination of a failure and the software with which it occurred."""
    # By failure, and then by software. The innermost dict is an ordered set of nodes.
    affected: dict[str, dict[str, dict[str, None]]] = defaultdict(lambda: defaultdict(dict))
    workloads: dict[str, set[str | None]] = defaultdict(set)
    for run, digest in burns:
        for fault in digest.faults:
            failure = _describe_failure(fault)
            affected[failure][_describe_software(digest)][run.node] = None
            workloads[failure].add(fault.workload)
    for failure, affected_by_software in affected.items():
        tested = defaultdict(set)
        for run, digest in burns:
            if _ran_the_failing_work(digest, workloads[failure]):
                tested[_describe_software(digest)].add(run.node)
        other_software = tested.keys() - affected_by_software.keys()
        unaffected = {node for software in other_software for node in tested[software]}
        for software, nodes in affected_by_software.items():
            peers = len(tested[software] | nodes.keys())
            scope: Scope = "alone" if len(nodes) == 1 else "some"
            if len(nodes) == peers:
                scope = "all" if peers > 1 else "no-peers"
            yield SharedFailure(
                failure=failure,
                software=software,
                scope=scope,
                nodes=list(nodes),
                peers=peers,
                spared_with_other_software=len(unaffected),
            )
