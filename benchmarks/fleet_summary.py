"""Times `report` on the run folders of a made-up fleet of H100 nodes. Needs no GPU.

Each node has the complete report of a 30-minute burn. To save disk space, its journal is a sparse file with
only the real first line, last line and size. If the summary read such a journal, it would report the journal
as damaged, and the check of the verdicts would fail. A node that crashed has a real journal only.
"""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import msgspec
from msgspec.structs import replace

from benchmarks.synthetic_run import ROUND_SECONDS, made_up_run
from stressgpu.diagnose.build_report import build_report
from stressgpu.diagnose.evidence import Evidence
from stressgpu.model.events import Event, FaultSeen, RunStarted
from stressgpu.model.report import GpuReport, Report
from stressgpu.model.run_origin import Origin
from stressgpu.report.files import as_json

_MB = 10**6
# Every Nth node has each of these problems.
_FAULTY, _SLOW, _OTHER_VBIOS, _OTHER_DRIVER, _MISSING_GPU, _MISSING_RUN = 97, 89, 83, 79, 211, 331
_CRASHED_NODES = 5


def _encode(events: Sequence[Event]) -> bytes:
    return msgspec.json.Encoder().encode_lines(events)


def _report_of(events: Sequence[Event]) -> Report:
    evidence = Evidence()
    for event in events:
        evidence.add(event)
    return build_report(evidence)


def _vary_measurements(gpu: GpuReport, number: int, rng: random.Random) -> GpuReport:
    speed = rng.gauss(1, 0.015) * (0.8 if number % _SLOW == 0 and gpu.index == 3 else 1)
    workloads = [
        replace(
            work,
            tflops=work.tflops and round(work.tflops * speed, 1),
            watts=work.watts and round(work.watts * rng.gauss(1, 0.01), 1),
            gigabytes_per_second={
                case: round(rate * rng.gauss(1, 0.005), 2) for case, rate in work.gigabytes_per_second.items()
            },
        )
        for work in gpu.workloads
    ]
    return replace(
        gpu,
        vbios="96.00.74.00.01" if number % _OTHER_VBIOS else "96.00.61.00.01",
        workloads=workloads,
        telemetry=replace(gpu.telemetry, peak_celsius=round(rng.gauss(70, 3))),
    )


def _write_runs(folder: Path, nodes: int, gpus: int, minutes: float) -> dict[str, str]:
    """Writes the run folders, and returns the verdict that each node should get."""
    rng, faulty = random.Random(1), list(made_up_run(max(1, round(60 * minutes / ROUND_SECONDS)), gpus))
    healthy = [event for event in faulty if not isinstance(event, FaultSeen)]
    reports, size = {"pass": _report_of(healthy), "hardware": _report_of(faulty)}, len(_encode(healthy))
    first, verdicts = healthy[0], {}
    assert isinstance(first, RunStarted)
    for number in range(1, nodes + 1):
        name, crashed = (
            f"gpu{number:04}",
            number in range(nodes // 2, nodes // 2 + _CRASHED_NODES * (nodes > 100)),
        )
        verdicts[name] = "pass" if number % _FAULTY else "hardware"
        if crashed or number % _MISSING_RUN == 0:
            verdicts[name] = "incomplete"
            if not crashed:
                continue
        (run := folder / name).mkdir(parents=True)
        with (run / "journal.jsonl").open("wb") as journal:
            journal.write(_encode([replace(first, seed=number, origin=Origin(hosts=(name,)))]))
            if crashed:
                journal.write(_encode(healthy[1:-100]))
                continue
            journal.seek(size)
            journal.write(b"\n" + _encode(healthy[-1:]))
        report = reports[verdicts[name]]
        gpu_reports = [
            _vary_measurements(gpu, number, rng) for gpu in report.gpus[number % _MISSING_GPU == 0 :]
        ]
        driver = "SIMULATED" if number % _OTHER_DRIVER else "SIMULATED-older"
        (run / "report.json").write_bytes(
            as_json(replace(report, seed=number, gpus=gpu_reports, driver=driver))
        )
    return verdicts


def _measure(runs: Path, out: Path, nodes: int) -> tuple[float, float, float]:
    """Runs `report`, and returns its elapsed seconds, CPU seconds and peak memory in MB."""
    command = [sys.executable, "-m", "stressgpu", "report", *map(str, sorted(runs.iterdir()))]
    command += ["--expect-nodes", f"gpu[0001-{nodes:04}]", "--out", str(out)]
    started = time.monotonic()
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        _, _, usage = os.wait4(process.pid, 0)
    return time.monotonic() - started, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / _MB


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=1000)
    parser.add_argument("--gpus", type=int, default=8)
    parser.add_argument("--minutes", type=float, default=30)
    parser.add_argument("--keep", type=Path, metavar="DIR", help="Keep the runs and the summary in DIR.")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        runs, out = (options.keep or Path(scratch)) / "runs", (options.keep or Path(scratch)) / "summary"
        # Use another process, or this one's peak memory would be counted in the measurement of `report`.
        with ProcessPoolExecutor(1) as pool:
            expected = pool.submit(_write_runs, runs, options.nodes, options.gpus, options.minutes).result()
        reports, journals = (
            sum(file.stat().st_size for file in runs.glob(f"*/{name}")) / _MB
            for name in ("report.json", "journal.jsonl")
        )
        print(
            f"SIMULATED: {len(expected):,} nodes, {reports:,.0f} MB of reports, "
            f"{journals:,.0f} MB of journals"
        )
        seconds, cpu, peak = _measure(runs, out, options.nodes)
        page = (out / "report.html").stat().st_size / _MB
        print(f"report: {seconds:.1f} s ({cpu:.1f} s of CPU), {peak:.0f} MB; report.html is {page:.2f} MB")
        summary = json.loads((out / "report.json").read_bytes())
    slow = {each["node"] for each in summary["warnings"] if each["message"].startswith("Convolution")}
    targets = {
        "under 20 s": seconds < 20,
        "under 500 MB": peak < 500,
        "every node's verdict is right": {each["node"]: each["verdict"] for each in summary["nodes"]}
        == expected,
        "only the slow GPUs are marked as slow": slow
        == {name for name in expected if int(name[3:]) % _SLOW == 0},
    }
    for target, met in targets.items():
        print(f"{'met   ' if met else 'MISSED'} {target}")
    sys.exit(not all(targets.values()))


if __name__ == "__main__":
    main()
