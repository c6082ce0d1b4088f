"""Nodes and GPUs that are unlike the rest. No table of models is needed."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from statistics import median, median_high
from typing import NamedTuple

from stressgpu.fleet.summary.gpu_metrics import LEAST_COMPARED, MEASURES
from stressgpu.fleet.summary.run_digest import Digest, GpuDigest, NodeRun, Read
from stressgpu.model.fleet_summary import NodeWarning, Reading
from stressgpu.model.machine import MIB

_DAY = 86400
_ALIKE = "Make it like the others, unless it is meant to differ."
_OUTLIER = "Check its cooling, power cables and seating, and that no other program was using it."

Readings = dict[tuple[str | None, str], dict[str, Reading]]  # by the run's path and the GPU's UUID


class _Trait(NamedTuple):
    name: str
    among: str  # who it is compared with
    value: str | None


def _models(digest: Digest) -> list[str]:
    return [model for model, _ in Counter(card.model for card in digest.cards).most_common()]


def _of_node(digest: Digest) -> Iterator[_Trait]:
    started, models = digest.started, _models(digest)
    if models:
        yield _Trait("GPU count", f"nodes with {models[0]}", str(len(digest.cards)))
        yield _Trait("GPU model", f"nodes with {models[0]}", " and ".join(sorted(models)))
    yield _Trait("Driver", "nodes", digest.driver)
    yield _Trait("cuDNN", "nodes", digest.cudnn)
    yield _Trait("Planned time", "nodes", f"{started.seconds / 60:g} min")
    yield _Trait("Workloads", "nodes", ",".join((*started.gpu_workloads, *started.host_workloads)))


def _of_card(card: GpuDigest) -> Iterator[_Trait]:
    among, memory, watts = "GPUs of its model", card.total_bytes, card.power_limit_watts
    yield _Trait("Memory", among, f"{memory / MIB:,.0f} MiB" if memory else None)
    yield _Trait("Power limit", among, f"{watts:.0f} W" if watts else None)
    yield _Trait("VBIOS", among, card.vbios)


def _unlike(trait: _Trait, votes: Counter[str]) -> str | None:
    """Where no value leads, each is flagged."""
    (usual, most), *others = votes.most_common(2)
    if not others or (trait.value == usual and others[0][1] < most):
        return None
    start, total = f"{trait.name}: {trait.value}", f"{votes.total():,} {trait.among}"
    if others[0][1] == most:
        return f"{start}, and the {total} have no majority."
    return f"{start}, where {most:,} of {total} have {usual}."


def _warning(run: NodeRun, message: str, gpu: str | None = None) -> NodeWarning:
    return NodeWarning(
        node=run.node, run=str(run.path), kind="differs", gpu=gpu, message=message, next_step=_ALIKE
    )


def differences(burns: Sequence[Read]) -> Iterator[NodeWarning]:
    voters: dict[tuple[str, str, str], list[tuple[NodeRun, str | None, _Trait]]] = defaultdict(list)
    for run, digest in burns:
        for card in (None, *digest.cards):
            model, uuid = (card.model, card.uuid) if card else ("", None)
            for trait in _of_card(card) if card else _of_node(digest):
                if trait.value is not None:  # "unsupported" is no difference
                    voters[trait.name, trait.among, model].append((run, uuid, trait))
    for group in voters.values():
        votes = Counter(str(trait.value) for _, _, trait in group)
        messages = {trait: _unlike(trait, votes) for trait in {trait for _, _, trait in group}}
        yield from (_warning(run, said, uuid) for run, uuid, trait in group if (said := messages[trait]))
    # A fleet may have several models. One that a single node has is compared with nothing above.
    owners = Counter(model for _, digest in burns for model in _models(digest)[:1])
    for run, digest in burns:
        if digest.cards and owners[model := _models(digest)[0]] == 1 < owners.total():
            yield _warning(run, f"GPU model: {len(digest.cards)} of {model}, which no other node has.")


def old_runs(burns: Sequence[Read]) -> Iterator[NodeWarning]:
    """A node that was left out this time may still have last month's folder."""
    usual = median_high([run.time for run, _ in burns] or [0.0])
    for run, _ in burns:
        if (days := int((usual - run.time) // _DAY)) >= 1:
            yield NodeWarning(
                node=run.node,
                run=str(run.path),
                kind="old",
                gpu=None,
                message=f"Its burn began {days:,} day{'s' * (days > 1)} before most of the others.",
                next_step="If this is not the run that was meant, run it again.",
            )


def outliers(burns: Sequence[Read]) -> tuple[Readings, list[NodeWarning]]:
    groups: dict[tuple[str, str, str], list[tuple[NodeRun, GpuDigest, float]]] = defaultdict(list)
    for run, digest in burns:
        for card in digest.cards:
            for name, (value, work) in card.measured.items():
                groups[name, card.model, work].append((run, card, value))
    readings: Readings = defaultdict(dict)
    warnings = []
    for (name, _, _), group in groups.items():
        measure, middle = MEASURES[name], float(f"{median(value for _, _, value in group):.6g}")
        for run, card, value in group:
            odd = len(group) >= LEAST_COMPARED and measure.is_odd(value, middle)
            readings[run.path, card.uuid][name] = Reading(value, middle, odd)
            if odd:
                gap = f"{abs(measure.distance(value, middle)):.0f}{'%' if measure.relative else ' °C'}"
                message = (
                    f"{measure.title}: {value:.4g} {measure.unit}, {gap} "
                    f"{'above' if value > middle else 'below'} its model's median of {middle:.4g}."
                )
                warnings.append(
                    NodeWarning(
                        node=run.node,
                        run=str(run.path),
                        kind="outlier",
                        gpu=card.uuid,
                        message=message,
                        next_step=_OUTLIER,
                    )
                )
    return readings, warnings
