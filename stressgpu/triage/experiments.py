"""Plans the experiments that apply to a fault. Each changes one thing from the baseline."""

import dataclasses
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, get_args

from msgspec.structs import replace

from stressgpu.diagnose.installation_checks import harmful_variables
from stressgpu.diagnose.rules.installation import is_start_up
from stressgpu.model.cases import Case, CoresCase, CpuCase, CudnnCase, MemoryCase, RamCase, Unit
from stressgpu.model.dtypes import DType
from stressgpu.model.experiments import Change
from stressgpu.model.faults import Fault
from stressgpu.model.installation import Installation
from stressgpu.model.machine import MIB, CudnnCopy, Gpu
from stressgpu.model.trials import DOCTOR, REPRO, TRIAGE, Conditions, Setup, Trial
from stressgpu.ops.registry import operation_for
from stressgpu.workloads.doctor import first_calls
from stressgpu.workloads.gemm import large_gemm

_MAX_VARIABLES = 4
_MAX_COPIES = 2
_RAM_BYTES = 512 * MIB
# These choose the GPU, or have an experiment of their own.
_NOT_UNSET = ("CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER", "LD_LIBRARY_PATH", "LD_PRELOAD", "CUDA_CACHE_PATH")


@dataclass(frozen=True)
class ExperimentPlan:
    """An experiment that has not run yet. Its methods return changed copies of it, or of its trial."""

    change: Change
    description: str
    gpu: Gpu | None
    trial: Trial
    subject: str = ""
    fresh: bool = False  # each try has a new process
    loaded_gpus: tuple[Gpu, ...] = ()  # other GPUs to keep under load during it
    problem: str | None = None  # why it cannot be run

    def changed(self, change: Change, description: str, **changes: Any) -> "ExperimentPlan":
        return dataclasses.replace(self, change=change, description=description, **changes)

    def with_conditions(self, **conditions: Any) -> Trial:
        return replace(self.trial, conditions=replace(self.trial.conditions, **conditions))

    def with_setup(self, **changes: Any) -> Trial:
        return self.with_conditions(setup=replace(self.trial.conditions.setup, **changes))

    def with_case(self, case: Case, exact_sizes: bool = True) -> Trial:
        cases = (case,) * self.trial.conditions.threads
        return replace(self.trial, cases=cases, exact_sizes=exact_sizes and self.trial.exact_sizes)


def baseline(fault: Fault, gpu: Gpu | None, seed: int) -> ExperimentPlan:
    """Returns the experiment that repeats the failing case under the same conditions."""
    case, how = fault.case and operation_for(fault.case).for_triage(fault.mismatch), fault.conditions
    as_a_program = how.as_a_program and is_start_up(fault)
    conditions = replace(
        how,
        as_a_program=as_a_program,
        any_engine=False,
        leave_free=None if fault.mismatch else how.leave_free,
        relaunch=False,
        together=False,
        every_engine=False,
        must_fit=how.must_fit and fault.kind == "status",
        input_seed=fault.input_seed,
        threads=how.threads if case else 1,
    )
    trial = Trial(
        workload=TRIAGE,
        cases=(case,) * conditions.threads if case else first_calls(seed),
        conditions=conditions,
        # A case that failed before its first inputs may not have been fitted to the GPU yet.
        exact_sizes=fault.input_seed is not None or fault.workload in (DOCTOR, REPRO),
    )
    # A fault with no case occurred while its process was starting or ending.
    fresh = how.relaunch or as_a_program or case is None
    return ExperimentPlan("nothing", "with nothing changed", gpu, trial, fresh=fresh)


def setup_changes(base: ExperimentPlan, installation: Installation) -> Iterator[ExperimentPlan]:
    """Yields the experiments that change the library search path, a variable or the JIT cache."""
    setup, variables = base.trial.conditions.setup, installation.variables
    untouched = [name for name in variables if name not in dict(setup.variables)]
    cleaned = {"LD_PRELOAD": None, "LD_LIBRARY_PATH": installation.clean_loader_path or None}
    cleaning = tuple(
        (name, text) for name, text in cleaned.items() if name in untouched and text != variables[name]
    )
    if cleaning or not setup.pinned:
        trial = base.with_setup(pinned=True, variables=setup.variables + cleaning)
        yield base.changed(
            "loader", "with a clean library search path, and all cuDNN libraries from one folder", trial=trial
        )
    harmful = harmful_variables(variables)
    suspects = sorted(
        (name for name in untouched if name not in _NOT_UNSET), key=lambda name: name not in harmful
    )
    for name in suspects[:_MAX_VARIABLES]:
        trial = base.with_setup(variables=(*setup.variables, (name, None)))
        yield base.changed("variable", f"with {name} unset", subject=name, trial=trial)
    if base.trial.cases[0].library and not setup.empty_cache:
        yield base.changed("cache", "with a new, empty JIT cache", trial=base.with_setup(empty_cache=True))


def _variation(base: ExperimentPlan, change: Change) -> Iterator[ExperimentPlan]:
    """Yields that experiment if the case's operation offers it."""
    if variation := operation_for(base.trial.cases[0]).variations().get(change):
        yield base.changed(change, variation.description, trial=base.with_case(variation.case))


def other_cores(base: ExperimentPlan) -> Iterator[ExperimentPlan]:
    return _variation(base, "core")


def other_gpu(base: ExperimentPlan, candidates: Sequence[Gpu]) -> ExperimentPlan:
    """Returns the baseline on the first of `candidates`, which are sorted with the best first."""
    if not candidates:
        return base.changed("gpu", "on another GPU", problem="the run has no other GPU without faults")
    other = candidates[0]
    swapped = {other.uuid: base.gpu.uuid} if base.gpu else {}
    peer = base.trial.conditions.peer
    if peer in swapped:
        return base.changed("gpu", "on another GPU", problem="the other GPU is this transfer's peer")
    loaded_gpus = tuple(base.gpu if gpu == other and base.gpu else gpu for gpu in base.loaded_gpus)
    return base.changed(
        "gpu",
        f"on GPU {other.index}",
        gpu=other,
        loaded_gpus=loaded_gpus,
        trial=base.with_conditions(must_fit=False),
    )


def library_changes(
    base: ExperimentPlan, chosen: CudnnCopy | None, copies: Sequence[CudnnCopy]
) -> Iterator[ExperimentPlan]:
    """Yields the experiments with another library version, engine or API, and the one without cuDNN."""
    case = base.trial.cases[0]
    if case.library == "cublas":
        others = [copy for copy in copies if copy.cublas and copy.cublas != (chosen.cublas if chosen else ())]
        for copy in others[:_MAX_COPIES]:
            trial = base.with_setup(cudnn=copy, pinned=True)
            yield base.changed(
                "copy", f"with the cuBLAS at {copy.cublas[-1]}", subject=copy.library, trial=trial
            )
    if not isinstance(case, CudnnCase):
        return
    for copy in copies[:_MAX_COPIES]:
        trial = base.with_setup(cudnn=copy, pinned=True)
        yield base.changed("copy", f"with the cuDNN at {copy.library}", subject=copy.library, trial=trial)
    if not copies:
        yield base.changed("copy", "with another cuDNN", problem="no other installation of cuDNN 9 was found")
    if len(set(base.trial.cases)) == 1:
        if case.chosen_engine is not None:
            yield base.changed(
                "engine", "with another algorithm", trial=base.with_conditions(other_engine=True)
            )
        yield from _variation(base, "api")
    heavy = replace(
        base.with_case(large_gemm(case.dtype, case.seed), exact_sizes=False),
        conditions=base.with_conditions(input_seed=None, must_fit=False, as_a_program=False).conditions,
    )
    yield base.changed("no-cudnn", "with a heavy cuBLAS matrix multiplication instead of cuDNN", trial=heavy)


def load_changes(base: ExperimentPlan, fault: Fault) -> Iterator[ExperimentPlan]:
    """Yields the experiments that make the load lighter or steadier."""
    conditions = base.trial.conditions
    if conditions.processes > 1:
        yield base.changed(
            "one-process", "with only one process on the GPU", trial=base.with_conditions(processes=1)
        )
    if base.loaded_gpus:
        yield base.changed("alone", "with the other GPUs idle", loaded_gpus=())
    if base.trial.cases[0].library and not is_start_up(fault):
        if conditions.period is not None:
            yield base.changed("steady", "under a steady load", trial=base.with_conditions(period=None))
        else:
            yield base.changed(
                "light",
                "under a light load, with a pause after each call",
                trial=base.with_conditions(light=True),
            )


def background_trial(base: ExperimentPlan, dtype: DType) -> Trial:
    """Returns the trial that keeps the other GPUs under load during an experiment."""
    how = base.trial.conditions
    case = large_gemm(dtype, base.trial.cases[0].seed)
    return Trial(workload=TRIAGE, cases=(case,), conditions=Conditions(period=how.period, setup=how.setup))


def part_tests(gpu: Gpu, setup: Setup, memory_share: float, seed: int) -> Iterator[ExperimentPlan]:
    """Yields the direct tests of the SMs, the GPU's memory and the host."""

    def test(change: Change, description: str, on: Gpu | None, *cases: Case) -> ExperimentPlan:
        return ExperimentPlan(
            change, description, on, Trial(workload=TRIAGE, cases=cases, conditions=Conditions(setup=setup))
        )

    units = (CoresCase(unit=unit, seed=seed) for unit in get_args(Unit))
    yield test("multiprocessors", "the test of every multiprocessor", gpu, *units)
    yield test(
        "memory",
        "the pattern test of GPU memory",
        gpu,
        MemoryCase(step="sweep", share=memory_share, seed=seed),
    )
    yield test(
        "host", "the test of the CPU and RAM", None, RamCase(bytes=_RAM_BYTES, seed=seed), CpuCase(seed=seed)
    )
