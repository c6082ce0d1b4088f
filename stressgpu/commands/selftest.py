"""`selftest`: plant faults in stressgpu's own workers, and see the ordinary checks catch and place each."""

import asyncio
import contextlib
import os
import random
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from rich.console import Console

from stressgpu.machine.simulator.fault_hooks import CPU_CORES
from stressgpu.model.cases import Case, CoresCase, CpuCase, MemoryCase, RamCase, TransferCase
from stressgpu.model.events import Event, FaultSeen, InjectedFaultChecked
from stressgpu.model.faults import Fault, Mismatch
from stressgpu.model.machine import MIB, Gpu, SimulatedSpec
from stressgpu.model.report import Report
from stressgpu.model.trials import Conditions, InjectedFault, InjectedFaultKind, Trial
from stressgpu.run.gpu_runner import GpuRunner
from stressgpu.run.supervisor import Supervisor
from stressgpu.run.worker_slot import GaveUpError
from stressgpu.session.session import RunContext, RunPlan, run_session
from stressgpu.session.shared_options import SharedOptions
from stressgpu.workloads.network_layers import first_convolution


@dataclass(frozen=True)
class _Test:
    workload: str
    case: Case
    plant: InjectedFault
    placed: Callable[[Fault], bool]

    def trial(self, planted: bool) -> Trial:
        return Trial(
            workload=self.workload,
            cases=(self.case,),
            conditions=Conditions(plant=self.plant if planted else None),
        )


def _wrong(**fields: object) -> Callable[[Fault], bool]:
    def placed(fault: Fault) -> bool:
        mismatch: Mismatch | None = fault.mismatch
        return mismatch is not None and all(
            getattr(mismatch, name) == value for name, value in fields.items()
        )

    return placed


def _one_byte(check: str, byte: int) -> Callable[[Fault], bool]:
    return _wrong(check=check, wrong=1, offset=byte // 8 * 8, bit_histogram={byte % 8 * 8: 1})


def _gpu_tests(gpu: Gpu, seed: int) -> Iterator[_Test]:
    draw, conv = random.Random(seed), first_convolution(seed)

    def in_conv(kind: InjectedFaultKind, **expected: object) -> _Test:
        at = draw.randrange(1024)
        return _Test("conv", conv, InjectedFault(kind, at), _wrong(index=at, wrong=1, **expected))

    yield in_conv("flipped-bit", check="repeat", tensor="y", bit_histogram={0: 1})
    yield in_conv("nan", check="repeat", tensor="y", actual="0x7fc00000")
    yield in_conv("dropped-write", check="repeat", tensor="y", unwritten=True)
    yield in_conv("corrupted-input", check="input", tensor="x", bit_histogram={0: 1})
    yield _Test("conv", conv, InjectedFault("stray-write", -3), _wrong(check="guard", tensor="y", index=-3))
    byte, sm = draw.randrange(2**16), draw.randrange(gpu.multiprocessors // 2)
    memory = MemoryCase(step="sweep", share=0.1, seed=seed)
    yield _Test("memory", memory, InjectedFault("memory", byte), _one_byte("pattern", byte))
    yield _Test(
        "cores",
        CoresCase(unit="fp32", seed=seed),
        InjectedFault("multiprocessor", sm),
        _wrong(check="cores", sm=sm),
    )
    yield _Test(
        "pcie",
        TransferCase(route="to-device", seed=seed),
        InjectedFault("transfer", byte),
        _one_byte("transfer", byte),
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
    draw = random.Random(seed)
    core, byte = draw.choice(cores), draw.randrange(MIB)
    yield _Test("host", CpuCase(seed=seed), InjectedFault("cpu", core), _wrong(check="cpu", core=core))
    yield _Test("host", RamCase(bytes=8 * MIB, seed=seed), InjectedFault("ram", byte), _one_byte("ram", byte))


class _Planting:
    def __init__(self, supervisor: Supervisor) -> None:
        self._supervisor, self._record = supervisor, supervisor.record
        self._faults: list[Fault] = []
        supervisor.record = self._observe

    def _observe(self, event: Event) -> None:
        if isinstance(event, FaultSeen):
            self._faults.append(event.fault)
        self._record(event)

    async def _faults_of(self, lane: GpuRunner, trial: Trial) -> list[Fault]:
        before = len(self._faults)
        await lane.run(trial)
        return [fault for fault in self._faults[before:] if fault.gpu == lane.uuid]

    async def run(self, gpu: Gpu | None, tests: Iterator[_Test]) -> None:
        lane = GpuRunner(self._supervisor, gpu)
        with contextlib.suppress(GaveUpError):
            for test in tests:
                # The same work with nothing planted. If that fails, a plant would prove nothing.
                if await self._faults_of(lane, test.trial(planted=False)):
                    continue
                faults = await self._faults_of(lane, test.trial(planted=True))
                caught = len(faults) == 1 and test.placed(faults[0])
                detail = " ".join(fault.detail for fault in faults) or "No fault was seen."
                self._record(
                    InjectedFaultChecked(gpu=lane.uuid, plant=test.plant.kind, caught=caught, detail=detail)
                )
            await lane.close()


def selftest(shared: SharedOptions, console: Console) -> tuple[Report, Path]:
    seed = shared.chosen_seed()

    async def work(site: RunContext) -> None:
        supervisor, gpus = site.supervisor, site.gpus
        planting = _Planting(supervisor)
        simulated = isinstance(supervisor.machine, SimulatedSpec)
        cores = range(CPU_CORES) if simulated else sorted(os.sched_getaffinity(0))
        async with asyncio.TaskGroup() as group:
            for gpu in gpus:
                group.create_task(planting.run(gpu, _gpu_tests(gpu, seed)))
            group.create_task(planting.run(None, _host_tests(cores, seed)))

    return run_session(
        shared, RunPlan("selftest", seed, ("conv", "memory", "cores", "pcie"), ("host",), work), console
    )
