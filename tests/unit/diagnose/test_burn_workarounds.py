"""A burn works around software faults, and no others, so that it can continue to test the hardware."""

import pytest
from msgspec.structs import replace

from stressgpu.diagnose.burn_workarounds import workarounds
from stressgpu.model.events import LibrariesMapped
from stressgpu.model.faults import Fault
from stressgpu.model.machine import MIB
from stressgpu.model.trials import Setup, Workarounds
from tests.support.event_builders import CUDNN, card, evidence_of, installed, journal
from tests.support.fault_builders import (
    CONV,
    EMPTY_CACHE,
    OTHER_COPY,
    PASSES,
    investigation,
    no_handle,
    seen,
    status,
    unset,
    wrong,
)

FORCED = installed(variables={"CUDA_FORCE_PTX_JIT": "1"})
UNFORCED = unset("CUDA_FORCE_PTX_JIT")
FIRST_CALL = status(workload="doctor")
BUG = {"copy": OTHER_COPY, "engine": PASSES, "no_cudnn": PASSES}

RUNS = {
    "no-fault": ([], Workarounds()),
    "unexplained": (investigation(wrong(), engine=PASSES), Workarounds()),
    "hardware": (investigation(wrong(), gpu=PASSES, **BUG), Workarounds()),
    "provoked": (seen(status("SUBLIBRARY_VERSION_MISMATCH", provoked=True)), Workarounds()),
    "cudnn-bug": (investigation(wrong(), **BUG), Workarounds(excluded_cases={"conv": [CONV]})),
    "cudnn-bug-and-another-fault": (
        [*investigation(wrong(), **BUG), *seen(wrong(case=replace(CONV, api="graph")))],
        Workarounds(excluded_cases={"conv": [CONV]}),
    ),
    "cache": (investigation(status(), cache=EMPTY_CACHE), Workarounds(Setup(empty_cache=True))),
    "unproved-cache": (investigation(status(), blocks=(3,), cache=EMPTY_CACHE), Workarounds()),
    "variable": ([FORCED, *investigation(FIRST_CALL, variable=UNFORCED)], Workarounds(UNFORCED.setup)),
    "two-fixes": (
        [
            FORCED,
            *investigation(FIRST_CALL, variable=UNFORCED),
            *investigation(wrong(), number=2, cache=EMPTY_CACHE),
        ],
        Workarounds(replace(UNFORCED.setup, empty_cache=True)),
    ),
    "a-mismatch-that-workers-avoid": (seen(no_handle("SUBLIBRARY_VERSION_MISMATCH")), Workarounds()),
    "memory-that-may-become-free": (seen(status("INTERNAL_ERROR", free_bytes=7 * MIB)), Workarounds()),
    "no-cudnn-at-all": (
        seen(Fault(kind="status", call="dlopen", workload="doctor", detail="No such file.")),
        Workarounds(without_cudnn={None: "library-missing"}),
    ),
}


@pytest.mark.parametrize("name", RUNS)
def test_each_run_gets_the_expected_workarounds(name):
    lines, expected = RUNS[name]
    assert workarounds(evidence_of(journal(*lines))) == expected


def test_only_the_gpu_that_is_too_old_runs_without_cudnn():
    lines = [LibrariesMapped(version="9.19.0", files=(CUDNN,)), *seen(FIRST_CALL)]
    found = workarounds(evidence_of(journal(*lines, gpus=[card(capability=61), card(1)])))
    assert found == Workarounds(without_cudnn={"GPU-0": "arch-unsupported"})


def test_a_cudnn_bug_in_the_first_calls_leaves_the_rest_of_cudnn_to_be_tested():
    assert workarounds(evidence_of(journal(*investigation(FIRST_CALL, **BUG)))).without_cudnn == {}
