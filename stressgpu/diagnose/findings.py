"""Gives every fault a cause, or none, and gathers those with one cause into a finding."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from stressgpu.diagnose.evidence import Evidence
from stressgpu.diagnose.experiment_results import InvestigationResults
from stressgpu.diagnose.explanation import Explanation
from stressgpu.diagnose.rules.experiments import ExperimentRules
from stressgpu.diagnose.rules.hardware import hardware_cause
from stressgpu.diagnose.rules.installation import Circumstances, installation_cause
from stressgpu.diagnose.rules.similar_faults import covers
from stressgpu.diagnose.rules.unexplained import unexplained
from stressgpu.model.causes import SIDES
from stressgpu.model.faults import Fault
from stressgpu.model.report import Finding, Verdict

_MOST_FAULTS_QUOTED = 3
_ORDER_OF_SIDES = ("hardware", "unknown", "software")  # as for verdicts


def _quoted(faults: Sequence[Fault]) -> list[str]:
    """One sentence for each kind of fault, however many GPUs met it."""
    kinds: dict[str, list[Fault]] = {}
    for fault in {fault.error_and_place_key: fault for fault in reversed(faults)}.values():
        kinds.setdefault(replace(fault, gpu=None).error_and_place_key, []).append(fault)
    sentences = []
    for kind in dict.fromkeys(replace(fault, gpu=None).error_and_place_key for fault in faults):
        fault, count = kinds[kind][-1], sum(each.count for each in kinds[kind])
        place = ", ".join(filter(None, (fault.workload, fault.case.label if fault.case else None)))
        times = f" Seen {count} times." if count > 1 else ""
        sentences.append((f"In {place}: " if place else "") + fault.detail + times)
    more = len(sentences) - _MOST_FAULTS_QUOTED
    return sentences[:_MOST_FAULTS_QUOTED] + [f"Other faults like these, in the report: {more}."] * (more > 0)


def _rank(finding: Finding) -> tuple[int, bool, int]:
    """A hardware cause can bring on a later one's symptoms, so among those the order of causes decides."""
    less_sure = finding.side == "software" and finding.confidence != "certain"
    return _ORDER_OF_SIDES.index(finding.side), less_sure, list(SIDES).index(finding.cause)


class Diagnosis:
    def __init__(self, evidence: Evidence) -> None:
        self._evidence, self.faults = evidence, evidence.distinct_faults
        self._direct = [hardware_cause(fault, evidence) for fault in self.faults]
        self._convictions: dict[str | None, Explanation] = {}
        for fault, explanation in zip(self.faults, self._direct, strict=True):
            if explanation:
                self._convict(fault, explanation)
        self.conclusions: dict[int, Explanation] = {}
        # The host first, since nothing that a broken one has measured can be trusted.
        for investigation in sorted(
            evidence.investigations.values(), key=lambda each: each.fault.gpu is not None
        ):
            suspected = self.suspected_cause(investigation.fault)
            if drawn := ExperimentRules(investigation, evidence, suspected, set(self._convictions)).draw():
                self.conclusions[investigation.number] = drawn
                if drawn.side == "hardware":
                    self._convict(investigation.fault, drawn)
        self.explanations = [self._explain(*pair) for pair in zip(self.faults, self._direct, strict=True)]

    def _convict(self, fault: Fault, explanation: Explanation) -> None:
        rivals = [self._convictions.get(fault.gpu, explanation), explanation]
        self._convictions[fault.gpu] = min(rivals, key=lambda each: list(SIDES).index(each.cause))

    def has_hardware_fault(self, uuid: str | None) -> bool:
        return uuid in self._convictions

    def is_lost(self, uuid: str | None) -> bool:
        pairs = zip(self.faults, self._direct, strict=True)
        return any(fault.gpu == uuid and seen and seen.cause == "gpu-lost" for fault, seen in pairs)

    def suspected_cause(self, fault: Fault) -> Explanation | None:
        evidence = self._evidence
        if self.is_lost(fault.gpu):
            return None
        known = Circumstances(
            installation=evidence.installation,
            mapped=evidence.mapped(pinned=fault.conditions.setup.pinned),
            chosen=evidence.survey.cudnn,
            gpu=evidence.gpu(fault.gpu),
            state=evidence.states.get(fault.gpu or ""),
            has_worked=evidence.has_worked(fault.gpu),
            cleared=frozenset(
                arm.first.subject
                for investigation in evidence.investigations.values()
                if investigation.fault.error_and_conditions_key == fault.error_and_conditions_key
                for arm in investigation.changing("variable")
                if arm.failures or investigation.sometimes_passed
            ),
        )
        return installation_cause(fault, known)

    def proved(self, fault: Fault) -> Explanation | None:
        """By an inquiry into this fault, or into one like it."""
        for number, explanation in self.conclusions.items():
            if covers(self._evidence.investigations[number], explanation, fault):
                return explanation
        return None

    def _explain(self, fault: Fault, direct: Explanation | None) -> Explanation | None:
        own = direct or self.proved(fault) or self.suspected_cause(fault)
        # A broken card can cause any fault in its own work. A broken host need not be behind a GPU's.
        return own or self._convictions.get(fault.gpu)

    def explained(self) -> Iterator[tuple[Fault, Explanation | None]]:
        return zip(self.faults, self.explanations, strict=True)

    def verdict(self, uuid: str | None) -> Verdict | None:
        """None if it had no fault. The host answers for those that belong to no GPU under test."""
        sides = {
            explanation.side if explanation else "unknown"
            for fault, explanation in self.explained()
            if self._evidence.owner(fault.gpu) == uuid
        }
        if not sides:
            return None
        return "hardware" if "hardware" in sides else "inconclusive" if "unknown" in sides else "software"

    def findings(self) -> list[Finding]:
        groups: dict[tuple[str, object], list[tuple[Fault, Explanation | None]]] = {}
        counts = {fault.error_and_place_key: fault.count for fault in self._evidence.faults}
        inquired = {self._evidence.investigations[number].fault.detail_key for number in self.conclusions}
        # Those that the cause was drawn from come first, and then those that it explains.
        ranks = [
            not direct and fault.detail_key not in inquired
            for fault, direct in zip(self.faults, self._direct, strict=True)
        ]
        for _, (fault, explanation) in sorted(
            zip(ranks, self.explained(), strict=True), key=lambda pair: pair[0]
        ):
            # A broken part is one GPU's. Broken software is one finding, however many GPUs met it.
            software = explanation is not None and explanation.side == "software"
            which = explanation.next_step if explanation and software else self._evidence.owner(fault.gpu)
            group = groups.setdefault((explanation.cause if explanation else "unexplained", which), [])
            group.append((replace(fault, count=counts[fault.error_and_place_key]), explanation))
        return sorted(map(self._finding, groups.values()), key=_rank)

    def _finding(self, group: Sequence[tuple[Fault, Explanation | None]]) -> Finding:
        faults = [fault for fault, _ in group]
        gpus = {self._evidence.owner(fault.gpu) for fault in faults}
        explanations = [explanation for _, explanation in group if explanation]
        if explanations:
            best = max(explanations, key=lambda each: (each.confidence == "certain", len(each.evidence)))
        else:
            best = unexplained(
                faults, self._inquiries_into(faults), self._evidence, self.has_hardware_fault(None)
            )
        quoted = _quoted(faults)
        return Finding(
            cause=best.cause,
            side=best.side,
            confidence=best.confidence,
            gpu=gpus.pop() if len(gpus) == 1 else None,
            evidence=[quoted[0], *best.evidence, *quoted[1:]],
            next_step=best.next_step,
        )

    def _inquiries_into(self, faults: Sequence[Fault]) -> list[InvestigationResults]:
        symptoms = {fault.error_and_conditions_key for fault in faults}
        investigations = self._evidence.investigations.values()
        return [
            each
            for each in investigations
            if each.fault.error_and_conditions_key in symptoms and each.number not in self.conclusions
        ]
