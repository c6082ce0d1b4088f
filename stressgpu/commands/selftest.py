"""`selftest`: injects faults into the workers, and confirms that the checks detect and locate them."""

import asyncio
import os
import random
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from rich.console import Console

from stressgpu.machine.simulator.fault_hooks import CPU_CORES
from stressgpu.model.cases import Case, CoresCase, CpuCase, MemoryCase, RamCase, TransferCase
from stressgpu.model.events import InjectedFaultChecked
from stressgpu.model.faults import Fault, Mismatch
from stressgpu.model.machine import MIB, Gpu, SimulatedSpec
from stressgpu.model.report import Report
from stressgpu.model.trials import Conditions, InjectedFault, InjectedFaultKind, Trial
from stressgpu.run.supervisor import Supervisor
from stressgpu.run.trial_runner import TrialRunner
from stressgpu.session.session import RunContext, RunPlan, run_session
from stressgpu.session.shared_options import SharedOptions
from stressgpu.workloads.network_layers import first_convolution

# Faults are injected into a tensor's first elements, which exist even if the case is made smaller to fit.
ELEMENTS = 512


@dataclass(frozen=True)
class _Test:
    """One fault to inject, and the case to inject it into."""

    workload: str
    case: Case
    injected: InjectedFault
    is_expected: Callable[[Fault], bool]  # whether a reported fault has the right kind and location

    def trial(self, inject: bool) -> Trial:
        return Trial(
            workload=self.workload,
            cases=(self.case,),
            conditions=Conditions(plant=self.injected if inject else None),
        )


def _mismatch_with(**fields: object) -> Callable[[Fault], bool]:
    """Returns a predicate that accepts a mismatch with these field values."""

    def is_expected(fault: Fault) -> bool:
        mismatch: Mismatch | None = fault.mismatch
        return mismatch is not None and all(
            getattr(mismatch, name) == value for name, value in fields.items()
        )

    return is_expected


def _mismatch_at_byte(check: str, byte: int) -> Callable[[Fault], bool]:
    """Returns a predicate that accepts a mismatch in only the lowest bit of the byte at offset `byte`."""
    return _mismatch_with(check=check, wrong=1, offset=byte // 8 * 8, bit_histogram={byte % 8 * 8: 1})


def _gpu_tests(gpu: Gpu, seed: int) -> Iterator[_Test]:
    generator, conv = random.Random(seed), first_convolution(seed)

    def in_conv(kind: InjectedFaultKind, **expected: object) -> _Test:
        index = generator.randrange(ELEMENTS)
        return _Test(
            "conv", conv, InjectedFault(kind, index), _mismatch_with(index=index, wrong=1, **expected)
        )

    yield in_conv("flipped-bit", check="repeat", tensor="y", bit_histogram={0: 1})
    yield in_conv("nan", check="repeat", tensor="y", actual="0x7fc00000")
    yield in_conv("dropped-write", check="repeat", tensor="y", unwritten=True)
    yield in_conv("corrupted-input", check="input", tensor="x", bit_histogram={0: 1})
    yield _Test(
        "conv", conv, InjectedFault("stray-write", -3), _mismatch_with(check="guard", tensor="y", index=-3)
    )
    byte, sm = generator.randrange(2**16), generator.randrange(gpu.multiprocessors // 2)
    memory = MemoryCase(step="sweep", share=0.1, seed=seed)
    yield _Test("memory", memory, InjectedFault("memory", byte), _mismatch_at_byte("pattern", byte))
    yield _Test(
        "cores",
        CoresCase(unit="fp32", seed=seed),
        InjectedFault("multiprocessor", sm),
        _mismatch_with(check="cores", sm=sm),
    )
    yield _Test(
        "pcie",
        TransferCase(route="to-device", seed=seed),
        InjectedFault("transfer", byte),
        _mismatch_at_byte("transfer", byte),
    )
    yield _Test(
        "conv",
        conv,
        InjectedFault("crash"),
        lambda fault: fault.signal == "SIGSEGV" and fault.case is not None,
    )
    yield _Test(
        "conv", conv, InjectedFault("stall"), lambda fault: fault.kind == "hang" and fault.case is not None
    )


def _host_tests(cores: Sequence[int], seed: int) -> Iterator[_Test]:
    generator = random.Random(seed)
    core, byte = generator.choice(cores), generator.randrange(MIB)
    yield _Test(
        "host", CpuCase(seed=seed), InjectedFault("cpu", core), _mismatch_with(check="cpu", core=core)
    )
    yield _Test(
        "host", RamCase(bytes=8 * MIB, seed=seed), InjectedFault("ram", byte), _mismatch_at_byte("ram", byte)
    )


async def _run_tests(supervisor: Supervisor, gpu: Gpu | None, tests: Iterator[_Test]) -> None:
    """Runs the tests, and records in the journal whether each injected fault was detected."""
    runner = TrialRunner(supervisor, gpu)
    for test in tests:
        # If the work fails without the injected fault, then injecting it would prove nothing.
        control = await runner.run(test.trial(inject=False))
        if control.gave_up:
            return
        if control.faults:
            continue
        outcome = await runner.run(test.trial(inject=True))
        if outcome.gave_up:
            return
        caught = len(outcome.faults) == 1 and test.is_expected(outcome.faults[0])
        detail = " ".join(fault.detail for fault in outcome.faults) or "No fault was detected."
        supervisor.record(
            InjectedFaultChecked(gpu=runner.uuid, plant=test.injected.kind, caught=caught, detail=detail)
        )
    await runner.close()


def selftest(shared: SharedOptions, console: Console) -> tuple[Report, Path]:
    """Runs the tests on every GPU and on the host. Returns the report and the run folder."""
    seed = shared.chosen_seed()

    async def work(context: RunContext) -> None:
        supervisor, gpus = context.supervisor, context.gpus
        simulated = isinstance(supervisor.machine, SimulatedSpec)
        cores = range(CPU_CORES) if simulated else sorted(os.sched_getaffinity(0))
        async with asyncio.TaskGroup() as group:
            for gpu in gpus:
                group.create_task(_run_tests(supervisor, gpu, _gpu_tests(gpu, seed)))
            group.create_task(_run_tests(supervisor, None, _host_tests(cores, seed)))

    return run_session(
        shared, RunPlan("selftest", seed, ("conv", "memory", "cores", "pcie"), ("host",), work), console
    )
