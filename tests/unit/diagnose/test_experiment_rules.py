"""The experiment rules. Each side needs positive evidence, so each rule is also tested with too little."""

import pytest
from msgspec.structs import replace

from stressgpu.model.cases import CoresCase, CpuCase, Engine, MemoryCase, TransferCase
from stressgpu.model.events import ExperimentRan, GpusInspected, TelemetrySample
from stressgpu.model.installation import GpuState, JitCache, MemoryUser
from stressgpu.model.trials import Setup
from tests.support.event_builders import answer, card, installed, report_of, verdicts
from tests.support.fault_builders import (
    CLEAN,
    CONV,
    EMPTY_CACHE,
    FAILS,
    GEMM,
    GOES_WRONG,
    NOT_RUN,
    OTHER_COPY,
    OTHER_CUDNN,
    PASSES,
    TOO_FEW,
    Change,
    investigation,
    lost_worker,
    no_handle,
    seen,
    status,
    under,
    unset,
    wrong,
)

UNEXPLAINED = ("inconclusive", "unexplained")
REPEATABLE = wrong(recurs_in_another_buffer=True)
SCATTERED = ("y at 0", "y at 64", "y at 8")
WRONG_GEMM = wrong("repeat", GEMM)
RANDOM_GEMM, RANDOM_CONV = (wrong("repeat", case, recurs_in_another_buffer=False) for case in (GEMM, CONV))
CUBLAS_ERROR = status("CUBLAS_STATUS_EXECUTION_FAILED", "cublasGemmEx", case=GEMM, workload="gemm")
CPU = wrong("cpu", CpuCase(), None, core=3)
COPIED, TO_PEER = (wrong("transfer", TransferCase(route=route)) for route in ("to-host", "to-peer"))
REPLAYS = [TelemetrySample(gpu="GPU-0", pcie_replays=count) for count in (0, 40)]
HOT = TelemetrySample(gpu="GPU-0", clock_events=0x20, celsius=92)
LOADER = Change(setup=Setup(variables=(("LD_PRELOAD", None),)))
OTHER_VERSION_PASSES = {"copy": OTHER_COPY, "engine": PASSES, "no_cudnn": PASSES}
NEVER_WORKED = {"idle": [("GPU-0", "conv"), ("GPU-1", "conv")]}

SOFTWARE = {
    "cudnn-bug/another-version-passes": investigation(
        wrong(), "x.", places=SCATTERED, **OTHER_VERSION_PASSES
    ),
    "cudnn-bug/every-gpu-alike": investigation(
        wrong(), places=SCATTERED, gpu=FAILS, engine=PASSES, no_cudnn=PASSES
    ),
    "cudnn-bug/fixed-place": investigation(
        REPEATABLE, copy=NOT_RUN, gpu=NOT_RUN, engine=PASSES, no_cudnn=PASSES
    ),
    "cudnn-bug/when-shared": investigation(
        under(status(), processes=4), "x.", gpu=FAILS, copy=OTHER_COPY, no_cudnn=PASSES, one_process=PASSES
    ),
    "cudnn-bug/crash": investigation(lost_worker("crash"), **OTHER_VERSION_PASSES),
    "library-mismatch/loader": investigation(status(), loader=LOADER, cache=FAILS, gpu=FAILS),
    "jit-cache/empty-cache": investigation(
        status("INTERNAL_ERROR"), loader=FAILS, cache=EMPTY_CACHE, gpu=FAILS
    ),
    "application-bug/variable": investigation(
        status(), variable=unset("CUDNN_ERRATA_JSON_FILE"), cache=FAILS
    ),
}
HARDWARE = {
    "gpu-compute-fault/follows-the-gpu": investigation(status(), "x.", gpu=PASSES, copy=FAILS, cache=FAILS),
    "gpu-compute-fault/though-another-version-passes": investigation(
        wrong(), gpu=PASSES, **OTHER_VERSION_PASSES
    ),
    "gpu-compute-fault/wrong-without-cudnn": [
        *investigation(wrong(), places=SCATTERED, gpu=NOT_RUN, engine=PASSES, no_cudnn=GOES_WRONG),
        *seen(RANDOM_GEMM),
    ],
    "gpu-compute-fault/only-under-load": investigation(status(), gpu=NOT_RUN, no_cudnn=FAILS, light=PASSES),
    "gpu-compute-fault/both-libraries-in-the-burn": [
        *investigation(CUBLAS_ERROR, "x.", gpu=NOT_RUN, light=PASSES),
        *seen(status()),
    ],
    "gpu-compute-fault/several-multiprocessors-intermittently": investigation(
        wrong("cores", CoresCase(unit="fp32")), "x.", {**CLEAN, "multiprocessors": True}, gpu=NOT_RUN
    ),
    "gpu-memory-fault/sweep-follows-the-gpu": investigation(
        lost_worker("hang", MemoryCase(step="sweep", share=0.9)), "x.", gpu=PASSES
    ),
    "thermal/only-when-hot": [HOT, *investigation(WRONG_GEMM, gpu=PASSES, light=PASSES)],
    "power/steady-passes": investigation(under(WRONG_GEMM, period=0.1), "x.", gpu=PASSES, steady=PASSES),
    "power/pulsed-cudnn-and-cublas": [
        *investigation(under(wrong(), period=0.1), no_cudnn=GOES_WRONG, steady=PASSES),
        *seen(RANDOM_GEMM),
    ],
    "power/alone-passes": [*investigation(WRONG_GEMM, gpu=FAILS, alone=PASSES), *seen(RANDOM_CONV)],
    "pcie/replays": [*REPLAYS, *investigation(COPIED, gpu=NOT_RUN)],
    "pcie/follows-the-gpu": investigation(COPIED, gpu=PASSES),
    "pcie/peer-with-replays": [*REPLAYS, *investigation(TO_PEER, "x.", gpu=NOT_RUN)],
    "host-fault/one-core": investigation(CPU, core=PASSES),
    "host-fault/intermittently": investigation(CPU, "x.", core=FAILS),
}
NOT_ENOUGH_EVIDENCE = {
    "another-algorithm-alone": investigation(wrong(), engine=PASSES, api=PASSES, no_cudnn=PASSES),
    "another-algorithm-and-moving-errors": investigation(
        REPEATABLE, places=SCATTERED, engine=PASSES, no_cudnn=PASSES
    ),
    "one-place-but-one-buffer": investigation(
        wrong(recurs_in_another_buffer=False), engine=PASSES, no_cudnn=PASSES
    ),
    "no-part-tested": investigation(REPEATABLE, parts={}, **OTHER_VERSION_PASSES),
    **{
        f"{part}-test-failed": investigation(REPEATABLE, parts={**CLEAN, part: True}, **OTHER_VERSION_PASSES)
        for part in CLEAN
    },
    **{
        f"{part}-not-tested": investigation(
            REPEATABLE, parts={name: False for name in CLEAN if name != part}, **OTHER_VERSION_PASSES
        )
        for part in CLEAN
    },
    "cublas-fails-too": investigation(status(), copy=OTHER_COPY, no_cudnn=FAILS),
    "cublas-not-run": investigation(REPEATABLE, **{**OTHER_VERSION_PASSES, "no_cudnn": NOT_RUN}),
    "cublas-barely-run": investigation(REPEATABLE, **{**OTHER_VERSION_PASSES, "no_cudnn": TOO_FEW}),
    "identical-gpu-barely-run": investigation(REPEATABLE, gpu=TOO_FEW, **OTHER_VERSION_PASSES),
    "set-up-not-ruled-out": investigation(status(), cache=TOO_FEW, **OTHER_VERSION_PASSES),
    "every-gpu-and-every-algorithm": investigation(
        status(), gpu=FAILS, copy=FAILS, engine=FAILS, no_cudnn=PASSES
    ),
    "every-gpu-and-without-cudnn": investigation(wrong(), "x.", gpu=FAILS, no_cudnn=GOES_WRONG),
    "too-few-tries-of-another-version": investigation(status(), blocks=(3, 1), **OTHER_VERSION_PASSES),
    "too-few-tries-of-a-gpu": investigation(status(), blocks=(3, 1), gpu=PASSES),
    "too-few-tries-of-a-cache": investigation(status(), blocks=(3, 1), cache=EMPTY_CACHE),
    "too-rare": investigation(status(), "x.......", gpu=PASSES),
    "fewer-calls-at-a-light-load": investigation(CUBLAS_ERROR, light=Change(calls=1)),
    "fewer-calls-with-another-version": investigation(status(), copy=Change(calls=1), no_cudnn=PASSES),
    "fewer-calls-on-a-gpu": investigation(status(), gpu=Change(calls=1)),
    "gone-before-the-change": investigation(status(), "x" * 12 + "." * 24, blocks=(12, 12, 12), gpu=PASSES),
    "a-fix-that-an-identical-gpu-does-not-need": investigation(status(), cache=EMPTY_CACHE, gpu=PASSES),
    "follows-a-gpu-on-an-untested-host": investigation(status(), parts={}, gpu=PASSES),
    "no-handle-on-one-gpu": investigation(no_handle(), gpu=PASSES, no_cudnn=FAILS),
    "no-handle-intermittently-on-one-gpu": investigation(
        no_handle(input_seed=1), "x.", gpu=PASSES, **OTHER_VERSION_PASSES
    ),
    "no-handle-unless-alone": investigation(no_handle(), "x.", no_cudnn=FAILS, alone=PASSES),
    "no-allocation-on-one-gpu": investigation(
        status("cudaErrorMemoryAllocation", "cudaMalloc"), "x.", gpu=PASSES
    ),
    "a-hang-at-start-up-intermittently-on-one-gpu": investigation(
        lost_worker("hang", None), "x.", gpu=PASSES
    ),
    "a-race-that-a-light-load-avoids": [HOT, *investigation(wrong(), "x.", no_cudnn=PASSES, light=PASSES)],
    "a-race-that-a-steady-load-avoids": investigation(
        under(wrong(), period=0.1), no_cudnn=PASSES, steady=PASSES
    ),
    "cublas-alone-needs-a-heavy-load": investigation(CUBLAS_ERROR, "x.", gpu=NOT_RUN, light=PASSES),
    "cublas-alone-varies": investigation(WRONG_GEMM, "x.", gpu=NOT_RUN),
    "cublas-alone-needs-pulses": investigation(under(WRONG_GEMM, period=0.1), "x.", steady=PASSES),
    "cublas-alone-needs-every-gpu": investigation(WRONG_GEMM, gpu=FAILS, alone=PASSES),
    "cublas-always-wrong": investigation(WRONG_GEMM, gpu=NOT_RUN, light=FAILS),
    "both-under-a-preload": [
        installed(variables={"LD_PRELOAD": "a.so"}),
        *investigation(WRONG_GEMM, "x.", places=SCATTERED),
        *seen(RANDOM_CONV),
    ],
    "a-peer-with-no-replays": investigation(TO_PEER, "x.", gpu=PASSES),
    "a-transfer-on-every-gpu": investigation(COPIED, "x.", gpu=FAILS),
    "a-transfer-with-a-failed-host-test": [
        *REPLAYS,
        *investigation(COPIED, "x.", {**CLEAN, "host": True}, gpu=PASSES),
    ],
    "every-core-always": investigation(CPU, core=FAILS),
    "one-wrong-convolution": investigation(wrong(), ".", gpu=PASSES, **OTHER_VERSION_PASSES),
    **{
        f"one-{kind}": investigation(lost_worker(kind), ".", gpu=PASSES, **OTHER_VERSION_PASSES)
        for kind in ("crash", "hang")
    },
    **{
        f"one-{kind}-of-the-host": investigation(lost_worker(kind, CpuCase(), None), ".")
        for kind in ("crash", "hang")
    },
}


@pytest.mark.parametrize("name", SOFTWARE)
def test_experiments_that_show_a_software_cause(name):
    assert answer(report_of(*SOFTWARE[name])) == ("software", name.split("/")[0])


@pytest.mark.parametrize("name", HARDWARE)
def test_experiments_that_show_a_hardware_cause(name):
    report, cause = report_of(*HARDWARE[name]), name.split("/")[0]
    assert answer(report) == ("hardware", cause)
    assert verdicts(report) == ["hardware", "pass", "pass"][:: -1 if cause == "host-fault" else 1]


@pytest.mark.parametrize("name", NOT_ENOUGH_EVIDENCE)
def test_incomplete_evidence_is_inconclusive(name):
    assert answer(report_of(*NOT_ENOUGH_EVIDENCE[name])) == UNEXPLAINED


def test_the_large_3d_convolution_that_one_version_gets_wrong_is_a_cudnn_bug_on_one_gpu():
    report = report_of(
        *investigation(REPEATABLE, cache=FAILS, gpu=NOT_RUN, light=FAILS, **OTHER_VERSION_PASSES),
        gpus=[card()],
    )
    (finding,) = report.findings
    assert (report.exit_code, finding.cause, finding.confidence) == (4, "cudnn-bug", "certain")
    assert f"--cudnn {OTHER_CUDNN}" in finding.next_step
    assert any(OTHER_CUDNN in sentence and "0 of 24" in sentence for sentence in finding.evidence)
    assert {each.change: each.outcome for each in report.experiments} == {
        **dict.fromkeys(("again", "nothing", "cache", "light"), "fails"),
        **dict.fromkeys(("copy", "engine", "no-cudnn", *CLEAN), "passes"),
        "gpu": "not-run",
    }


@pytest.mark.parametrize("side", ["software", "hardware"])
def test_an_unfinished_investigation_never_names_the_wrong_side(side):
    lines = investigation(
        REPEATABLE, gpu=FAILS if side == "software" else PASSES, blocks=(3, 3, 6), **OTHER_VERSION_PASSES
    )
    found = {report_of(*lines[:kept]).verdict for kept in range(1, len(lines) + 1)}
    assert found == {"inconclusive", side}


@pytest.mark.parametrize("difference", [{"name": "Other"}, {"multiprocessors": 50}, {"display": True}])
def test_a_pass_on_a_different_kind_of_gpu_is_no_evidence_of_a_hardware_fault(difference):
    gpus = [card(0), card(1, **difference)]
    assert answer(report_of(*investigation(status(), gpu=PASSES), gpus=gpus)) == UNEXPLAINED
    assert answer(report_of(*investigation(REPEATABLE, gpu=PASSES, **OTHER_VERSION_PASSES), gpus=gpus)) == (
        "software",
        "cudnn-bug",
    )


def test_a_pass_on_an_idle_gpu_is_no_evidence_against_a_shared_gpu():
    shared = GpusInspected(states=(GpuState(uuid="GPU-0", holders=(MemoryUser(pid=42),)),))
    assert answer(report_of(shared, *investigation(status(), gpu=PASSES))) == UNEXPLAINED


def test_one_gpus_hardware_tests_do_not_count_for_another_gpu():
    first = investigation(replace(lost_worker("hang"), gpu="GPU-1"), ".")
    report = report_of(*first, *investigation(REPEATABLE, parts={}, number=2, **OTHER_VERSION_PASSES))
    assert verdicts(report) == ["inconclusive", "inconclusive", "pass"]


@pytest.mark.parametrize(
    ("changes", "run", "expected"),
    [
        ({"gpu": FAILS, "no_cudnn": FAILS}, NEVER_WORKED, ("software", "driver-state")),
        ({"gpu": FAILS, "no_cudnn": FAILS}, {}, UNEXPLAINED),
        ({"gpu": FAILS, "no_cudnn": FAILS, "parts": {}}, NEVER_WORKED, UNEXPLAINED),
        ({"gpu": FAILS, "no_cudnn": PASSES}, NEVER_WORKED, UNEXPLAINED),
        ({"gpu": NOT_RUN, "no_cudnn": FAILS}, NEVER_WORKED, UNEXPLAINED),
    ],
    ids=["stuck", "worked-before", "host-untested", "cublas-starts", "one-gpu"],
)
def test_the_driver_is_stuck_if_nothing_starts_on_any_gpu(changes, run, expected):
    assert answer(report_of(*investigation(no_handle(), **changes), **run)) == expected


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"loader": LOADER}, "LD_PRELOAD"),
        ({"cache": EMPTY_CACHE}, "mv '/my cache' "),
        ({"variable": unset("CUDNN_ERRATA_JSON_FILE")}, "unset CUDNN_ERRATA_JSON_FILE"),
        ({"baseline": "."}, "--minutes"),
        ({"gpu": TOO_FEW}, "--triage-minutes"),
        ({"copy": NOT_RUN, "engine": PASSES}, "--cudnn"),
        ({"copy": FAILS, "gpu": NOT_RUN}, "another machine"),
    ],
)
def test_the_next_step_is_the_fix_or_the_experiment_that_would_find_the_cause(changes, words):
    facts = installed(variables={"LD_PRELOAD": "a.so"}, cache=JitCache(path="/my cache"))
    assert words in report_of(facts, *investigation(status(), **changes)).findings[0].next_step


def test_an_unexplained_finding_says_which_experiment_could_not_be_run():
    (finding,) = report_of(*investigation(status(), gpu=NOT_RUN, engine=PASSES)).findings
    assert any("not run" in each and NOT_RUN.problem in each for each in finding.evidence)


def test_an_unexplained_finding_does_not_mix_the_results_of_two_faults():
    never_again = investigation(wrong(), baseline=".")
    recurring = investigation(WRONG_GEMM, number=2, light=FAILS)
    [alone], [both] = report_of(*recurring).findings, report_of(*never_again, *recurring).findings
    assert "Triage examined 2 faults" in both.evidence[1] and GEMM.label in both.evidence[1]
    assert both.evidence[2:-1] == alone.evidence[1:]


@pytest.mark.parametrize(
    ("other", "expected"),
    [
        (REPEATABLE, ("software", "cudnn-bug")),
        (replace(REPEATABLE, case=replace(CONV, engine=Engine(0))), (*UNEXPLAINED, "cudnn-bug")),
        (replace(REPEATABLE, case=replace(CONV, api="graph")), (*UNEXPLAINED, "cudnn-bug")),
        (under(REPEATABLE, period=0.1), ("software", "cudnn-bug")),
        (wrong(recurs_in_another_buffer=False), (*UNEXPLAINED, "cudnn-bug")),
        (wrong(buffer_fails_pattern_test=True), ("hardware", "gpu-memory-fault")),
    ],
    ids=["a-repeat", "another-algorithm", "another-api", "pulsed", "intermittent", "a-bad-buffer"],
)
def test_a_cudnn_bug_does_not_hide_another_fault_of_the_same_identity(other, expected):
    assert other.error_and_place_key == REPEATABLE.error_and_place_key
    assert answer(report_of(*investigation(REPEATABLE, **OTHER_VERSION_PASSES), *seen(other))) == expected


@pytest.mark.parametrize(("engine", "verdict"), [(1, "software"), (0, "inconclusive")])
def test_a_race_explains_a_fault_that_recurred_at_once_only_in_its_own_algorithm(engine, verdict):
    race = investigation(RANDOM_CONV, "x.", places=SCATTERED, copy=OTHER_COPY, no_cudnn=PASSES, engine=FAILS)
    recurred = replace(REPEATABLE, case=replace(CONV, engine=Engine(engine)))
    assert report_of(*race, *seen(recurred)).verdict == verdict


def test_a_fix_does_not_explain_a_fault_that_occurs_with_the_fix_applied():
    lines = [*investigation(status(), cache=EMPTY_CACHE), *seen(under(status(), setup=EMPTY_CACHE.setup))]
    assert answer(report_of(*lines)) == (*UNEXPLAINED, "jit-cache")


def test_a_cudnn_bug_holds_for_the_same_fault_on_another_gpu():
    report = report_of(
        *investigation(REPEATABLE, gpu=FAILS, **OTHER_VERSION_PASSES), *seen(replace(REPEATABLE, gpu="GPU-1"))
    )
    assert (answer(report), verdicts(report)) == (("software", "cudnn-bug"), ["software", "software", "pass"])


def test_one_gpus_hardware_fault_does_not_explain_a_fault_on_another():
    lines = [*investigation(status(), gpu=PASSES), *seen(status(gpu="GPU-2"))]
    assert verdicts(report_of(*lines, gpus=map(card, range(3)))) == [
        "hardware",
        "pass",
        "inconclusive",
        "pass",
    ]


def test_the_search_and_the_baseline_are_told_apart_whatever_description_the_journal_stored():
    loaded = ExperimentRan(
        inquiry=1, change="again", subject="company", description="old", gpu="GPU-0", tries=3
    )
    report = report_of(*investigation(status(), blocks=(3, 3), gpu=TOO_FEW), loaded)
    assert {
        "The same work, repeated until its first failure: failed in 1 of 1 try.",
        "The same work with the other GPUs under load, repeated until its first failure: "
        "failed in 0 of 3 tries.",
        "Baseline (nothing changed): failed in 6 of 6 tries.",
    } <= set(report.findings[0].evidence)
    descriptions = {each.change: each.description for each in report.experiments}
    assert descriptions["nothing"] == "baseline (nothing changed)"
