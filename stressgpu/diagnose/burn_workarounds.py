"""Chooses how a burn avoids software faults, so that it can continue to test the hardware."""

from collections import defaultdict

from stressgpu.diagnose.evidence import Evidence
from stressgpu.diagnose.findings import Diagnosis
from stressgpu.model.trials import DOCTOR, Setup, Workarounds


def workarounds(evidence: Evidence) -> Workarounds:
    """Returns the setup changes to apply, the cases to exclude, and the GPUs that cannot use cuDNN."""
    variables: dict[str, str | None] = {}
    empty_cache, excluded_cases, without_cudnn = False, defaultdict(list), {}
    for fault, explanation in Diagnosis(evidence).explained():
        if explanation is None or explanation.side != "software":
            continue
        if explanation.fix:
            variables |= explanation.fix.variables
            empty_cache |= explanation.fix.empty_cache
        elif fault.workload == DOCTOR and explanation.cause != "cudnn-bug":
            # The preflight check lets the loader choose cuDNN's sub-libraries. Workers load them by
            # path, so a mismatch may not affect them.
            if explanation.cause != "library-mismatch":
                without_cudnn[fault.gpu] = explanation.cause
        elif fault.case and fault.workload and explanation.cause != "gpu-memory-exhausted":
            excluded_cases[fault.workload].append(fault.case)
    return Workarounds(
        Setup(variables=tuple(variables.items()), empty_cache=empty_cache),
        dict(excluded_cases),
        without_cudnn,
    )
