"""Builds the run folders of a made-up fleet, and runs stressgpu to summarise them."""

import json
import zlib
from dataclasses import dataclass
from pathlib import Path

import pytest
from msgspec.structs import replace

from stressgpu.model import events
from stressgpu.model.cases import MemoryCase
from stressgpu.model.faults import Fault, Mismatch
from stressgpu.model.run_origin import Origin
from tests.support.event_builders import card, journal, worked
from tests.support.run_folders import command, folder_with  # noqa: F401

# ruff: noqa: F811 (imported fixtures are used as parameters)


def memory_fault(node):
    wrong = Mismatch(check="pattern", offset=4096, expected="0xff", actual="0xfd", second_read="0xfd")
    case = MemoryCase(step="sweep", share=0.95)
    fault = Fault(
        kind="mismatch",
        detail="One bit was wrong.",
        gpu=f"GPU-{node}-0",
        workload="conv",
        mismatch=wrong,
        case=case,
    )
    return events.FaultSeen(fault=fault)


def crash_fault(node):
    fault = Fault(
        kind="crash", detail="The worker crashed.", gpu=f"GPU-{node}-0", workload="conv", signal="SIGSEGV"
    )
    return events.FaultSeen(fault=fault)


def burn(node, *extra, host=None, count=2, tflops=(), driver="1", at=0.0, gpu_fields=None, **options):
    """Returns the events of one node's burn, which has `count` GPUs and includes the events in `extra`.

    `gpu_fields` are set on every GPU, `tflops` has a speed for each GPU, and `at` is the start time.
    """
    gpus = [card(index, uuid=f"GPU-{node}-{index}", **gpu_fields or {}) for index in range(count)]
    timed = [
        worked(gpu.uuid, "conv", flops=int(rate * 1e12), steady=True)
        for gpu, rate in zip(gpus, tflops, strict=False)
    ]
    options = {"seed": zlib.crc32(node.encode()), "origin": Origin(hosts=(host or node,))} | options
    started, gpus_found, *rest = journal(*timed, *extra, gpus=gpus, **options)
    return [replace(started, time=at), replace(gpus_found, driver=driver), *rest]


@dataclass
class SummaryResult:
    code: int
    summary: dict
    text: str

    @property
    def rows(self):
        return [(node["node"], node["verdict"], node["state"]) for node in self.summary["nodes"]]

    def reasons(self, name):
        return " ".join(
            reason for node in self.summary["nodes"] if node["node"] == name for reason in node["reasons"]
        )

    def warnings(self, kind):
        return [(each["node"], each["message"]) for each in self.summary["warnings"] if each["kind"] == kind]


def write_runs(**runs):
    """Writes each list of events to the run folder that its keyword names, and returns the folders."""
    return [folder_with(Path(name), lines) for name, lines in runs.items()]


@pytest.fixture
def run_json(command, tmp_path, monkeypatch):
    """A function that runs a stressgpu command with --json, in a temporary working directory."""

    def call(name, *arguments):
        code, out, err = command(name, "--json", *arguments)
        assert out, err
        return SummaryResult(code, json.loads(out), err)

    monkeypatch.chdir(tmp_path)
    return call
