"""The worker process. Its arguments are its socket's descriptor and its parent's id."""

import os
import signal
import socket
import sys
import threading
import time
import traceback

import msgspec
from msgspec.structs import replace

from stressgpu.machine.errors import CallFailedError, NoRoomError, UnavailableError
from stressgpu.machine.protocols import Machine
from stressgpu.model.cases import Case
from stressgpu.model.events import Event, FaultSeen, GpusInspected, InstallationInspected
from stressgpu.model.faults import LIBRARY_LOAD_CALL, Fault
from stressgpu.model.machine import MachineSpec, SimulatedSpec
from stressgpu.model.trials import DOCTOR, Conditions, Setup
from stressgpu.run.case_executor import Executor
from stressgpu.run.error_recorder import status_fault
from stressgpu.run.forking import continue_in_a_child, die_with
from stressgpu.run.worker_messages import (
    Answer,
    Bug,
    CaseEnded,
    Done,
    Found,
    Heartbeat,
    Hold,
    Inspect,
    Leave,
    Load,
    Order,
    Ready,
    Reply,
    Survey,
    Unavailable,
    Watch,
    Work,
)

_SAMPLE_SECONDS = 0.5


class _Channel:
    def __init__(self, connection: socket.socket) -> None:
        self._connection, self._lock = connection, threading.Lock()

    def send(self, reply: Reply) -> None:
        with self._lock:
            self._connection.sendall(msgspec.json.encode(reply) + b"\n")

    def emit(self, event: Event) -> None:
        self.send(event)

    def heartbeat(self, case: Case | None, batch_seconds: float | None) -> None:
        self.send(Heartbeat(case, batch_seconds))


def _machine(spec: MachineSpec, setup: Setup) -> Machine:
    # Imported late, so that a simulated worker never loads a real library.
    if isinstance(spec, SimulatedSpec):
        from stressgpu.machine.simulator.machine import SimulatedMachine

        return SimulatedMachine(spec, setup)
    try:
        from stressgpu.machine.cuda.machine import RealMachine
    except ImportError as error:
        raise UnavailableError(f"stressgpu is not fully installed: {error}") from None
    return RealMachine(spec, setup)


def _survey(machine: Machine, job: Survey) -> Found:
    cudnn_problem = None
    if job.load_cudnn:
        try:
            machine.libraries()
        except UnavailableError as error:
            cudnn_problem = str(error)
    found = machine.inventory()
    return Found(found.gpus, found.driver, found.problems, cudnn_problem, found.untested, found.init_error)


def _inspect(machine: Machine, channel: _Channel) -> Done:
    """In two steps, since the second can block on a lost GPU."""
    channel.emit(InstallationInspected(installation=machine.installation()))
    channel.emit(GpusInspected(states=machine.gpu_states()))
    return Done()


def _load(machine: Machine, setup: Setup, channel: _Channel) -> Done:
    def say(fault: Fault) -> None:
        channel.emit(FaultSeen(fault=replace(fault, workload=DOCTOR, conditions=Conditions(setup=setup))))

    try:
        channel.emit(machine.libraries())  # first, since loading the rest can abort the process
        try:
            machine.load_every_part()
        except CallFailedError as failure:
            say(status_fault(failure))
        channel.emit(machine.libraries())
    except UnavailableError as error:
        say(Fault(kind="status", call=LIBRARY_LOAD_CALL, detail=f"{error}."))
    return Done()


def _watch(machine: Machine, job: Watch, channel: _Channel) -> Answer:
    monitor = machine.monitor(job.gpus)
    while True:
        for sample in monitor.sample():
            channel.emit(sample)
        channel.heartbeat(None, _SAMPLE_SECONDS)
        time.sleep(_SAMPLE_SECONDS)


def _hold(machine: Machine, job: Hold) -> Answer:
    try:
        machine.hold(job.gpu, job.leave)
    except (CallFailedError, NoRoomError) as error:
        return Unavailable(str(error))
    return Done()


def _start(order: Order, channel: _Channel) -> Executor:
    machine = _machine(order.machine, order.setup)
    if order.setup.forked:
        machine.start_cuda()
        continue_in_a_child()
    return Executor(machine, channel)


def _serve(connection: socket.socket, channel: _Channel) -> None:
    executor: Executor | None = None
    for line in connection.makefile("rb"):
        order = msgspec.json.decode(line, type=Order)
        if order.visible is not None:
            os.environ["CUDA_VISIBLE_DEVICES"] = order.visible
        try:
            executor = executor or _start(order, channel)
            match order.job:
                case Ready():
                    channel.send(Done())
                case Survey():
                    channel.send(_survey(executor.machine, order.job))
                case Inspect():
                    channel.send(_inspect(executor.machine, channel))
                case Load():
                    channel.send(_load(executor.machine, order.setup, channel))
                case Watch():
                    channel.send(_watch(executor.machine, order.job, channel))
                case Work():
                    channel.send(executor.run(order.job, lambda: channel.send(CaseEnded())))
                case Hold():
                    channel.send(_hold(executor.machine, order.job))
                case Leave():
                    channel.send(executor.close())
                    return
        except UnavailableError as error:
            channel.send(Unavailable(str(error)))


def main() -> None:
    descriptor, parent = map(int, sys.argv[1:])
    if not die_with(parent):
        return
    # Ctrl-C reaches the whole process group, and the supervisor decides what follows.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    connection = socket.socket(fileno=descriptor)
    channel = _Channel(connection)
    channel.heartbeat(None, None)
    try:
        _serve(connection, channel)
    except Exception:
        channel.send(Bug(traceback.format_exc()))
