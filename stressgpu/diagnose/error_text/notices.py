"""Warnings about a text, and the reason to give when a text shows no failure."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from stressgpu.diagnose.error_text.clues import Clue, hint_clues
from stressgpu.diagnose.error_text.next_steps import how_to_replay, step_for
from stressgpu.diagnose.error_text.to_faults import symptom_of
from stressgpu.diagnose.error_text.to_installation_facts import installation_in
from stressgpu.diagnose.error_text.version_conflicts import version_conflicts
from stressgpu.diagnose.installation_checks.kernel_log import kernel_log_checks
from stressgpu.diagnose.installation_checks.user_environment import variable_checks
from stressgpu.model.report import Finding, Notice
from stressgpu.model.text_facts import TextFacts

_MIN_WEIGHT_TO_WARN = 4
_HOST_OUT_OF_MEMORY = Notice(
    None,
    "The host ran out of RAM. This is not a fault of the GPU or its libraries.",
    "Use smaller arrays or fewer data loader processes, or give the job more RAM and shared memory.",
)


def why_no_finding(facts: TextFacts) -> Notice:
    """Returns what to tell the user about a text that gave no finding."""
    if "host-out-of-memory" in facts.messages:
        return _HOST_OUT_OF_MEMORY
    if facts.replayable:
        message = "The text shows no failed call, but a call can succeed and still give a wrong result."
        return Notice(None, message, how_to_replay(facts))
    step = (
        "Include the whole error and the output of `nvidia-smi` and `sudo dmesg`, or run `stressgpu doctor` "
        "on the machine that failed."
    )
    return Notice(None, "The text shows no failure that stressgpu recognises.", step)


def text_warnings(facts: TextFacts, findings: Sequence[Finding]) -> Iterator[Notice]:
    """Yields the problems in the text that none of its findings uses as evidence."""
    used = " ".join(sentence for finding in findings for sentence in finding.evidence)
    unused = tuple(message for message in facts.kernel_log if message.line not in used)
    installation = replace(installation_in(facts), kernel_log=unused)
    for check in (*kernel_log_checks(installation, ()), *variable_checks(facts.variables)):
        if check.status == "warning":
            yield Notice(None, check.message, check.next_step)
    if "host-out-of-memory" in facts.messages:
        yield _HOST_OUT_OF_MEMORY
    elif "host-allocation" in map(symptom_of, facts.failures):
        message = (
            "HOST_ALLOCATION_FAILED can mean that the host's memory ran out, but cuDNN also returns it for "
            "other errors."
        )
        yield Notice(None, message, "Watch `free -h` while the program fails.")
    if not findings:
        for clue in (*hint_clues(replace(facts, remarks={})), *version_conflicts(facts, ())):
            if isinstance(clue, Clue) and max(clue.weights.values()) >= _MIN_WEIGHT_TO_WARN:
                cause = max(clue.weights, key=clue.weights.__getitem__)
                yield Notice(None, clue.sentence, step_for(cause, facts))
    if facts.abridged:
        message = "The text has too many different messages, so some in the middle were skipped."
        yield Notice(None, message, "Run again with only the part of the text around the first failure.")
