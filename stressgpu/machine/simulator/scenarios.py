"""The scenarios by name, and the three that strike once and leave no trace."""

import os
import signal

from stressgpu.machine.fault_injection import crash, stall
from stressgpu.machine.simulator import hardware_faults as hardware
from stressgpu.machine.simulator import software_faults as software
from stressgpu.machine.simulator.fault_hooks import Healthy, Launch


class _Once(Healthy):
    def launched(self, launch: Launch) -> None:
        super().launched(launch)
        if launch.repeated and self.begun and self.card.first_time():
            self.happen()

    def happen(self) -> None:
        raise NotImplementedError


class Hang(_Once):
    def happen(self) -> None:
        stall()


class OneOff(_Once):
    def happen(self) -> None:
        crash()


class OomKill(_Once):
    def happen(self) -> None:
        os.kill(os.getpid(), signal.SIGKILL)


SCENARIOS: dict[str, type[Healthy]] = {
    "healthy": Healthy,
    "gpu-memory-exhausted": software.MemoryHeld,
    "library-mismatch": software.MixedLibraries,
    "arch-unsupported": software.NoKernelImage,
    "driver-state": software.WedgedDriver,
    "jit-cache": software.StaleCache,
    "cudnn-bug": software.LibraryBug,
    "cudnn-race": software.LibraryRace,
    "flaky-status-software": software.SharingBug,
    "gpu-memory-fault": hardware.MemoryFault,
    "gpu-compute-fault": hardware.ComputeFault,
    "bad-sm": hardware.BadSm,
    "flaky-status-hardware": hardware.MarginalCard,
    "power": hardware.Power,
    "thermal": hardware.Thermal,
    "pcie": hardware.Pcie,
    "gpu-lost": hardware.GpuLost,
    "host-fault": hardware.HostFault,
    "hang": Hang,
    "one-off": OneOff,
    "oom-kill": OomKill,
}


def mechanism_of(scenarios: str, struck: bool) -> type[Healthy]:
    """What acts on one card, of one scenario or of several with commas between them."""
    faults = dict.fromkeys(SCENARIOS[name] for name in scenarios.split(","))
    acting = [fault for fault in faults if fault is not Healthy and (struck or fault.everywhere)]
    return type("Mechanism", (*acting, Healthy), {})
