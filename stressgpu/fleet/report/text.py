"""What the terminal, the page and the JUnit file all say of a summary, as plain text."""

from collections import defaultdict
from collections.abc import Iterator

from stressgpu.fleet.node_lists import fold
from stressgpu.model.fleet_summary import Node, NodeFinding, NodeGpu, NodeWarning, SharedFailure, Summary
from stressgpu.model.report import Notice, Verdict
from stressgpu.report import wording

_MIXED = "SIMULATED runs are mixed with real ones. They count as incomplete, and are compared with nothing."
_KINDS = {
    "differs": "Unlike the majority",
    "outlier": "Outliers",
    "old": "Old runs",
    "run": "The runs' own warnings",
}
_STANDS = "Each node's own verdict stands."


def _failure(failure: SharedFailure) -> str:
    peers = f"{failure.peers:,} nodes that did the same work with {failure.software}"
    said = {
        "all": f"shared by all {peers}. That suggests the software, or something else that they share.",
        "some": f"on {len(failure.nodes):,} of the {peers}.",
        "alone": f"on this node alone, of the {peers}.",
        "no-peers": f"no other node did the same work with {failure.software}, so none can be compared.",
    }[failure.scope]
    if (spared := failure.spared_with_other_software) and failure.scope in ("all", "no-peers"):
        said += f" With other software, {wording.counted(spared, 'node')} did not meet it."
    return f"{fold(failure.nodes)}: {failure.failure}: {said}" + f" {_STANDS}" * (failure.scope == "all")


class SummaryText:
    def __init__(self, summary: Summary) -> None:
        self.summary = summary
        self.findings: dict[str | None, list[NodeFinding]] = defaultdict(list)  # each by the run's path
        self.gpus: dict[str | None, dict[str | None, NodeGpu]] = defaultdict(dict)
        self._warnings: dict[str | None, list[NodeWarning]] = defaultdict(list)
        for finding in summary.findings:
            self.findings[finding.run].append(finding)
        for gpu in summary.gpus:
            self.gpus[gpu.run][gpu.uuid] = gpu
        for warning in summary.warnings:
            self._warnings[warning.run].append(warning)

    @property
    def banner(self) -> str | None:
        return _MIXED if self.summary.mixed else wording.SIMULATED if self.summary.simulated else None

    @property
    def verdict_word(self) -> str:
        mark = "PARTLY SIMULATED " if self.summary.mixed else "SIMULATED " * self.summary.simulated
        return mark + self.summary.verdict.upper()

    @property
    def meaning(self) -> str:
        counts, gpus = self.summary.counts, self.summary.gpus
        if not (total := sum(counts.values())):
            return "there is no run to summarise"
        others = [f"{count:,} {verdict}" for verdict, count in counts.items() if count and verdict != "pass"]
        said = f"{counts['pass']:,} of {wording.counted(total, 'node')} passed"
        if counts["pass"] and not any(gpu.hardware_tested for gpu in gpus):
            said += ", and no GPU was tested"
        return "; ".join(filter(None, (said, ", ".join(others))))

    def lists(self) -> Iterator[tuple[str, Verdict, str]]:
        """What to do, with which nodes."""
        summary = self.summary
        failed = {*summary.pull, *summary.investigate, *summary.run_again}
        warned = [warning.node for warning in summary.warnings if warning.node not in failed]
        lists: tuple[tuple[str, Verdict, list[str]], ...] = (
            ("Nodes to pull", "hardware", summary.pull),
            ("Nodes to investigate", "inconclusive", summary.investigate),
            ("Nodes to run again", "incomplete", summary.run_again),
            ("Passed with warnings", "inconclusive", warned),
        )
        return ((title, tone, fold(names)) for title, tone, names in lists if names)

    def failures(self) -> list[str]:
        return list(map(_failure, self.summary.failures))

    def cause(self, finding: NodeFinding) -> str:
        gpu = self.gpus[finding.run].get(finding.gpu)
        return (f"GPU {gpu.index}: " if gpu else "") + wording.cause(finding)

    def why(self, node: Node) -> list[str]:
        return [*(self.cause(finding) for finding in self.findings[node.run]), *node.reasons]

    def models(self, node: Node) -> str:
        return " and ".join(dict.fromkeys(gpu.name for gpu in self.gpus[node.run].values()))

    def _said_once(self, warnings: list[NodeWarning]) -> Iterator[tuple[NodeWarning, str]]:
        """Of one run. Each names its GPUs, unless it holds for them all."""
        alike: dict[str, list[NodeWarning]] = defaultdict(list)
        for warning in warnings:
            alike[warning.message].append(warning)
        for message, same in alike.items():
            gpus = self.gpus[same[0].run]
            indices = list(dict.fromkeys(str(gpus[each.gpu].index) for each in same if each.gpu in gpus))
            if not indices or message.startswith("GPU "):
                yield same[0], message
            elif len(indices) == len(gpus) > 1:
                yield same[0], f"Every GPU: {message}"
            else:
                yield same[0], f"GPU{'s' * (len(indices) > 1)} {', '.join(indices)}: {message}"

    def warnings_of(self, node: Node) -> list[str]:
        return [message for _, message in self._said_once(self._warnings.get(node.run, []))]

    def warnings(self) -> dict[str, list[Notice]]:
        """By kind. Each is said once, however many nodes it holds for."""
        nodes: dict[tuple[str, str, str], list[str]] = defaultdict(list)
        for of_run in self._warnings.values():
            for warning, message in self._said_once(of_run):
                nodes[warning.kind, message, warning.next_step].append(warning.node)
        by_kind: dict[str, list[Notice]] = {title: [] for title in _KINDS.values()}
        for (kind, message, step), names in nodes.items():
            by_kind[_KINDS[kind]].append(Notice(None, f"{fold(names)}: {message}", step))
        return {title: notices for title, notices in by_kind.items() if notices}
