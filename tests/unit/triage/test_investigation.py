"""Triage and the verdict together, against faults that the simulator does not have."""

import itertools

import pytest

from stressgpu.model.cases import ConvForward, CoresCase, CpuCase
from stressgpu.model.causes import SIDES
from stressgpu.model.events import GpusInspected, TelemetrySample
from stressgpu.model.faults import OUT_OF_MEMORY, Fault
from stressgpu.model.installation import GpuState, MemoryUser
from stressgpu.model.machine import MIB
from tests.support.event_builders import causes, verdicts
from tests.support.fake_triage_machine import (
    ALWAYS,
    BUDGET,
    SOMETIMES,
    USUAL_ENGINE,
    burn,
    crash,
    hang,
    pulses,
    whole_round,
)

SEEDS = (1, 2, 3)
MACHINES = {"1gpu": (1, False), "1gpu+copy": (1, True), "2gpus": (2, False), "2gpus+copy": (2, True)}
RATES = {"always": ALWAYS, "sometimes": SOMETIMES}
LIBRARIES = {"cudnn": {"cudnn"}, "cublas": {"cublas"}, "both": {"cudnn", "cublas"}}
BUG, CARD, MISMATCH, FULL = "cudnn-bug", "gpu-compute-fault", "library-mismatch", "gpu-memory-exhausted"
# In place of a cause: the rules need not settle it; or they could not tell this world from another.
OPEN, SKIP = "open", "skip"
AFTER_THE_ROUND = 65.0  # seconds
SHIM = {"variables": {"LD_PRELOAD": "/opt/shim.so"}}
PTX = {"variables": {"CUDA_FORCE_PTX_JIT": "1"}}
HOT = {"facts": [TelemetrySample(gpu="GPU-0", celsius=91, clock_events=0x20)]}
STALE = (
    "ERROR: ld.so: object 'libtcmalloc.so' from LD_PRELOAD cannot be preloaded "
    "(cannot open shared object file): ignored."
)
SYMPTOMS = {
    "wrong": lambda scene, rate: scene.wrong(always=rate == ALWAYS),
    "status": lambda scene, rate: scene.status(),
    "internal-error": lambda scene, rate: scene.status("INTERNAL_ERROR"),
    "launch-failure": lambda scene, rate: scene.status(over="cudaErrorLaunchFailure"),
    "crash": lambda scene, rate: crash(),
    "noisy-crash": lambda scene, rate: crash(STALE),
    "hang": lambda scene, rate: hang(),
}


def fails(where, symptom="wrong", rate=SOMETIMES):
    return lambda scene: SYMPTOMS[symptom](scene, rate) if where(scene) and scene.strikes(rate) else None


def either(*worlds):
    return lambda scene: next(filter(None, (world(scene) for world in worlds)), None)


def shimmed(libraries):
    return lambda scene: scene.library in libraries and "LD_PRELOAD" in scene.variables


def environment(libraries):
    return lambda scene: scene.library in libraries and scene.in_chosen_copy


def one_algorithm(scene):
    case = scene.case
    return isinstance(case, ConvForward) and (case.api, case.engine) == ("legacy", USUAL_ENGINE)


def buggy_algorithm(scene):
    return one_algorithm(scene) and scene.in_chosen_copy


def tensor_core(scene):
    return (
        scene.gpu == 0 and (scene.library == "cublas" or one_algorithm(scene)) and scene.case.dtype == "bf16"
    )


def under_load(scene):
    return scene.gpu == 0 and scene.is_heavy


def one_algorithm_under_load(scene):
    return under_load(scene) and one_algorithm(scene)


def under_every_load(scene):
    return under_load(scene) and len(scene.loaded) > 1


def several_multiprocessors(scene):
    return scene.gpu == 0 and isinstance(scene.case, CoresCase)


def once(where, symptom):
    def first_time(scene):
        return where(scene) and all(
            fault.gpu != (None if scene.gpu is None else f"GPU-{scene.gpu}") for fault in scene.met
        )

    return lambda scene: SYMPTOMS[symptom](scene, SOMETIMES) if first_time(scene) else None


def no_room(scene):
    """cuDNN says nothing of memory."""
    call, status = "cudaMalloc", OUT_OF_MEMORY
    if scene.library == "cudnn":
        call, status = "cudnnCreate", "CUDNN_STATUS_INTERNAL_ERROR"
    return Fault(
        kind="status", call=call, status=status, detail=f"{call} returned {status}.", free_bytes=7 * MIB
    )


def rows():
    """A name, a world, its side, its cause on each of the `MACHINES`, and anything else about it."""
    for (names, libraries), (often, rate) in itertools.product(LIBRARIES.items(), RATES.items()):
        yield f"shim-{names}-{often}", fails(shimmed(libraries), rate=rate), "software", [MISMATCH] * 4, SHIM
        for symptom in ("wrong", "status"):
            if names == "cudnn":
                # With every algorithm at fault, a status on both GPUs could as well be the driver's.
                expected = [OPEN, BUG, BUG if symptom == "wrong" else OPEN, BUG]
            else:
                # Wrong results without cuDNN convict a card that has nothing to be compared with.
                alike = symptom == "wrong" and (names == "both" or rate != ALWAYS)
                expected = [SKIP if alike else OPEN, OPEN, OPEN, OPEN]
            world = fails(environment(libraries), symptom, rate)
            yield f"environment-{names}-{symptom}-{often}", world, "software", expected, {}
    for often, rate in RATES.items():
        fixed = BUG if rate == ALWAYS else OPEN
        yield (
            f"one-algorithm-{often}",
            fails(buggy_algorithm, rate=rate),
            "software",
            [fixed, BUG, BUG, BUG],
            {},
        )
        yield f"crash-{often}", fails(buggy_algorithm, "crash", rate), "software", [OPEN, BUG, BUG, BUG], {}
        yield f"tensor-core-{often}", fails(tensor_core, rate=rate), "hardware", [CARD] * 4, {}
    for symptom in ("status", "launch-failure"):
        yield f"marginal-{symptom}", fails(under_load, symptom), "hardware", [CARD] * 4, {}
    yield "supply", fails(under_every_load), "hardware", [SKIP, SKIP, "power", "power"], {}
    yield "supply-status", fails(under_every_load, "status"), "hardware", [SKIP, SKIP, "power", "power"], {}
    yield "hot", fails(under_load), "hardware", ["thermal"] * 4, HOT
    yield "several-multiprocessors", fails(several_multiprocessors), "hardware", [CARD] * 4, {}
    stale = {"variables": {"LD_PRELOAD": "libtcmalloc.so"}}
    yield (
        "stale-preload-bug",
        fails(buggy_algorithm, "noisy-crash", ALWAYS),
        "software",
        [OPEN, BUG, BUG, BUG],
        stale,
    )
    yield "stale-preload-card", fails(under_load, "noisy-crash"), "hardware", [OPEN, OPEN, CARD, CARD], stale
    yield (
        "innocent-variable-bug",
        fails(buggy_algorithm, "status", ALWAYS),
        "software",
        [OPEN, BUG, BUG, BUG],
        PTX,
    )
    yield "innocent-variable-card", fails(under_load, "status"), "hardware", [CARD] * 4, PTX


def table():
    """Where every machine has the same answer, two opposite ones stand for all four. Seeds take turns."""
    for number, (name, world, side, expected, options) in enumerate(rows()):
        chosen = range(4) if len(set(expected) - {SKIP}) > 1 else ((0, 3), (1, 2))[number.bit_count() % 2]
        for place, (machine, (gpus, copy)) in enumerate(MACHINES.items()):
            if place in chosen and expected[place] != SKIP:
                how = {"gpus": gpus, "copy": copy, "seed": SEEDS[(number + place) % len(SEEDS)], **options}
                yield pytest.param(world, side, expected[place], how, id=f"{name}-{machine}")


def investigated(world, *sides, **options):
    """Whatever the world, a fault is seen, no finding is on a side but these, and triage ends by itself."""
    outcome = burn(world, **options)
    assert outcome.report.findings
    assert {finding.side for finding in outcome.report.findings} <= {*sides, "unknown"}, str(outcome)
    assert outcome.seconds < BUDGET - 1, str(outcome)
    return outcome


@pytest.mark.parametrize(("world", "side", "cause", "options"), list(table()))
def test_the_cause_is_found_or_left_open(world, side, cause, options):
    outcome = investigated(world, side, **options)
    if cause != OPEN:
        assert (outcome.report.verdict, set(causes(outcome.report))) == (SIDES[cause], {cause}), str(outcome)
    if side == "hardware":
        assert {finding.gpu for finding in outcome.report.findings} == {"GPU-0"}, str(outcome)


each_machine = pytest.mark.parametrize(("gpus", "copy"), MACHINES.values(), ids=MACHINES)
each_seed = pytest.mark.parametrize("seed", SEEDS)
with_and_without_a_copy = pytest.mark.parametrize("copy", [False, True], ids=["no-copy", "copy"])


@each_machine
def test_a_cudnn_that_is_wrong_in_everything_is_settled_in_time(gpus, copy):
    world = fails(environment({"cudnn"}), rate=ALWAYS)
    outcome = investigated(world, "software", gpus=gpus, copy=copy, trials=whole_round)
    if copy or gpus > 1:
        assert (outcome.report.verdict, set(causes(outcome.report))) == ("software", {BUG}), str(outcome)


@each_machine
def test_a_card_that_hangs_is_never_taken_for_software(gpus, copy):
    """Each hang costs its whole deadline, so triage may need all of its time."""
    outcome = burn(fails(under_load, "hang"), gpus, copy)
    assert set(causes(outcome.report)) <= {CARD, "unexplained"}, str(outcome)
    assert outcome.seconds <= BUDGET + 1


@each_seed
@pytest.mark.parametrize("gpus", [1, 2])
@pytest.mark.parametrize("symptom", ["wrong", "status"])
@pytest.mark.parametrize("rate", [0, SOMETIMES / 200], ids=["never-again", "seldom"])
def test_a_supply_is_found_though_it_first_failed_at_a_period_where_it_seldom_does(rate, symptom, gpus, seed):
    def at(period):
        return lambda scene: scene.gpu == 0 and scene.conditions.period == period

    first, seldom = once(at(0.015), symptom), fails(at(0.015), symptom, rate)
    world = either(first, *[seldom] * bool(rate), fails(at(0.06), symptom))
    outcome = investigated(world, "hardware", gpus=gpus, seed=seed, trials=pulses)
    assert causes(outcome.report) == ["power"], str(outcome)


@pytest.mark.parametrize("gpus", [1, 2])
def test_one_period_is_enough_where_a_steady_load_fails_too(gpus):
    world = fails(lambda scene: scene.library == "cublas" and scene.is_heavy, "status")
    outcome = investigated(world, gpus=gpus, trials=pulses)
    assert outcome.investigations == 1, str(outcome)


@with_and_without_a_copy
def test_one_rare_mismatch_on_each_gpu_convicts_neither(copy):
    outcome = investigated(once(lambda scene: scene.library == "cublas", "wrong"), gpus=2, copy=copy)
    assert verdicts(outcome.report)[:2] == ["inconclusive"] * 2


@pytest.mark.parametrize("symptom", ["wrong", "status", "internal-error"])
def test_a_neighbour_that_fills_the_other_gpu_does_not_fail_alike(symptom):
    def neighbour(scene):
        return no_room(scene) if scene.gpu == 1 and scene.now > AFTER_THE_ROUND else None

    outcome = investigated(either(neighbour, fails(one_algorithm_under_load, symptom)), "software", gpus=2)
    there = [each for each in outcome.report.experiments if (each.change, each.gpu) == ("gpu", "GPU-1")]
    assert {each.outcome for each in there} == {"not-run"}, str(outcome)
    assert verdicts(outcome.report)[0] == "inconclusive" and BUG not in causes(outcome.report), str(outcome)


@each_seed
def test_a_variable_cannot_be_the_cause_of_what_passes_with_it_set(seed):
    """Hidden kernels would fail every call."""
    outcome = investigated(fails(one_algorithm_under_load, "status"), "hardware", gpus=2, seed=seed, **PTX)
    assert causes(outcome.report) == [CARD], str(outcome)


@pytest.mark.parametrize("gpus", [1, 2])
@pytest.mark.parametrize("leaves", [4, 8, 15])
def test_triage_stops_soon_after_a_neighbour_leaves(leaves, gpus):
    def neighbour(scene):
        return no_room(scene) if scene.gpu == 0 and scene.now < leaves else None

    full = GpusInspected(states=(GpuState(uuid="GPU-0", free_bytes=400 * MIB, holders=(MemoryUser(pid=1),)),))
    outcome = investigated(neighbour, "software", gpus=gpus, facts=[full])
    assert causes(outcome.report) == [FULL], str(outcome)
    assert outcome.seconds < BUDGET / 5, str(outcome)


@each_machine
@pytest.mark.parametrize("in_cublas", [False, True], ids=["cudnn-only", "cublas-too"])
def test_a_bug_does_not_hide_a_card_that_errs_in_the_same_algorithm(in_cublas, gpus, copy):
    bug = fails(lambda scene: buggy_algorithm(scene) and scene.case.dtype == "fp32", rate=ALWAYS)
    bad_card = fails(lambda scene: tensor_core(scene) and (in_cublas or scene.library == "cudnn"))
    outcome = investigated(either(bug, bad_card), "software", "hardware", gpus=gpus, copy=copy)
    assert set(causes(outcome.report)) <= {BUG, CARD, "unexplained"}, str(outcome)
    if in_cublas or gpus > 1:
        assert set(causes(outcome.report)) == {BUG, CARD}, str(outcome)
        assert verdicts(outcome.report)[:-1] == ["hardware", "software"][:gpus]
    else:
        assert outcome.report.verdict in ("hardware", "inconclusive"), str(outcome)


def test_a_numpy_that_is_wrong_on_every_core_does_not_convict_the_host():
    def numpy(scene):
        if isinstance(case := scene.case, CpuCase):
            return scene.wrong(always=True, core=case.core or int(case.spared == 0))
        return None

    assert investigated(numpy, "software").report.host.verdict != "pass"


def test_one_crash_of_the_host_worker_is_inconclusive():
    outcome = investigated(once(lambda scene: scene.gpu is None, "crash"))
    assert outcome.report.verdict == "inconclusive"
