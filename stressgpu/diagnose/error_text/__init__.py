"""From what a pasted text says to its likely causes."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from stressgpu.diagnose.error_text import to_faults
from stressgpu.diagnose.error_text.fact_list import listing
from stressgpu.diagnose.error_text.next_steps import how_to_replay, step_for
from stressgpu.diagnose.error_text.possible_causes import Lead, hints
from stressgpu.diagnose.error_text.proven_causes import card_reports
from stressgpu.diagnose.error_text.ranking import findings
from stressgpu.diagnose.error_text.version_conflicts import conflicts
from stressgpu.diagnose.installation_checks.kernel_log import kernel_log_checks
from stressgpu.diagnose.installation_checks.user_environment import variable_checks
from stressgpu.model.report import Cudnn, Finding, Notice, Report, Verdict
from stressgpu.model.text_facts import TextFacts

_WORTH_A_WARNING = 4
_HOST_RAN_OUT = Notice(
    None,
    "The host ran out of its own memory, which is no fault of the GPU or its libraries.",
    "Use smaller arrays or fewer loader processes, or allow the job more RAM and shared memory.",
)


def _verdict(found: Sequence[Finding]) -> Verdict:
    """Never a pass: a text that shows nothing wrong has tested nothing."""
    if not found or (found[0].cause == "no-gpu" and found[0].confidence != "possible"):
        return "incomplete"
    first = found[0]
    return "inconclusive" if first.confidence == "possible" or first.side == "unknown" else first.side


def _nothing_shown(facts: TextFacts) -> Notice:
    if to_faults.host_ran_out(facts):
        return _HOST_RAN_OUT
    if facts.replayable:
        message = "The text shows no call failing, but a call can succeed with a wrong result."
        return Notice(None, message, how_to_replay(facts))
    message = "The text shows no failure that stressgpu knows."
    step = (
        "Give the whole error, with `nvidia-smi` and `sudo dmesg`, or run `stressgpu doctor` where it failed."
    )
    return Notice(None, message, step)


def _warnings(facts: TextFacts, found: Sequence[Finding]) -> Iterator[Notice]:
    """What is amiss, and is not yet evidence for a finding."""
    said = " ".join(sentence for finding in found for sentence in finding.evidence)
    unused = tuple(message for message in facts.kernel_log if message.line not in said)
    installation = replace(to_faults.circumstances(facts).installation, kernel_log=unused)
    for check in (*kernel_log_checks(installation, ()), *variable_checks(facts.variables)):
        if check.status == "warning":
            yield Notice(None, check.message, check.next_step)
    if found and to_faults.host_ran_out(facts):
        yield _HOST_RAN_OUT
    elif "host-allocation" in map(to_faults.symptom_of, facts.failures):
        message = "That status can mean that the host's memory ran out, but cuDNN has other uses for it too."
        yield Notice(None, message, "Watch `free -h` as it fails.")
    if not found:
        for lead in (*hints(replace(facts, remarks={})), *conflicts(facts, ())):
            if isinstance(lead, Lead) and max(lead.weights.values()) >= _WORTH_A_WARNING:
                cause = max(lead.weights, key=lead.weights.__getitem__)
                yield Notice(None, lead.sentence, step_for(cause, facts))
    if facts.abridged:
        message = "The text has so many different messages that some in its middle were passed over."
        yield Notice(None, message, "Give only the part around the first failure.")


def with_text(report: Report, facts: TextFacts) -> Report:
    found = findings(facts)
    verdict = _verdict(found)
    return replace(
        report,
        verdict=verdict,
        host=replace(report.host, verdict="incomplete"),
        findings=found,
        shortfalls=[*report.shortfalls, *([] if found else [_nothing_shown(facts)])],
        warnings=[*report.warnings, *_warnings(facts, found)],
        faults=[*(fault for fault, _ in to_faults.faults(facts)), *card_reports(facts)],
        facts=listing(facts),
        driver=facts.versions.driver,
        cudnn=Cudnn(facts.versions.cudnn, [], []),
        variables=facts.variables,
    )
