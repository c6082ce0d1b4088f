"""The experiments that suit a fault. Each changes one thing from the baseline."""

import dataclasses
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, get_args

from msgspec.structs import replace

from stressgpu.diagnose.installation_checks import harmful_variables
from stressgpu.diagnose.rules.installation import is_start_up
from stressgpu.model.cases import (
    Case,
    ConvCase,
    CoresCase,
    CpuCase,
    CudnnCase,
    GemmCase,
    MemoryCase,
    RamCase,
    TensorCase,
    Unit,
)
from stressgpu.model.dtypes import DType
from stressgpu.model.experiments import Change
from stressgpu.model.faults import Fault
from stressgpu.model.installation import Installation
from stressgpu.model.machine import MIB, CudnnCopy, Gpu
from stressgpu.model.trials import DOCTOR, REPRO, TRIAGE, Conditions, Setup, Trial
from stressgpu.workloads.doctor import first_calls
from stressgpu.workloads.gemm import product

_MOST_VARIABLES = 4
_MOST_COPIES = 2
_RAM_BYTES = 512 * MIB
# These choose the GPU, or have an experiment of their own.
_NOT_UNSET = ("CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER", "LD_LIBRARY_PATH", "LD_PRELOAD", "CUDA_CACHE_PATH")


@dataclass(frozen=True)
class ExperimentPlan:
    change: Change
    description: str
    gpu: Gpu | None
    trial: Trial
    subject: str = ""
    fresh: bool = False  # each try has a new process
    company: tuple[Gpu, ...] = ()  # other GPUs to load meanwhile
    problem: str | None = None  # why it cannot be run

    def but(self, change: Change, description: str, **changes: Any) -> "ExperimentPlan":
        return dataclasses.replace(self, change=change, description=description, **changes)

    def under(self, **conditions: Any) -> Trial:
        return replace(self.trial, conditions=replace(self.trial.conditions, **conditions))

    def set_up(self, **changes: Any) -> Trial:
        return self.under(setup=replace(self.trial.conditions.setup, **changes))

    def of(self, case: Case, exact_sizes: bool = True) -> Trial:
        cases = (case,) * self.trial.conditions.threads
        return replace(self.trial, cases=cases, exact_sizes=exact_sizes and self.trial.exact_sizes)


def baseline(fault: Fault, gpu: Gpu | None, seed: int) -> ExperimentPlan:
    case, how = fault.case, fault.conditions
    if isinstance(case, MemoryCase):
        case = replace(case, step="sweep")
    elif isinstance(case, CpuCase) and fault.mismatch:
        case = replace(case, core=fault.mismatch.core, spared=None)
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
    # A caseless fault came as its process began or ended.
    fresh = how.relaunch or as_a_program or case is None
    return ExperimentPlan("nothing", "with nothing changed", gpu, trial, fresh=fresh)


def setup_changes(base: ExperimentPlan, installation: Installation) -> Iterator[ExperimentPlan]:
    setup, variables = base.trial.conditions.setup, installation.variables
    untouched = [name for name in variables if name not in dict(setup.variables)]
    cleaned = {"LD_PRELOAD": None, "LD_LIBRARY_PATH": installation.clean_loader_path or None}
    cleaning = tuple(
        (name, text) for name, text in cleaned.items() if name in untouched and text != variables[name]
    )
    if cleaning or not setup.pinned:
        trial = base.set_up(pinned=True, variables=setup.variables + cleaning)
        yield base.but(
            "loader", "with a clean loader path, and cuDNN's parts from its own folder", trial=trial
        )
    harmful = harmful_variables(variables)
    suspects = sorted(
        (name for name in untouched if name not in _NOT_UNSET), key=lambda name: name not in harmful
    )
    for name in suspects[:_MOST_VARIABLES]:
        trial = base.set_up(variables=(*setup.variables, (name, None)))
        yield base.but("variable", f"with {name} unset", subject=name, trial=trial)
    if isinstance(base.trial.cases[0], TensorCase) and not setup.empty_cache:
        yield base.but(
            "cache", "with an empty JIT cache of stressgpu's own", trial=base.set_up(empty_cache=True)
        )


def other_cores(base: ExperimentPlan) -> Iterator[ExperimentPlan]:
    case = base.trial.cases[0]
    if isinstance(case, CpuCase) and case.core is not None:
        yield base.but(
            "core", "on the other cores", trial=base.of(replace(case, core=None, spared=case.core))
        )


def other_gpu(base: ExperimentPlan, candidates: Sequence[Gpu]) -> ExperimentPlan:
    """`candidates` are best first."""
    if not candidates:
        return base.but("gpu", "on another GPU", problem="the run has no other sound GPU")
    other = candidates[0]
    swapped = {other.uuid: base.gpu.uuid} if base.gpu else {}
    peer = base.trial.conditions.peer
    if peer in swapped:
        return base.but("gpu", "on another GPU", problem="the other GPU is this transfer's peer")
    company = tuple(base.gpu if gpu == other and base.gpu else gpu for gpu in base.company)
    return base.but(
        "gpu", f"on GPU {other.index}", gpu=other, company=company, trial=base.under(must_fit=False)
    )


def library_changes(
    base: ExperimentPlan, chosen: CudnnCopy | None, copies: Sequence[CudnnCopy]
) -> Iterator[ExperimentPlan]:
    case = base.trial.cases[0]
    if isinstance(case, GemmCase):
        others = [copy for copy in copies if copy.cublas and copy.cublas != (chosen.cublas if chosen else ())]
        for copy in others[:_MOST_COPIES]:
            trial = base.set_up(cudnn=copy, pinned=True)
            yield base.but("copy", f"with the cuBLAS at {copy.cublas[-1]}", subject=copy.library, trial=trial)
    if not isinstance(case, CudnnCase):
        return
    for copy in copies[:_MOST_COPIES]:
        trial = base.set_up(cudnn=copy, pinned=True)
        yield base.but("copy", f"with the cuDNN at {copy.library}", subject=copy.library, trial=trial)
    if not copies:
        yield base.but("copy", "with another cuDNN", problem="no other copy of cuDNN 9 was found")
    if isinstance(case, ConvCase) and len(set(base.trial.cases)) == 1:
        if case.engine is not None:
            yield base.but("engine", "with another algorithm", trial=base.under(other_engine=True))
        api = "graph" if case.api == "legacy" else "legacy"
        yield base.but("api", f"through the {api} API", trial=base.of(replace(case, api=api, engine=None)))
    heavy = replace(
        base.of(product(case.dtype, case.seed), exact_sizes=False),
        conditions=base.under(input_seed=None, must_fit=False, as_a_program=False).conditions,
    )
    yield base.but("no-cudnn", "with a heavy cuBLAS product in place of cuDNN", trial=heavy)


def load_changes(base: ExperimentPlan, fault: Fault) -> Iterator[ExperimentPlan]:
    conditions = base.trial.conditions
    if conditions.processes > 1:
        yield base.but("one-process", "with the GPU to one process", trial=base.under(processes=1))
    if base.company:
        yield base.but("alone", "with the other GPUs idle", company=())
    if isinstance(base.trial.cases[0], TensorCase) and not is_start_up(fault):
        if conditions.period is not None:
            yield base.but("steady", "under a steady load", trial=base.under(period=None))
        else:
            yield base.but(
                "light", "under a light load, with a rest after each call", trial=base.under(light=True)
            )


def company_work(base: ExperimentPlan, dtype: DType) -> Trial:
    how = base.trial.conditions
    case: GemmCase = product(dtype, base.trial.cases[0].seed)
    return Trial(workload=TRIAGE, cases=(case,), conditions=Conditions(period=how.period, setup=how.setup))


def part_tests(gpu: Gpu, setup: Setup, memory_share: float, seed: int) -> Iterator[ExperimentPlan]:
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
