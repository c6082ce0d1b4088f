"""How a burn can go on testing the hardware around the software's faults."""

from collections import defaultdict

from stressgpu.diagnose.evidence import Evidence
from stressgpu.diagnose.findings import Diagnosis
from stressgpu.model.trials import DOCTOR, Setup, Workarounds


def workarounds(evidence: Evidence) -> Workarounds:
    variables: dict[str, str | None] = {}
    empty_cache, excluded_cases, without_cudnn = False, defaultdict(list), {}
    for fault, explanation in Diagnosis(evidence).explained():
        if explanation is None or explanation.side != "software":
            continue
        if explanation.fix:
            variables |= explanation.fix.variables
            empty_cache |= explanation.fix.empty_cache
        elif fault.workload == DOCTOR and explanation.cause != "cudnn-bug":
            # The doctor pins nothing, so pinned workers may well be spared a mismatch.
            if explanation.cause != "library-mismatch":
                without_cudnn[fault.gpu] = explanation.cause
        elif fault.case and fault.workload and explanation.cause != "gpu-memory-exhausted":
            excluded_cases[fault.workload].append(fault.case)
    return Workarounds(
        Setup(variables=tuple(variables.items()), empty_cache=empty_cache),
        dict(excluded_cases),
        without_cudnn,
    )
