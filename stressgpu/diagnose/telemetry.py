"""What one GPU's readings say. Counters are judged by their change during the run."""

from collections import deque
from collections.abc import Iterator
from operator import attrgetter
from typing import Literal

from stressgpu.diagnose.xids import HARDWARE_XIDS, Subject, subject_of
from stressgpu.model.events import TelemetrySample
from stressgpu.model.faults import Fault
from stressgpu.model.machine import Gpu
from stressgpu.model.report import Check, Notice, Telemetry
from stressgpu.model.totals import TelemetryTotals

_HARDWARE_SLOWDOWNS = {0x8: "hardware slowdown", 0x40: "hardware thermal slowdown", 0x80: "power brake"}
_SOFTWARE_THERMAL, _HARDWARE_THERMAL = 0x20, 0x40
# A change of clock can raise the slowdown flag for a moment.
_SUSTAINED_SECONDS = 2.0
_LONGEST_STEP = 1.0  # nothing is known of a longer gap between samples, such as a suspend
# A slowdown that flickers is a warning from this many samples on, and a fault from this many and this share.
_FLICKERS_TO_WARN, _FLICKERS_TO_FAIL, _FLICKER_SHARE = 3, 10, 0.05
_COUNTERS = ("ecc_corrected", "ecc_uncorrected", "rows_remapped", "pcie_replays")
_PEAKS = ("watts", "celsius", "link_width", "link_generation")
_FLAGS = ("remap_pending", "remap_failed", "sram_failed", "lost")
_SELDOM_CHANGING = attrgetter(*_COUNTERS, *_FLAGS, "link_width", "link_generation", "xids")
_SLOWDOWNS = (*_HARDWARE_SLOWDOWNS, _SOFTWARE_THERMAL)
_ANY_SLOWDOWN = sum(_SLOWDOWNS)
_WATCH_IT = "Run again, and tell the seller if it goes on: `nvidia-smi -q` shows the totals."
_LOOK_IT_UP = "Look it up in NVIDIA's Xid catalogue, and run `sudo nvidia-bug-report.sh` before any reboot."
_OF_A_PROGRAM = ", which another program can cause", "See which process it names: `sudo dmesg | grep Xid`."
_XID_WARNINGS: dict[Subject, tuple[str, str]] = {
    "program": _OF_A_PROGRAM,
    "stall": _OF_A_PROGRAM,
    "memory": (", which is about a weak part of the GPU's memory", _WATCH_IT),
    "nvlink": (", which is about NVLink", f"`nvidia-smi nvlink -e` counts its errors. {_LOOK_IT_UP}"),
}


class GpuTelemetry:
    def __init__(self, gpu: Gpu) -> None:
        self._gpu, self.totals = gpu, TelemetryTotals()
        self._recent_watts: deque[tuple[float, float]] = deque(maxlen=64)  # the latest first
        self._sampled_at = 0.0
        self._state: object = None
        self._stretch: dict[int, float] = {}

    def add(self, sample: TelemetrySample) -> None:
        """A day's journal has over a million of these, and nearly all say nothing new."""
        totals, watts, celsius = self.totals, sample.watts, sample.celsius
        totals.samples += 1
        if watts is not None:
            self._recent_watts.appendleft((sample.time, watts))
        state, peaks = _SELDOM_CHANGING(sample), totals.peaks
        if (
            state != self._state
            or sample.xids
            or not totals.answered
            or (watts is not None and watts > peaks.get("watts", -1))
            or (celsius is not None and celsius > peaks.get("celsius", -1))
        ):
            self._state = state
            self._take_in(sample)
        if self._stretch or (sample.clock_events or 0) & _ANY_SLOWDOWN:
            self._time_slowdowns(sample)
        self._sampled_at = sample.time

    def _take_in(self, sample: TelemetrySample) -> None:
        totals = self.totals
        totals.answered = totals.answered or sample != TelemetrySample(gpu=sample.gpu, time=sample.time)
        for name in _COUNTERS:
            if (count := getattr(sample, name)) is not None:
                totals.first.setdefault(name, count)
                # Step by step, since a counter can be cleared in mid-run.
                grown = max(0, count - totals.last.get(name, count))
                totals.growth[name], totals.last[name] = totals.growth.get(name, 0) + grown, count
        for name in _PEAKS:
            if (reading := getattr(sample, name)) is not None:
                totals.peaks[name] = max(reading, totals.peaks.get(name, reading))
        totals.flags += [name for name in _FLAGS if getattr(sample, name) and name not in totals.flags]
        if sample.xids is not None:
            xids = totals.xids = totals.xids or {}
            for xid in sample.xids:
                xids[xid] = xids.get(xid, 0) + 1

    def _time_slowdowns(self, sample: TelemetrySample) -> None:
        slowed, longest = self.totals.slowed_samples, self.totals.longest_slowdown
        step = min(sample.time - self._sampled_at, _LONGEST_STEP)
        for reason in _SLOWDOWNS:
            if (sample.clock_events or 0) & reason:
                slowed[reason] = slowed.get(reason, 0) + 1
                lasted = self._stretch[reason] = self._stretch.get(reason, -step) + step
                longest[reason] = max(lasted, longest.get(reason, 0.0))
            else:
                self._stretch.pop(reason, None)

    @property
    def ran_hot(self) -> bool:
        """By the card's own word, since the limit differs from model to model."""
        return bool(self.totals.slowed_samples.keys() & {_HARDWARE_THERMAL, _SOFTWARE_THERMAL})

    def watts_between(self, start: float, end: float) -> Iterator[float]:
        for time, watts in self._recent_watts:
            if time <= start:
                return
            if time <= end:
                yield watts

    def summary(self) -> Telemetry:
        def peak(name: str) -> int | None:
            return int(self.totals.peaks[name]) if name in self.totals.peaks else None

        growth = self.totals.growth.get
        return Telemetry(
            samples=self.totals.samples,
            peak_watts=self.totals.peaks.get("watts"),
            peak_celsius=peak("celsius"),
            ecc_corrected=growth("ecc_corrected"),
            ecc_uncorrected=growth("ecc_uncorrected"),
            rows_remapped=growth("rows_remapped"),
            pcie_replays=growth("pcie_replays"),
            xids=None if self.totals.xids is None else sorted(self.totals.xids),
            link_width=peak("link_width"),
            link_generation=peak("link_generation"),
            most_link_width=self._gpu.link_width,
            most_link_generation=self._gpu.link_generation,
        )

    def memory_check(self) -> Check:
        """What is wrong among these is a warning or a fault too, so this only says what was read."""
        errors, rows = self.totals.last.get("ecc_uncorrected"), self.totals.last.get("rows_remapped")
        said = [
            "does not report ECC errors" if errors is None else f"counts {errors} uncorrectable ECC errors",
            "does not report remapped rows" if rows is None else f"has {rows} remapped rows",
        ]
        message = f"GPU {self._gpu.index} {' and '.join(said)}."
        if errors or set(self.totals.flags) & {"remap_pending", "remap_failed", "sram_failed"}:
            step = f"See `nvidia-smi -i {self._gpu.index} -q -d ECC,ROW_REMAPPER`."
            return Check(name="ecc", status="note", message=message, next_step=step, gpu=self._gpu.uuid)
        status: Literal["ok", "unknown"] = "unknown" if errors is None and rows is None else "ok"
        return Check(name="ecc", status=status, message=message, gpu=self._gpu.uuid)

    def faults(self) -> Iterator[Fault]:
        def fault(topic: str, detail: str, count: int = 1) -> Fault:
            return Fault(kind="telemetry", gpu=self._gpu.uuid, topic=topic, detail=detail, count=count)

        if "lost" in self.totals.flags:
            yield fault("lost", "The driver has lost the GPU: it no longer answers on the bus.")
        if errors := self.totals.growth.get("ecc_uncorrected", 0):
            yield fault("ecc", f"The GPU counted {errors} new uncorrectable ECC errors.", errors)
        if "remap_failed" in self.totals.flags:
            yield fault("remap-failed", "The GPU has failed to remap a bad row of its memory.")
        if "remap_pending" in self.totals.flags:
            yield fault("remap-pending", "The GPU has found bad memory, and needs a reset to replace it.")
        if "sram_failed" in self.totals.flags:
            yield fault("sram-failed", "The GPU's SRAM has had more uncorrectable errors than NVIDIA allows.")
        for xid, count in (self.totals.xids or {}).items():
            if xid in HARDWARE_XIDS:
                yield fault(f"xid-{xid}", f"The driver reported Xid {xid}.", count)
        for reason, name in _HARDWARE_SLOWDOWNS.items():
            if extent := self._slowdown(reason):
                yield fault(name.replace(" ", "-"), f"The GPU's {name} was on {extent}.")

    def _slowdown(self, reason: int) -> str | None:
        if (lasted := self.totals.longest_slowdown.get(reason, 0.0)) >= _SUSTAINED_SECONDS:
            return f"for {lasted:.0f} s at a stretch"
        flagged = self.totals.slowed_samples.get(reason, 0)
        if flagged >= max(_FLICKERS_TO_FAIL, _FLICKER_SHARE * self.totals.samples):
            return f"in {flagged} of {self.totals.samples} readings"
        return None

    def warnings(self, loaded: bool) -> Iterator[Notice]:
        """An idle link slows down to save power, so it is judged only if the GPU was `loaded`."""
        uuid, seen = self._gpu.uuid, self.summary()
        if earlier := self.totals.first.get("ecc_uncorrected"):
            yield Notice(uuid, f"{earlier} uncorrectable ECC errors were counted before the run.", _WATCH_IT)
        if seen.ecc_corrected:
            yield Notice(uuid, f"ECC corrected {seen.ecc_corrected} errors during the run.", _WATCH_IT)
        if seen.rows_remapped:
            yield Notice(
                uuid, f"{seen.rows_remapped} rows of memory were remapped during the run.", _WATCH_IT
            )
        for xid in seen.xids or ():
            if xid not in HARDWARE_XIDS and subject_of(xid) != "clean-up":
                remark, step = _XID_WARNINGS.get(subject_of(xid), ("", _LOOK_IT_UP))
                yield Notice(uuid, f"The driver reported Xid {xid}{remark}.", step)
        if (lasted := self.totals.longest_slowdown.get(_SOFTWARE_THERMAL, 0.0)) >= _SUSTAINED_SECONDS:
            message = f"The driver lowered the clock for heat, for {lasted:.0f} s at a stretch."
            yield Notice(uuid, message, "Check the fans and the airflow. In a laptop this is usual.")
        for reason, name in _HARDWARE_SLOWDOWNS.items():
            flagged = self.totals.slowed_samples.get(reason, 0)
            if flagged >= _FLICKERS_TO_WARN and not self._slowdown(reason):
                message = f"The GPU's {name} came on for a moment in {flagged} readings."
                yield Notice(uuid, message, "Check the power supply, its cables and the cooling.")
        if self.totals.samples and not self.totals.answered:
            message = "The driver gave no readings, so ECC errors and slowdowns would have gone unseen."
            yield Notice(uuid, message, "Check that `nvidia-smi -q` shows it.")
        reseat = "Check what the slot is wired for, and reseat the card and any riser."
        if seen.pcie_replays:
            yield Notice(uuid, f"The PCIe link replayed {seen.pcie_replays} packets.", reseat)
        for what, best, most in (
            ("width", seen.link_width, seen.most_link_width),
            ("generation", seen.link_generation, seen.most_link_generation),
        ):
            if loaded and best and most and best < most:
                yield Notice(
                    uuid, f"The PCIe link's {what} under load was {best}, of a possible {most}.", reseat
                )
