"""Decides whether the cause that experiments found for one fault also explains another, similar fault."""

from stressgpu.diagnose.experiment_results import InvestigationResults
from stressgpu.diagnose.rule_result import RuleResult
from stressgpu.model.faults import Fault

_ONE_STEADY_PROCESS = (False, False)  # as a `Fault.load_key`: the GPU is not shared, and the load is steady


def covers(investigation: InvestigationResults, explanation: RuleResult, fault: Fault) -> bool:
    """Returns whether the explanation that an investigation proved for its fault also explains `fault`."""
    investigated = investigation.fault
    same_setup = fault.conditions.setup == investigated.conditions.setup
    if explanation.fix and fault.gpu is None and fault.in_cudnn:
        return same_setup
    if explanation.side == "software" and investigated.recurs and fault.recurs is False:
        return False  # a fault that occurs every time must not hide an intermittent fault
    always_fails_alone = investigated.load_key == _ONE_STEADY_PROCESS and not investigation.sometimes_passed
    if explanation.fix and always_fails_alone:
        # Work that always fails in one steady process also fails under any other load.
        return fault.error_key == investigated.error_key and same_setup
    if explanation.cause == "cudnn-bug":
        return _cudnn_bug_covers(investigation, fault)
    return fault.error_and_conditions_key == investigated.error_and_conditions_key and (
        explanation.fix is not None or fault.gpu == investigated.gpu
    )


def _cudnn_bug_covers(investigation: InvestigationResults, fault: Fault) -> bool:
    """Returns whether `fault` is the same error under the same load, in work that the bug is known to affect.

    The experiments show how much of cuDNN is affected: one engine, one API, one operation, or everything.
    """
    investigated = investigation.fault
    (shared, pulsed), (was_shared, was_pulsed) = fault.load_key, investigated.load_key
    if fault.error_key != investigated.error_key or pulsed != was_pulsed or (was_shared and not shared):
        return False
    if investigation.changing("engine") and not investigation.having("fails", "engine"):
        return fault.algorithm == investigated.algorithm
    other_api_failed = bool(investigation.having("fails", "api"))
    if investigation.changing("api") and not other_api_failed:
        return fault.algorithm[:2] == investigated.algorithm[:2]  # the same operation and API
    affects_everything = fault.mismatch is None or (other_api_failed and fault.recurs is not False)
    return affects_everything or fault.algorithm[:1] == investigated.algorithm[:1]  # the same operation
