"""Runs a real burn for each fault that the injector can cause, and compares each verdict with the truth."""

import argparse
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import msgspec

from benchmarks import injector
from stressgpu.diagnose.evidence import Evidence
from stressgpu.diagnose.findings import Diagnosis
from stressgpu.machine.cudnn_copies import installed_copies
from stressgpu.model.events import ExperimentRan, InvestigationStarted
from stressgpu.model.report import Report
from stressgpu.model.sm_sets import as_ranges
from stressgpu.readers.journal import JOURNAL, read_events

_FORWARD, _BACKWARD = "cudnnConvolutionForward", "cudnnConvolutionBackwardData"
_CONV = f"{_FORWARD},{_BACKWARD},cudnnConvolutionBackwardFilter"
_GEMM = "cublasGemmEx"
_ALL = f"{_CONV},cudnnBackendExecute,{_GEMM}"
_BF16, _FP16 = "14", "2"  # cudaDataType
_MAX_SMS_FOR_EACH = 16


@dataclass(frozen=True)
class Scenario:
    truth: str  # the right verdict
    calls: str
    action: str
    every: str = ""
    sms: str = ""
    dtype: str = ""
    one_copy: bool = False  # only stressgpu's own copy of the library has the fault
    hide: str = ""  # the libraries whose other copies cannot be found
    may_stay_open: bool = False  # no experiment on one GPU can tell its side

    @property
    def workloads(self) -> str:
        """Those of a short burn, which must spend long enough in the affected calls to meet the fault."""
        return "gemm,cores" if self.calls == _GEMM else "conv,gemm,cores,memory"


SCENARIOS = {
    "race-in-one-cudnn": Scenario("software", _CONV, "flip", "3", one_copy=True),
    "sm-under-one-cudnn": Scenario("hardware", _CONV, "flip", "3", "77", one_copy=True),
    "race-in-one-cublas": Scenario("software", _GEMM, "flip", "3", one_copy=True),
    "sm-fails-calls": Scenario("hardware", _ALL, "status", "3", "130", hide="libcudnn"),
    "random-flips-in-conv": Scenario("hardware", _CONV, "flip", "1", may_stay_open=True),
    "race-in-the-only-cublas": Scenario(
        "software", _GEMM, "flip", "0.5", dtype=_BF16, hide="libcublas", may_stay_open=True
    ),
    "stray-write": Scenario("software", _BACKWARD, "stray", hide="libcudnn"),
    "two-sms-under-one-cudnn": Scenario("hardware", _CONV, "tile", "0.5", "3,131", one_copy=True),
    "sm-always-wrong": Scenario("hardware", _BACKWARD, "fixed", sms="5", hide="libcudnn"),
    "fixed-element-in-every-cudnn": Scenario("software", _FORWARD, "fixed"),
    "fixed-element-in-every-cublas": Scenario("software", _GEMM, "fixed", dtype=_FP16),
    "random-status-everywhere": Scenario("hardware", _ALL, "status", "3"),
    "random-flips-everywhere": Scenario("hardware", _ALL, "flip", "3", hide="libcudnn,libcublas"),
    "overrun": Scenario("software", _BACKWARD, "overrun", hide="libcudnn"),
    "race-in-the-only-cudnn": Scenario("software", _CONV, "tile", "1", hide="libcudnn", may_stay_open=True),
    "healthy": Scenario("pass", _ALL, "none"),
}


def grade(scenario: Scenario, report: Report) -> str:
    """Returns `right`, `open` for an acceptable inconclusive verdict, or else what is wrong."""
    if report.bug or report.verdict == "incomplete":
        return "did not finish"
    if any(finding.side not in (scenario.truth, "unknown") for finding in report.findings):
        return "WRONG SIDE"
    if report.verdict == "pass":
        return "right" if scenario.truth == "pass" else "FALSE PASS"
    if report.verdict == "inconclusive":
        lists_causes = all(finding.ruled_out for finding in report.findings)
        return "open" if scenario.may_stay_open and lists_causes else "not settled"
    faulty = {int(sm) for sm in scenario.sms.split(",") if sm}
    named = {sm for finding in report.findings for sm in finding.sms or ()}
    return "right" if faulty <= named and len(named) <= _MAX_SMS_FOR_EACH * len(faulty) else "wrong SMs"


def _seconds_to_settle(folder: Path) -> float | None:
    """Returns the time from the first investigation until every fault had a cause."""
    evidence, started, settled = Evidence(), None, None
    for event in read_events(folder / JOURNAL):
        evidence.add(event)
        if isinstance(event, InvestigationStarted):
            started = started or event.time
        if isinstance(event, ExperimentRan) and started:
            settled = (settled or event.time - started) if all(Diagnosis(evidence).explanations) else None
    return settled


def _run(name: str, library: Path, folder: Path, options: argparse.Namespace) -> bool:
    """Prints the scenario's row, and returns whether its result is acceptable."""
    scenario = SCENARIOS[name]
    own_folder = str(Path(installed_copies()[0].library).parents[2])
    settings = {
        "calls": scenario.calls,
        "action": scenario.action,
        "every": scenario.every,
        "sms": scenario.sms,
        "type": scenario.dtype,
        "copy": own_folder if scenario.one_copy else "",
        "hide": scenario.hide,
        "show": own_folder,
    }
    command = [sys.executable, "-m", "stressgpu", "burn", "--json", f"--out={folder / name}"]
    command += [f"--workloads={scenario.workloads}", "--memory=2%", f"--minutes={options.minutes}"]
    command += [f"--triage-minutes={options.triage_minutes}"]
    done = subprocess.run(
        command, env=injector.environment(library, settings), capture_output=True, check=False
    )
    if not done.stdout:
        print(f"| {name} | no report: {done.stderr[-300:]!r} |", flush=True)
        return False
    report = msgspec.json.decode(done.stdout, type=Report)
    seconds, result = _seconds_to_settle(folder / name), grade(scenario, report)
    causes = ", ".join(finding.cause for finding in report.findings)
    sms = as_ranges(sm for finding in report.findings for sm in finding.sms or ())
    settled = "" if seconds is None else f"{seconds:.0f} s"
    print(
        f"| {name} | {scenario.truth} | {report.verdict} | {causes} | {sms} | {settled} | {result} |",
        flush=True,
    )
    return result in ("right", "open")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenarios", nargs="*", default=list(SCENARIOS), metavar="SCENARIO")
    parser.add_argument("--jobs", type=int, default=1, help="runs that share the GPU at a time")
    parser.add_argument("--keep", type=Path, help="keep the run folders here")
    parser.add_argument("--minutes", type=float, default=0.5, help="of each burn")
    parser.add_argument("--triage-minutes", type=float, default=3)
    options = parser.parse_args()
    if unknown := set(options.scenarios) - set(SCENARIOS):
        parser.error(f"no scenario is named {unknown.pop()}")
    print("| Fault | Truth | Verdict | Causes | SMs | Settled after | Result |")
    with tempfile.TemporaryDirectory() as temporary, ThreadPoolExecutor(options.jobs) as pool:
        library, folder = injector.build(Path(temporary)), options.keep or Path(temporary)
        acceptable = list(pool.map(lambda name: _run(name, library, folder, options), options.scenarios))
    sys.exit(not all(acceptable))


if __name__ == "__main__":
    main()
