"""Sample runs for the tests of reports. Each run is a report and its timeline."""

import functools

import msgspec
from msgspec.structs import replace

from stressgpu.diagnose.activity_over_time import Timeline
from stressgpu.diagnose.build_report import build_report
from stressgpu.diagnose.evidence import Evidence
from stressgpu.model import events
from stressgpu.model.cases import ConvForward
from stressgpu.model.faults import Fault
from stressgpu.model.report import Fact, Finding
from stressgpu.model.repro import Replay, Reproducer, Target
from stressgpu.report.document import Detail
from stressgpu.report.sections import build_document
from stressgpu.report.terminal import section_lines
from tests.support.event_builders import FINISHED, card, evidence_of, installed, journal, worked
from tests.support.paths import ROOT

STORED = ROOT / "tests/stored/format-1"
_DECODER = msgspec.json.Decoder(events.Event)


def lines_of(folder):
    """Returns the events in a run folder's journal."""
    return _DECODER.decode_lines((folder / "journal.jsonl").read_bytes())


def viewed(lines):
    """Returns the report and the timeline of events that already have timestamps."""
    evidence = Evidence()
    for event in lines:
        evidence.add(event)
    return build_report(evidence), evidence.timeline


def printed_sections(report, *ids):
    """Returns the lines that the terminal shows for the sections with these ids."""
    sections = build_document(report, Timeline()).at_detail(Detail.BRIEF).sections
    return [line.plain for section in sections if section.id in ids for line in section_lines(section)]


CASE = ConvForward(
    dtype="fp32", input=(8, 16, 64, 64), filter=(4, 16, 1, 1), padding=(0, 0), stride=(1, 1), dilation=(1, 1)
)
SMALLER = replace(CASE, input=(1, 16, 4, 4))


def crash(detail="It died.", **changes):
    return replace(Fault(kind="crash", detail=detail, gpu="GPU-0", workload="conv", case=CASE), **changes)


def built(*extra, **options):
    """Returns the report and the timeline of a passing run with `extra` events added."""
    evidence = evidence_of(journal(*extra, **options))
    return build_report(evidence), evidence.timeline


def without_work(command, **options):
    """Returns the report and the timeline of a command that runs nothing."""
    started = replace(journal(planned=())[0], command=command, host_workloads=(), **options)
    report, timeline = viewed([started, FINISHED])
    return replace(report, shortfalls=[]), timeline


@functools.cache
def every_command(text, simulated=False):
    """Returns a run of each command, with `text` in every string that comes from outside stressgpu."""
    fault = crash(text, kind="status", call=text, status=text, last_error=text, cuda_error=text)
    gpu = card(name=text, serial=text, vbios=text, pci_address=text)
    outside = [
        events.LibrariesMapped(version=text, files=(f"/{text}/libcudnn.so.9",)),
        installed(variables={"LD_PRELOAD": text}),
        events.WarningIssued(gpu=gpu.uuid, message=text, next_step=f"Run `{text}`."),
        events.WorkIncomplete(gpu=gpu.uuid, message=text, next_step=text),
        events.Skipped(gpu=gpu.uuid, workload="conv", case=text, reason=text),
        events.TelemetrySample(gpu=gpu.uuid, time=1, watts=250.0),
        events.FaultSeen(fault=fault),
        events.InvestigationStarted(inquiry=1, fault=fault, controls=1),
        events.ExperimentRan(inquiry=1, change="copy", description=text, gpu=gpu.uuid, tries=1, failures=1),
        events.ExperimentRan(inquiry=1, change="gpu", description=text, gpu=gpu.uuid, problem=text),
        events.InjectedFaultChecked(gpu=gpu.uuid, plant="nan", caught=True, detail=text),
        worked(gpu.uuid, "conv", case=text, steady=True, flops=1),
    ]
    runs = {
        command: built(
            *outside,
            gpus=[gpu],
            command=command,
            simulated=simulated,
            arguments=(command, text),
            system={"os": text},
        )
        for command in ("burn", "doctor", "selftest", "repro")
    }
    runs |= {
        "explain": without_work("explain", simulated=simulated),
        "dry run": without_work("repro", simulated=simulated),
    }
    target = Target(kind="cudnn-log", name=text, cases=(CASE,), notes=(text,))
    replay = Replay(
        condition="clean", gpu=gpu.uuid, tries=2, failures=1, interval=(0, 1), provoked=False, errors=[text]
    )
    untested = Reproducer(
        file="repro/01-conv-forward.cpp", fault=fault, case=SMALLER, shrunk_from=CASE, detail=text
    )
    tested = replace(untested, file="repro/02-conv-forward.cpp", outcome="fault-shown")
    finding = Finding(
        cause="power", side="hardware", confidence="likely", gpu=None, evidence=[text], next_step=text
    )
    changes = {
        "burn": {"reproducers": [untested, tested], "bug": f"Traceback:\n{text}"},
        "repro": {"target": target, "replays": [replay]},
        "dry run": {"target": target, "verdict": "incomplete"},
        "explain": {"facts": [Fact("GPU", text)], "findings": [finding], "verdict": "hardware"},
    }
    return {
        name: (replace(report, **changes.get(name, {})), timeline)
        for name, (report, timeline) in runs.items()
    }
