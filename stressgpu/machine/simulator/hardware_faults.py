"""Broken parts. Each is a mechanism that acts on whatever work meets its conditions."""

from msgspec.structs import replace

from stressgpu.machine.errors import CallFailedError
from stressgpu.machine.simulator.fault_hooks import CPU_CORES, MULTIPROCESSORS, Healthy, Launch
from stressgpu.machine.simulator.statuses import execution_failed, internal_error
from stressgpu.model.cases import TensorCase, Unit
from stressgpu.model.events import TelemetrySample
from stressgpu.reference.bit_patterns import Array


class MemoryFault(Healthy):
    """One bit of one byte is stuck at 1."""

    def stored(self, memory: Array) -> None:
        super().stored(memory)
        memory[int(0.8 * self.place * len(memory))] |= 1 << self.bit


class ComputeFault(Healthy):
    """One multiprocessor errs now and then, whichever of its units is working."""

    def launched(self, launch: Launch) -> None:
        super().launched(launch)
        if self.strikes(self.rate):
            self.flip(launch.output)

    def exercised(self, unit: Unit, multiprocessors: Array, digests: Array) -> None:
        super().exercised(unit, multiprocessors, digests)
        if self.strikes(4 * self.rate):
            digests[multiprocessors == int(self.place * MULTIPROCESSORS), 0] ^= 1 << self.bit


class BadSm(Healthy):
    """One multiprocessor's tensor core is always wrong, in the same way."""

    def launched(self, launch: Launch) -> None:
        super().launched(launch)
        if launch.tensor_cores:
            self.flip(launch.output, self.place)

    def exercised(self, unit: Unit, multiprocessors: Array, digests: Array) -> None:
        super().exercised(unit, multiprocessors, digests)
        if unit.startswith("tensor"):
            digests[multiprocessors == int(self.place * MULTIPROCESSORS)] ^= 1 << self.bit


class MarginalCard(Healthy):
    """Launches fail now and then when they come back to back. No result is ever wrong."""

    def launched(self, launch: Launch) -> None:
        super().launched(launch)
        if launch.queued and self.strikes(self.rate / 2):
            raise execution_failed(launch.call)


class Power(Healthy):
    """The supply sags when the load comes back after a short rest."""

    def launched(self, launch: Launch) -> None:
        super().launched(launch)
        if launch.after_rest and self.strikes(0.5 + self.place / 2):
            self.flip(launch.output)


class Thermal(Healthy):
    """The cooler has failed: work heats the card until the hardware slows it, and then it errs."""

    @property
    def celsius(self) -> int:
        return min(98, round(60 + 35 * self.card.busy_seconds / (self.onset + 0.5)))

    def launched(self, launch: Launch) -> None:
        super().launched(launch)
        if self.celsius >= 95 and self.strikes(self.rate / 4):
            self.flip(launch.output)

    def sampled(self, sample: TelemetrySample) -> TelemetrySample:
        slowed = {"clock_events": 0x48, "sm_mhz": 600} if self.celsius >= 95 else {}
        return replace(super().sampled(sample), celsius=self.celsius, **slowed)


class Pcie(Healthy):
    """A bad riser: a narrow link that replays, and now and then delivers a large transfer altered."""

    def transferred(self, data: Array) -> None:
        super().transferred(data)
        if data.nbytes >= 2**18 and self.luck.random() < 0.5 + self.rate:
            self.card.strike()
            self.flip(data)

    def sampled(self, sample: TelemetrySample) -> TelemetrySample:
        replays = int(50 * self.card.busy_seconds) + 9 * self.card.strikes
        return replace(super().sampled(sample), link_width=4, pcie_replays=replays)


class GpuLost(Healthy):
    """The card falls off the bus, and stays off."""

    def touched(self, call: str) -> None:
        super().touched(call)
        if self.begun:
            raise CallFailedError(call, "cudaErrorLaunchFailure", 719)

    def sampled(self, sample: TelemetrySample) -> TelemetrySample:
        # Some cards go with no Xid.
        lost = TelemetrySample(gpu=sample.gpu, lost=True, xids=(79,) * (self.bit % 2))
        return lost if self.begun else super().sampled(sample)


class HostFault(Healthy):
    """One CPU core errs now and then. So, rarely, does cuDNN's own code, for any GPU."""

    everywhere = True

    def computed_on_cpu(self, core: int, result: Array) -> None:
        super().computed_on_cpu(core, result)
        if core == int(self.place * CPU_CORES) and self.luck.random() < 4 * self.rate:
            self.flip(result)

    def prepared(self, case: TensorCase, free_bytes: int) -> None:
        super().prepared(case, free_bytes)
        if self.strikes(self.rate / 4):
            raise internal_error("cudnnCreate")
