"""Hand-built runs of many nodes, and their summary."""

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

# ruff: noqa: F811 (a fixture is named as a parameter)


def bad_memory(node):
    wrong = Mismatch(check="pattern", offset=4096, expected="0xff", actual="0xfd", second_read="0xfd")
    case = MemoryCase(step="sweep", share=0.95)
    fault = Fault(
        kind="mismatch", detail="A bit.", gpu=f"GPU-{node}-0", workload="conv", mismatch=wrong, case=case
    )
    return events.FaultSeen(fault=fault)


def crashed(node):
    fault = Fault(kind="crash", detail="It died.", gpu=f"GPU-{node}-0", workload="conv", signal="SIGSEGV")
    return events.FaultSeen(fault=fault)


def burn(node, *extra, host=None, count=2, tflops=(), driver="1", at=0.0, cards=None, **options):
    """`cards` changes every GPU."""
    gpus = [card(index, uuid=f"GPU-{node}-{index}", **cards or {}) for index in range(count)]
    timed = [
        worked(gpu.uuid, "conv", flops=int(rate * 1e12), steady=True)
        for gpu, rate in zip(gpus, tflops, strict=False)
    ]
    options = {"seed": zlib.crc32(node.encode()), "origin": Origin(hosts=(host or node,))} | options
    started, surveyed, *rest = journal(*timed, *extra, gpus=gpus, **options)
    return [replace(started, time=at), replace(surveyed, driver=driver), *rest]


@dataclass
class Summed:
    code: int
    summary: dict
    text: str

    @property
    def rows(self):
        return [(node["node"], node["verdict"], node["state"]) for node in self.summary["nodes"]]

    def why(self, name):
        return " ".join(
            said for node in self.summary["nodes"] if node["node"] == name for said in node["reasons"]
        )

    def warnings(self, kind):
        return [(each["node"], each["message"]) for each in self.summary["warnings"] if each["kind"] == kind]


def put(**runs):
    return [folder_with(Path(name), lines) for name, lines in runs.items()]


@pytest.fixture
def summed(command, tmp_path, monkeypatch):
    """Calls stressgpu with --json, in a folder of its own."""

    def call(name, *arguments):
        code, out, err = command(name, "--json", *arguments)
        assert out, err
        return Summed(code, json.loads(out), err)

    monkeypatch.chdir(tmp_path)
    return call
