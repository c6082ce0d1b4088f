"""Warnings about a text, and the reason to give when a text shows no failure."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from stressgpu.diagnose.error_text.clues import Clue, hint_clues
from stressgpu.diagnose.error_text.other_test_clues import describe_test
from stressgpu.diagnose.error_text.steps import step_for, with_cautions
from stressgpu.diagnose.error_text.steps.replay import how_to_replay
from stressgpu.diagnose.error_text.to_faults import symptom_of
from stressgpu.diagnose.error_text.to_installation_facts import installation_in
from stressgpu.diagnose.error_text.version_conflicts import version_conflicts
from stressgpu.diagnose.installation_checks.formatting import listed
from stressgpu.diagnose.installation_checks.kernel_log import kernel_log_checks
from stressgpu.diagnose.installation_checks.user_environment import variable_checks
from stressgpu.model.report import Finding, Notice
from stressgpu.model.text_facts import TextFacts

_MIN_WEIGHT_TO_WARN = 4
# The kinds of message that show a problem, but point to none of the causes.
OTHER_PROBLEMS = {
    "host-out-of-memory": Notice(
        None,
        "The host ran out of RAM. This is not a fault of the GPU or its libraries.",
        "Use smaller arrays or fewer data loader processes, or give the job more RAM and shared memory.",
    ),
    "inforom": Notice(
        None,
        "The driver cannot read the GPU's InfoROM, which stores its settings and its record of errors.",
        "Switch the machine off and on. If `nvidia-smi` still warns of it, tell the seller or provider.",
    ),
}
_WHY_HARMLESS = {
    "plan-failed": "PyTorch tried a cuDNN plan that does not support the operation, and then used another",
    "factory-registered": "two parts of TensorFlow or XLA register the same library, and the first is used",
    "numa-node": "the machine reports no NUMA node for the GPU, so TensorFlow uses node 0",
    "no-tensorrt": "TensorFlow needs TensorRT only for programs that convert a model to it",
}


def _other_problems(facts: TextFacts) -> list[Notice]:
    return [notice for kind, notice in OTHER_PROBLEMS.items() if kind in facts.messages]


def _harmless_notices(facts: TextFacts) -> list[Notice]:
    step = "You can ignore it. If the program fails, look for a later error."
    return [
        Notice(None, f'The warning "{words}" is harmless: {_WHY_HARMLESS[kind]}.', step)
        for kind, words in facts.harmless.items()
        if kind in _WHY_HARMLESS
    ]


def why_no_finding(facts: TextFacts) -> Notice:
    """Returns what to tell the user about a text that gave no finding."""
    if known := _other_problems(facts) or _harmless_notices(facts):
        return known[0]
    if facts.other_tests:
        message = f"The text shows that {listed(map(describe_test, facts.other_tests))}."
        return Notice(
            None, message, with_cautions("To test cuDNN and more of the GPU, run `stressgpu burn`.")
        )
    if facts.kernel_log and not facts.replayable:
        message = "The kernel log shows only errors that were corrected, are not fatal, or are routine."
        return Notice(
            None, message, "If a program failed, include its error and the earlier lines of the log."
        )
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
    # A next step gives the action of Xid 154, and a finding needs only one GPU's line for each earlier Xid.
    unused = tuple(
        message
        for message in facts.kernel_log
        if message.line not in used and not (findings and (message.recovery or message.caused_by))
    )
    installation = replace(installation_in(facts), kernel_log=unused)
    for check in (*kernel_log_checks(installation, ()), *variable_checks(facts.variables)):
        if check.status == "warning":
            yield Notice(None, check.message, check.next_step)
    yield from _other_problems(facts)
    if "host-out-of-memory" not in facts.messages and "host-allocation" in map(symptom_of, facts.failures):
        message = (
            "HOST_ALLOCATION_FAILED can mean that the host's memory ran out, but cuDNN also returns it for "
            "other errors."
        )
        yield Notice(None, message, "Watch `free -h` while the program fails.")
    if not findings:
        for clue in (*hint_clues(replace(facts, remarks={})), *version_conflicts(facts, ())):
            if isinstance(clue, Clue) and max(clue.weights.values()) >= _MIN_WEIGHT_TO_WARN:
                cause = max(clue.weights, key=clue.weights.__getitem__)
                yield Notice(None, clue.sentence, with_cautions(step_for(cause, facts)))
    yield from (each for each in _harmless_notices(facts) if findings or each != why_no_finding(facts))
    if findings and (facts.versions.other_cuda or facts.versions.other_drivers):
        message = (
            "The text names several versions of CUDA or the driver, so it may describe several machines."
        )
        yield Notice(None, message, "For a surer answer, give only the output of the machine that fails.")
    if facts.wrapped_at:
        message = f"The text seems to be wrapped at {facts.wrapped_at} columns, so its lines were joined."
        yield Notice(None, message, "Check the facts that were found, or give the original file.")
    if facts.abridged:
        message = "The text has too many different messages, so some in the middle were skipped."
        yield Notice(None, message, "Run again with only the part of the text around the first failure.")
