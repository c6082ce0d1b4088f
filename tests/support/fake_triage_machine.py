"""The real triage and verdict, in a made-up machine whose time passes only on a clock of its own.

A world is a function from a `Scene` to what happens there: a fault, or None.
"""

import asyncio
import contextlib
import itertools
import random
import selectors
from dataclasses import dataclass
from types import SimpleNamespace
from unittest import mock

from msgspec.structs import replace

from stressgpu.diagnose.evidence import Evidence
from stressgpu.diagnose.verdict import build_report
from stressgpu.diagnose.workarounds import workarounds
from stressgpu.model import events
from stressgpu.model.cases import (
    Case,
    ConvCase,
    CoresCase,
    CpuCase,
    CudnnCase,
    Engine,
    GemmCase,
    TensorCase,
)
from stressgpu.model.faults import Fault, Mismatch
from stressgpu.model.machine import CudnnCopy
from stressgpu.model.report import Report
from stressgpu.model.trials import Conditions, Setup, Trial
from stressgpu.run.trial_runner import Attempt
from stressgpu.triage import investigation_queue
from stressgpu.workloads import GPU_WORKLOADS, conv, doctor, gemm, pulse
from stressgpu.workloads.base import WorkloadSettings
from stressgpu.workloads.network_layers import first_lstm
from tests.support.event_builders import CUDNN, FINISHED, card, installed, journal, worked

BUDGET = 300.0
PROCESS_SECONDS, HANG_SECONDS = 3.0, 20.0
CALLS_A_SECOND, LIGHT_SHARE = 400, 0.1
ALWAYS, SOMETIMES = 1.0, 0.008  # of calls
CHOSEN = CudnnCopy(CUDNN, ("/opt/ours/libcublas.so.12",))
OTHER = CudnnCopy("/opt/other/libcudnn.so.9", ("/opt/other/libcublas.so.12",))
USUAL_ENGINE, SPARE_ENGINE = Engine(1), Engine(0)
_ENDLESS = 10 * BUDGET


@dataclass
class Scene:
    """One case on one GPU, or on the host. Nothing in it says which experiment is being run, if any."""

    gpu: int | None
    case: Case
    conditions: Conditions
    variables: dict[str, str]  # of the worker
    loaded: frozenset[int]  # the GPUs that are at work
    now: float
    calls: int
    draw: random.Random
    met: list[Fault]  # so far, anywhere

    @property
    def library(self):
        case = self.case
        return "cudnn" if isinstance(case, CudnnCase) else "cublas" if isinstance(case, GemmCase) else None

    @property
    def in_chosen_copy(self):
        return self.conditions.setup.cudnn in (None, CHOSEN)

    @property
    def is_heavy(self):
        return isinstance(self.case, TensorCase) and self.case.flops > 10**11 and not self.conditions.light

    def strikes(self, rate):
        """Whether something that befalls this share of calls befalls any here."""
        self.calls, planned = 1, self.calls
        if rate < ALWAYS:
            self.calls = min(planned, 1 + int(self.draw.expovariate(rate)))
        return rate == ALWAYS or self.calls < planned

    def wrong(self, always=False, **how):
        """What is always wrong is so in one place, and in another buffer too."""
        offset = 8 if always else 4 * self.draw.randrange(2**20)
        found = Mismatch(
            check="anchor" if always else "repeat", tensor="y", offset=offset, recurs_in_another_buffer=always
        )
        if isinstance(self.case, CoresCase):
            found = Mismatch(check="cores", xor=hex(offset))
        elif isinstance(self.case, CpuCase):
            found = Mismatch(check="cpu", offset=offset)
        return Fault(kind="mismatch", detail="Wrong.", mismatch=replace(found, **how), input_seed=1)

    def status(self, name="EXECUTION_FAILED", over=None, **how):
        call = {"cudnn": "cudnnConvolutionForward", "cublas": "cublasGemmEx"}[self.library]
        name = f"{self.library.upper()}_STATUS_{name}"
        detail = f"{call} returned {name}" + (f", over {over}." if over else ".")
        fault = Fault(kind="status", detail=detail, call=call, status=name, cuda_error=over, input_seed=1)
        return replace(fault, **how)


def crash(saying=None):
    detail = "A worker died of SIGSEGV" + (f", saying {saying!r}." if saying else ".")
    return Fault(kind="crash", detail=detail, signal="SIGSEGV")


def hang():
    return Fault(kind="hang", detail=f"A worker made no progress for {HANG_SECONDS:.0f} s.")


class _Impatient(selectors.SelectSelector):
    """Where the event loop would wait, this moves the clock on."""

    now = 0.0

    def select(self, timeout=None):
        assert timeout is not None and self.now < _ENDLESS, "it would never have ended"
        self.now += timeout
        return []


class _Loop(asyncio.SelectorEventLoop):
    def __init__(self):
        self._waiter = _Impatient()
        super().__init__(self._waiter)

    def time(self):
        return self._waiter.now


class TrialRunner:
    """As in the real one, a process lasts until the set-up changes or a fault spoils it."""

    def __init__(self, world, variables, seed):
        self._world, self._variables, self._draw = world, variables, random.Random(seed)
        self._processes, self._loaded, self._met = {}, set(), []

    async def clear(self):
        self._processes.clear()

    async def attempt(self, gpu, trial, fresh=False):
        index, how, attempt = gpu.index if gpu else None, trial.conditions, Attempt()
        self._loaded.add(index)
        try:
            for case in trial.cases:
                if self._processes.get(index) != (how.setup, how.processes):
                    await asyncio.sleep(PROCESS_SECONDS)
                    self._processes[index] = how.setup, how.processes
                await self._run(gpu, index, case, trial, attempt)
        finally:
            self._loaded.discard(index)
        if fresh:
            self._processes.pop(index, None)
        return attempt

    async def _run(self, gpu, index, case, trial, attempt):
        how, seconds = trial.conditions, max(0.01, trial.seconds / len(trial.cases))
        if isinstance(case, ConvCase):
            case = replace(case, engine=SPARE_ENGINE if how.other_engine else case.engine or USUAL_ENGINE)
        await asyncio.sleep(0.001)  # so that whatever starts with it has started
        variables = {
            name: text for name, text in (self._variables | dict(how.setup.variables)).items() if text
        }
        calls = max(2, round(seconds * CALLS_A_SECOND * (LIGHT_SHARE if how.light else 1)))
        loaded, now = frozenset(self._loaded - {None}), asyncio.get_running_loop().time()
        scene = Scene(index, case, how, variables, loaded, now, calls, self._draw, self._met)
        fault = self._world(scene)
        made = scene.calls if fault else calls
        attempt.calls += made
        attempt.checked_calls += made - bool(fault and not fault.mismatch)
        await asyncio.sleep(HANG_SECONDS if fault and fault.kind == "hang" else seconds * made / calls)
        if fault:
            fault = replace(fault, gpu=gpu and gpu.uuid, workload=trial.workload, case=case, conditions=how)
            attempt.faults.append(fault)
            self._met.append(fault)
            if fault.kind in ("crash", "hang") or fault.cuda_error:
                del self._processes[index]


def short_round(gpu, seed):
    work = {
        "conv": conv.heaviest(gpu, "bf16", seed),
        "rnn": first_lstm(seed),
        "cores": CoresCase(unit="fp32", seed=seed),
        "gemm": gemm.product("bf16", seed),
    }
    return [Trial(workload=name, cases=(case,), seconds=15.0) for name, case in work.items()]


def pulses(gpu, seed):
    return list(pulse.WORKLOAD.trials(WorkloadSettings(gpu_or_host=gpu, seconds=20.0, seed=seed)))


def whole_round(gpu, seed):
    setting = WorkloadSettings(gpu_or_host=gpu, seconds=1.0, seed=seed)
    return list(itertools.chain.from_iterable(workload.trials(setting) for workload in GPU_WORKLOADS))


@dataclass
class Outcome:
    report: Report
    seconds: float  # that triage took
    investigations: int

    def __str__(self):
        findings = [(each.cause, each.gpu) for each in self.report.findings]
        tried = (
            f"{each.inquiry} {each.change}: {each.failures} of {each.tries}, {each.outcome}"
            for each in self.report.experiments
        )
        return "\n".join(
            [f"{findings} after {self.investigations} inquiries and {self.seconds:.0f} s", *tried]
        )


def burn(world, gpus=1, copy=False, seed=1, variables=None, facts=(), trials=short_round):
    """The doctor's checks and one round, each followed by triage. `facts` are events that come first."""
    evidence, variables, cards = Evidence(), variables or {}, [card(index) for index in range(gpus)]
    trial_runner, loop = TrialRunner(world, variables, seed), _Loop()
    known = (each for each in facts if getattr(each, "gpu", "GPU-0") in (gpu.uuid for gpu in cards))
    for event in [*journal(gpus=cards, seed=seed)[:2], installed(variables=variables), *known]:
        evidence.add(event)

    async def lane(gpu, planned, setup):
        uuid = gpu and gpu.uuid
        for trial in planned:
            trial = replace(trial, conditions=replace(trial.conditions, setup=setup))
            attempt = await trial_runner.attempt(gpu, trial)
            evidence.add(
                worked(uuid, trial.workload, calls=attempt.calls, checked_calls=attempt.checked_calls)
            )
            for fault in attempt.faults:
                evidence.add(events.FaultSeen(fault=fault))

    def usable(gpu, mended):
        spared = gpu.uuid in mended.without_cudnn
        return (each for each in trials(gpu, seed) if not (spared and isinstance(each.cases[0], CudnnCase)))

    async def investigate(investigator):
        await trial_runner.clear()
        started = loop.time()
        await investigator.run()
        return loop.time() - started

    async def run():
        supervisor = SimpleNamespace(
            record=evidence.add, clock=loop.time, machine=SimpleNamespace(cudnn=CHOSEN)
        )
        with mock.patch.object(investigation_queue, "TrialRunner", lambda _: trial_runner):
            investigator = investigation_queue.InvestigationQueue(
                supervisor, evidence, [OTHER] * copy, BUDGET
            )
        await asyncio.gather(*(lane(gpu, [doctor.trial(seed)], Setup(pinned=False)) for gpu in cards))
        seconds, mended = await investigate(investigator), workarounds(evidence)
        host = Trial(workload="host", cases=(CpuCase(seed=seed),), seconds=15.0)
        await asyncio.gather(
            lane(None, [host], mended.setup), *(lane(gpu, usable(gpu, mended), mended.setup) for gpu in cards)
        )
        return seconds + await investigate(investigator)

    with contextlib.closing(loop):
        seconds = loop.run_until_complete(run())
    evidence.add(FINISHED)
    return Outcome(build_report(evidence), seconds, len(evidence.investigations))
