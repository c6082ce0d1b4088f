"""From many runs to their summary. A pass takes a finished burn, that passed, from every node."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from msgspec.structs import asdict

from stressgpu import __version__
from stressgpu.fleet.summary.node_matching import roll_call
from stressgpu.fleet.summary.node_status import counts_against, standing
from stressgpu.fleet.summary.outliers import Readings, differences, old_runs, outliers
from stressgpu.fleet.summary.run_digest import NodeRun, Read
from stressgpu.fleet.summary.shared_failures import shared_failures
from stressgpu.model.events import FORMAT
from stressgpu.model.fleet_summary import Node, NodeFinding, NodeGpu, NodeWarning, SetAside, Summary
from stressgpu.model.report import EXIT_CODES, Verdict

_RANKS = {verdict: rank for rank, verdict in enumerate(EXIT_CODES)}


def _naturally(name: str) -> str:
    """So that gpu9 comes before gpu10."""
    return re.sub(r"[0-9]+", lambda number: number[0].zfill(20), name)


def _latest(burns: Sequence[Read]) -> list[Read]:
    """The same GPUs have one vote, however often they were run. A node's runs come in order of time."""
    return list({(run.node, digest.uuids): (run, digest) for run, digest in burns}.values())


def _own_warnings(burns: Sequence[Read]) -> Iterator[NodeWarning]:
    for run, digest in burns:
        for each in dict.fromkeys(digest.warnings):
            yield NodeWarning(node=run.node, run=str(run.path), kind="run", **asdict(each))


def _gpus(burns: Sequence[Read], readings: Readings) -> Iterator[NodeGpu]:
    for run, digest in burns:
        for card in digest.cards:
            yield NodeGpu(
                node=run.node,
                run=str(run.path),
                uuid=card.uuid,
                index=card.index,
                name=card.model,
                verdict=card.verdict,
                hardware_tested=card.tested,
                serial=card.serial,
                vbios=card.vbios,
                total_bytes=card.total_bytes,
                power_limit_watts=card.power_limit_watts,
                readings=readings.get((run.path, card.uuid), {}),
            )


def _note_repeats(nodes: Sequence[Node]) -> None:
    rows = defaultdict(list)
    for node in nodes:
        rows[node.node].append(node)
    for several in (each for each in rows.values() if each[1:]):
        last = max(several, key=lambda node: node.started or (node.job.planned if node.job else 0))
        for node in several:
            note = f"It is one of {len(several)} runs of this node, and the worst counts."
            if node.verdict != "pass" and last.verdict == "pass":
                note += " The latest passed: if the node has been put right, leave this one out."
            node.notes.append(note)


def _hold_warnings_against(nodes: Sequence[Node], warnings: Sequence[NodeWarning]) -> None:
    steps = {warning.run: warning.next_step for warning in reversed(warnings)}
    for node in nodes:
        if node.verdict == "pass" and node.run in steps:
            node.verdict, node.next_step = "inconclusive", steps[node.run]
            node.reasons.append("With --strict, a warning forbids a pass.")


def summarise(
    given: Sequence[NodeRun], expected: Sequence[str], aside: Sequence[SetAside], command: str, strict: bool
) -> Summary:
    set_aside = list(aside)
    runs = sorted(roll_call(given, expected, set_aside), key=lambda run: (_naturally(run.node), run.time))
    # A job only says what was asked for, and a launcher may have added --simulate.
    kinds = {run.simulated for run in given if run.digest} - {None} or {run.simulated for run in given}
    simulated, mixed = True in kinds, kinds >= {True, False}
    burns = [
        (run, run.digest)
        for run in runs
        if run.digest and run.digest.is_burn and not (mixed and run.simulated)
    ]
    latest = _latest(burns)
    readings, odd = outliers(latest)
    warnings = [*differences(latest), *odd, *old_runs(latest), *_own_warnings(burns)]
    gpus_planned = any(digest.started.gpu_workloads for _, digest in burns)
    nodes = [standing(run, mixed, gpus_planned) for run in runs]
    if strict:
        _hold_warnings_against(nodes, warnings)
    _note_repeats(nodes)
    warned = {warning.run for warning in warnings}
    nodes.sort(key=lambda node: (_RANKS[node.verdict], node.run not in warned))
    worst = {node.node: node.verdict for node in reversed(nodes)}
    counts = Counter(worst.values())

    def named(*verdicts: Verdict) -> list[str]:
        return sorted((name for name, verdict in worst.items() if verdict in verdicts), key=_naturally)

    return Summary(
        format=FORMAT,
        verdict=nodes[0].verdict if nodes else "incomplete",
        simulated=simulated,
        mixed=mixed,
        command=command,
        version=__version__,
        strict=strict,
        counts={verdict: counts[verdict] for verdict in EXIT_CODES},
        pull=named("hardware"),
        investigate=named("inconclusive", "software"),
        run_again=named("incomplete"),
        nodes=nodes,
        findings=[
            NodeFinding(node=run.node, run=str(run.path), **asdict(finding))
            for run in runs
            if run.digest and counts_against(run, mixed)
            for finding in run.digest.findings
        ],
        failures=sorted(shared_failures(burns), key=lambda failure: -len(failure.nodes)),
        warnings=warnings,
        set_aside=set_aside,
        gpus=list(_gpus(burns, readings)),
    )
