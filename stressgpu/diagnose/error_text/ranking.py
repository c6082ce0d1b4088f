"""Puts the causes in order: first those with positive evidence, then those that the text leaves open."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from stressgpu.diagnose.error_text import possible_causes
from stressgpu.diagnose.error_text.cause_weights import STRONG
from stressgpu.diagnose.error_text.next_steps import how_to_replay, step_for
from stressgpu.diagnose.error_text.possible_causes import Lead
from stressgpu.diagnose.error_text.proven_causes import proofs
from stressgpu.diagnose.error_text.version_conflicts import conflicts
from stressgpu.diagnose.explanation import Explanation
from stressgpu.diagnose.xids import HARDWARE_XIDS
from stressgpu.model.causes import SIDES, Confidence
from stressgpu.model.report import Finding
from stressgpu.model.text_facts import TextFacts

_MOST_OPEN, _MOST_BESIDE_A_PROOF, _MOST_SENTENCES = 4, 2, 5
_LEAST_WEIGHT = 1.5
# One failure often shows in several ways, so only its most telling symptom counts in full.
_FURTHER_SYMPTOMS = 0.3
# A fault that comes and goes can produce any one message.
_ERRATIC = {"intermittent", "errors-vary", "one-card", "follows-the-card"}
_RETOLD = {"told-lost", "told-ecc", "told-link"}


@dataclass
class _Suspect:
    cause: str
    weight: float
    sentences: list[str]
    proofs: list[Explanation] = field(default_factory=list)

    @property
    def is_certain(self) -> bool:
        return any(proof.confidence == "certain" for proof in self.proofs)

    @property
    def rank(self) -> tuple[bool, bool, bool, bool, float]:
        """A broken card can cause any other fault, and a broken set-up can hide a GPU."""
        proved = bool(self.proofs)
        side = SIDES[self.cause] if proved else None
        return proved, side == "hardware", side == "software", self.is_certain, self.weight


def _weigh(cause: str, symptoms: Sequence[Lead], hints: Sequence[Lead]) -> _Suspect:
    def behind(found: Sequence[Lead]) -> list[Lead]:
        return sorted(
            (lead for lead in found if cause in lead.weights), key=lambda lead: -lead.weights[cause]
        )

    shown = behind(symptoms)
    hinted = [lead for lead in behind(hints) if shown or lead.weights[cause] >= STRONG]
    weight = sum(lead.weights[cause] * (_FURTHER_SYMPTOMS if at else 1) for at, lead in enumerate(shown))
    weight += sum(lead.weights[cause] for lead in hinted)
    sentences = [lead.sentence for lead in (*shown[:2], *hinted) if lead.weights[cause] > 0]
    return _Suspect(cause, round(weight, 3), sentences)


def _finding(suspect: _Suspect, unrivalled: bool, facts: TextFacts) -> Finding:
    shown = sorted(suspect.proofs, key=lambda proof: proof.confidence != "certain")
    sentences = [sentence for proof in shown for sentence in proof.evidence]
    confidence: Confidence = "certain" if suspect.is_certain and unrivalled else "likely"
    return Finding(
        cause=suspect.cause,
        side=SIDES[suspect.cause],
        confidence=confidence if shown else "possible",
        gpu=None,
        evidence=list(dict.fromkeys((*sentences, *suspect.sentences)))[:_MOST_SENTENCES],
        next_step=shown[0].next_step if shown else step_for(suspect.cause, facts),
    )


def _say_once(found: Sequence[Finding]) -> None:
    """Every open cause rests on the same failure, so each keeps only what is its own."""
    for finding in found[1:]:
        if finding.confidence == "possible":
            own = [sentence for sentence in finding.evidence if sentence not in found[0].evidence]
            finding.evidence = own or ["The same failure is known to come from this too."]


def _cannot_tell(facts: TextFacts) -> Finding:
    sentence = "The text cannot tell which cause it is: sound and faulty machines both fail in this way."
    step = "Run `stressgpu doctor` where it failed, which checks the set-up in seconds. "
    if facts.replayable or facts.failures:
        step += f"{how_to_replay(facts)} "
    step += "`stressgpu burn` tests the hardware."
    return Finding(
        cause="unexplained",
        side="unknown",
        confidence="possible",
        gpu=None,
        evidence=[sentence],
        next_step=step,
    )


def findings(facts: TextFacts) -> list[Finding]:
    symptoms = possible_causes.symptoms(facts)
    clashes = list(conflicts(facts, symptoms))
    proved = [*proofs(facts), *(each for each in clashes if isinstance(each, Explanation))]
    if not (symptoms or proved):
        return []
    hints = [*possible_causes.hints(facts), *(each for each in clashes if isinstance(each, Lead))]
    suspects = {cause: _weigh(cause, list(symptoms.values()), hints) for cause in SIDES}
    for proof in proved:
        suspects[proof.cause].proofs.append(proof)
    ranked = sorted(suspects.values(), key=lambda suspect: suspect.rank, reverse=True)
    shown = [suspect for suspect in ranked if suspect.proofs]
    left_open = [suspect for suspect in ranked if not suspect.proofs and suspect.weight >= _LEAST_WEIGHT]
    doubted = (_ERRATIC | _RETOLD) & set(facts.remarks) or HARDWARE_XIDS.keys() & facts.xids_mentioned
    unrivalled = len(shown) == 1 and not doubted
    room = _MOST_OPEN if not shown else 0 if unrivalled and shown[0].is_certain else _MOST_BESIDE_A_PROOF
    found = [_finding(suspect, unrivalled, facts) for suspect in (*shown, *left_open[:room])]
    _say_once(found)
    return found if shown else [*found, _cannot_tell(facts)]
