"""Compares our checked loops with unchecked ones and with other programs, in turns on one warm GPU."""

import argparse
import importlib.util
import os
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean

import psutil

from benchmarks import loads, peer_programs
from benchmarks.gpu import OpenGpu, open_gpu
from stressgpu.machine.protocols import Monitor
from stressgpu.model.cases import AnyConv, ConvForward, TensorCase
from stressgpu.model.dtypes import FORMATS
from stressgpu.ops.registry import operation_for
from stressgpu.verify.gpu_limits import flops_limit, usable_bytes
from stressgpu.workloads import attention
from stressgpu.workloads.conv import heaviest
from stressgpu.workloads.gemm import large_gemm
from stressgpu.workloads.network_layers import convolution
from stressgpu.workloads.rnn import large_networks

_TINY = convolution(ConvForward, "bf16", (1, 16, 8, 8), 16, layout="nhwc", api="graph")
_SETTLING_SECONDS = 1.2  # NVML's power is the mean of the last second
_RATIOS = (
    ("conv checked", "conv unchecked", 0.97),
    ("conv checked", "bf16 gemm unchecked", 1.03),
    ("conv checked", "conv C++", None),
    ("conv checked", "conv PyTorch", None),
    ("tf32 conv checked", "gpu-burn -tc", 1.00),
    ("tf32 gemm checked", "gpu-burn -tc", None),
    ("fp32 gemm checked", "gpu-burn", 0.98),
    ("attention-forward checked", "attention-forward PyTorch", 0.95),
    ("attention-backward checked", "attention-backward PyTorch", 0.90),
    ("fp8 checked", "fp8 PyTorch", 0.92),
    ("rnn checked", "rnn PyTorch", 0.90),
    ("memory checked", "memory copy", 0.95),
    ("tiny checked", "tiny unchecked", None),
    ("tiny checked", "tiny PyTorch", 1.5),
    ("tiny checked", "tiny C++", None),
)
_AT_FULL_POWER, _POWER_TARGET = ("conv checked", "tf32 conv checked", "bf16 gemm checked"), 0.98


@dataclass
class Benchmark:
    name: str
    load: loads.Load
    unit: str
    units_per_item: float  # converts one call or byte to `unit`
    share: float  # its fraction of `--seconds`
    turns: int = 1  # in each pass
    runs: list[loads.Run] = field(default_factory=list)

    @property
    def rates(self) -> list[float]:
        return [self.units_per_item * run.rate for run in self.runs]


def _on_one_core(load: loads.Load) -> loads.Load:
    """Pins a load to one core. The CPU limits tiny calls, and cores can differ more than programs do."""

    def pinned(seconds: float) -> loads.Run:
        allowed = os.sched_getaffinity(0)
        threads = [0, *(child.pid for child in psutil.Process().children())]
        for thread in threads:
            os.sched_setaffinity(thread, {max(allowed)})
        run = load(seconds)
        for thread in threads:
            os.sched_setaffinity(thread, allowed)
        return run

    return pinned


def _benchmarks(gpu: OpenGpu, binary: Path | None, stack: ExitStack) -> Iterator[Benchmark]:
    device = gpu.device

    def fitted(case: TensorCase) -> TensorCase:
        return operation_for(case).fit(usable_bytes(device), flops_limit(device.gpu, case.dtype)).case

    def heavy(name: str, load: loads.Load, case: TensorCase, share: float = 1 / 3) -> Benchmark:
        return Benchmark(name, load, "TFLOP/s", case.flops / 1e12, share)

    folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
    servers = {"PyTorch": peer_programs.pytorch(stack)} if importlib.util.find_spec("torch") else {}
    servers["C++"] = peer_programs.Server(
        [peer_programs.build_plain_loop(gpu.cudnn, gpu.cuda_major, folder)], stack
    )
    conv, square = fitted(heaviest(device.gpu, "bf16", 1)), large_gemm("bf16", 1)
    assert isinstance(conv, AnyConv)
    print(f"conv: {conv.label}\ntiny: {_TINY.label}")
    yield heavy("conv checked", loads.checked(device, conv), conv, 1)
    yield heavy("conv unchecked", loads.unchecked(device, conv), conv, 1 / 2)
    yield heavy("bf16 gemm unchecked", loads.unchecked(device, square), square)
    yield from (heavy(f"conv {name}", server.load(conv), conv) for name, server in servers.items())
    tf32 = fitted(heaviest(device.gpu, "tf32", 1))
    yield heavy("tf32 conv checked", loads.checked(device, tf32), tf32, 1 / 2)
    for case in map(fitted, (square, large_gemm("tf32", 1), large_gemm("fp32", 1))):
        yield heavy(f"{case.dtype} gemm checked", loads.checked(device, case), case)
        if binary and case.dtype != "bf16":
            options = ["-tc"] if case.dtype == "tf32" else []
            yield heavy(" ".join(["gpu-burn", *options]), peer_programs.gpu_burn(binary, *options), square)
    newer: dict[str, TensorCase] = {"rnn": large_networks(device.gpu, 1)[0]}
    if device.gpu.capability >= attention.MIN_CAPABILITY:
        newer |= {
            case.op: case for way in attention.DIRECTIONS for case in [attention.heaviest(device.gpu, way, 1)]
        }
    if device.gpu.capability >= FORMATS["e4m3"].since_capability:
        newer["fp8"] = large_gemm("e4m3", 1)
    for name, case in zip(newer, map(fitted, newer.values()), strict=True):
        yield heavy(f"{name} checked", loads.sustained(device, case), case, 1 / 2)
        if "PyTorch" in servers:
            yield heavy(f"{name} PyTorch", servers["PyTorch"].load(case), case)
    yield Benchmark("memory checked", loads.memory_test(device), "GB/s", 1e-9, 0.2)
    yield Benchmark("memory copy", loads.device_copy(device), "GB/s", 1e-9, 0.2)
    tiny = {"checked": loads.checked(device, _TINY), "unchecked": loads.unchecked(device, _TINY)}
    for name, load in (tiny | {name: server.load(_TINY) for name, server in servers.items()}).items():
        yield Benchmark(f"tiny {name}", _on_one_core(load), "calls/ms", 1e-3, 0.06, turns=5)


@contextmanager
def _power_readings(monitor: Monitor) -> Iterator[list[tuple[float, float]]]:
    readings: list[tuple[float, float]] = []
    finished = threading.Event()

    def watch() -> None:
        while not finished.wait(0.5):  # as often as a burn does
            readings.extend((time.monotonic(), each.watts) for each in monitor.sample() if each.watts)

    (watcher := threading.Thread(target=watch)).start()
    try:
        yield readings
    finally:
        finished.set()
        watcher.join()


def _watts(benchmark: Benchmark, readings: list[tuple[float, float]]) -> float | None:
    spans = [(run.started + _SETTLING_SECONDS, run.ended) for run in benchmark.runs]
    during = [watts for at, watts in readings if any(start < at < end for start, end in spans)]
    return fmean(during) if during else None


def _print_ratio(what: str, ratio: float, target: float | None) -> None:
    outcome = "" if target is None else f"{'met' if ratio >= target else 'MISSED'} (target {target:.2f})"
    print(f"{what:56} {ratio:.3f} {outcome}")


def _print_results(
    benchmarks: dict[str, Benchmark], readings: list[tuple[float, float]], limit: float | None
) -> None:
    for name, benchmark in benchmarks.items():
        each, watts = " ".join(f"{rate:.1f}" for rate in benchmark.rates), _watts(benchmark, readings)
        power = f"{watts:4.0f} W" if watts else " " * 6
        print(f"{name:26} {fmean(benchmark.rates):7.1f} {benchmark.unit:8} {power}  ({each})")
    for ours, theirs, target in _RATIOS:
        if ours in benchmarks and theirs in benchmarks:
            ratio = fmean(benchmarks[ours].rates) / fmean(benchmarks[theirs].rates)
            _print_ratio(f"{ours} / {theirs}", ratio, target)
        else:
            print(f"{f'{ours} / {theirs}':56} not measured")
    for name in _AT_FULL_POWER:
        if limit and name in benchmarks and (watts := _watts(benchmarks[name], readings)):
            _print_ratio(f"{name} / the power limit", watts / limit, _POWER_TARGET)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=12, help="of the longest load, in each pass")
    parser.add_argument("--passes", type=int, default=2, help="every other one runs in reverse order")
    parser.add_argument("--gpu-burn", type=Path, metavar="BINARY")
    parser.add_argument("--only", default="", metavar="A,B", help="loads whose names contain one of these")
    options, gpu = parser.parse_args(), open_gpu()
    with ExitStack() as stack:
        offered = _benchmarks(gpu, options.gpu_burn, stack)
        benchmarks = [each for each in offered if any(word in each.name for word in options.only.split(","))]
        for benchmark in reversed(benchmarks):  # loads the kernels, and then warms the card
            if not benchmark.name.startswith(("gpu-burn", "memory")):
                benchmark.load(options.seconds / 2 if benchmark is benchmarks[0] else 0.01)
        with _power_readings(gpu.monitor) as readings:
            for number in range(options.passes):
                most = max(each.turns for each in benchmarks)
                order = [each for turn in range(most) for each in benchmarks if turn < each.turns]
                for benchmark in reversed(order) if number % 2 else order:
                    benchmark.runs.append(benchmark.load(benchmark.share * options.seconds))
    _print_results({each.name: each for each in benchmarks}, readings, gpu.device.gpu.power_limit_watts)


if __name__ == "__main__":
    main()
