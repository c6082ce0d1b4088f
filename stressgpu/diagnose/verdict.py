"""From the evidence to the report. A pass has to be earned: anything missing makes the run incomplete."""

import shlex
from collections.abc import Iterator, Sequence
from pathlib import PurePath

from stressgpu.diagnose import aborted_runs, coverage
from stressgpu.diagnose.bench_comparison import compared
from stressgpu.diagnose.bench_statistics import measurements
from stressgpu.diagnose.error_text import with_text
from stressgpu.diagnose.evidence import Evidence
from stressgpu.diagnose.findings import Diagnosis
from stressgpu.diagnose.installation_checks import checks
from stressgpu.diagnose.slow_gpus import speed_warnings
from stressgpu.diagnose.suggested_commands import as_typed
from stressgpu.model.faults import Fault
from stressgpu.model.machine import Gpu
from stressgpu.model.report import (
    EXIT_CODES,
    Check,
    Cudnn,
    Finding,
    GpuReport,
    HostReport,
    InjectedFaultReport,
    Notice,
    OtherCudnn,
    Report,
    Verdict,
    WorkloadReport,
)


def _cudnn(evidence: Evidence) -> Cudnn:
    """What the burn's own workers mapped, or else what the doctor's did."""
    accounts = [mapped for mapped in evidence.libraries if mapped.pinned] or evidence.libraries
    files = sorted({file for mapped in accounts for file in mapped.files})
    command = evidence.started.traits.repeat_with
    if target := evidence.replays.target:
        command = f"repro {as_typed(target)}"
    others = [
        OtherCudnn(path, f"stressgpu {command} --cudnn {shlex.quote(path)}")
        for path in evidence.survey.other_cudnn
    ]
    if not accounts:
        return Cudnn(None, files, others)
    return Cudnn(accounts[-1].version, files, others, accounts[-1].cuda_version)


def _substitutions(evidence: Evidence, cudnn: Cudnn) -> Iterator[Notice]:
    chosen = PurePath(evidence.survey.cudnn or "").parent
    strays = [file for file in cudnn.files if PurePath(file).parent != chosen]
    if strays and evidence.mapped(pinned=True):
        message = f"Parts of another cuDNN were loaded beside the one in {chosen}: {', '.join(strays)}."
        yield Notice(None, message, "Take that copy out of LD_PRELOAD and LD_LIBRARY_PATH, and run again.")


def _checks(evidence: Evidence) -> list[Check]:
    if not evidence.inspected:
        return []
    survey, states = evidence.survey, list(evidence.states.values())
    found = checks(evidence.installation, states, survey.gpus, evidence.mapped(pinned=False), survey.cudnn)
    return found + [card.memory_check() for card in evidence.cards.values()]


class _Judge:
    def __init__(self, evidence: Evidence) -> None:
        self.evidence, self.early_end = evidence, list(aborted_runs.reasons_not_to_pass(evidence))
        self.gpus_running_at_reboot = aborted_runs.gpus_running_at_reboot(evidence)
        self.faults = [fault for fault in evidence.faults if not fault.provoked]
        self.diagnosis, self.checks = Diagnosis(evidence), _checks(evidence)
        # What is merely unusual must not stop a desktop from passing a strict burn.
        worth_saying = ("warning", "note") if evidence.started.traits.reports_installation else ("warning",)
        self.warnings = [
            *(
                Notice(each.gpu, each.message, each.next_step)
                for each in self.checks
                if each.status in worth_saying
            ),
            *evidence.warnings,
        ]
        self.shortfalls = [Notice(short.gpu, short.message, short.next_step) for short in evidence.shortfalls]
        self.shortfalls += [
            Notice(
                plant.gpu,
                f"The planted {plant.plant} was not caught in its place.",
                "Trust no pass until it is.",
            )
            for plant in evidence.plants
            if not plant.caught
        ]
        cuda_is_broken = any(fault.call == "cuInit" for fault in self.faults)
        self.findings = self.diagnosis.findings() + [
            Finding(
                cause=short.cause,
                side="unknown",
                confidence="certain",
                gpu=short.gpu,
                evidence=[short.message],
                next_step=short.next_step,
            )
            for short in evidence.shortfalls
            if short.cause and not cuda_is_broken
        ]
        if reboot := aborted_runs.reboot_finding(evidence):
            self.findings.insert(sum(finding.side == "hardware" for finding in self.findings), reboot)

    def gpu(self, gpu: Gpu) -> GpuReport:
        evidence, card = self.evidence, self.evidence.cards[gpu.uuid]
        covered = coverage.coverage(evidence, gpu.uuid, not self._faults_of(gpu.uuid))
        tested = covered.checked_calls > 0 and evidence.started.traits.stresses_hardware
        self.warnings += [*card.warnings(loaded=tested), *speed_warnings(evidence, gpu)]
        reached = covered.shares.get("multiprocessors")
        if reached and reached.reached < reached.of:
            message = f"`cores` reached {reached.reached} of {reached.of} multiprocessors."
            self.warnings.append(
                Notice(gpu.uuid, message, "Run again with the GPU to itself, and without MPS.")
            )
        verdict, workloads = self._judge(gpu)
        return GpuReport(
            uuid=gpu.uuid,
            index=gpu.index,
            name=gpu.name,
            verdict=verdict,
            hardware_tested=tested,
            mig_instance=gpu.mig,
            power_limit_watts=gpu.power_limit_watts,
            workloads=workloads,
            coverage=covered,
            telemetry=card.summary(),
            serial=gpu.serial,
            vbios=gpu.vbios,
            pci_address=gpu.pci_address,
            total_bytes=gpu.total_bytes,
        )

    def host(self) -> HostReport:
        """The host answers for whatever belongs to no one GPU, such as a card that never showed up."""
        started = self.evidence.started
        if not self.shortfalls:
            if started.gpu_workloads and not self.evidence.survey.gpus:
                self.shortfalls.append(Notice(None, "No GPU was tested.", "Run again."))
            elif not (
                started.gpu_workloads or started.host_workloads or self.early_end or self.evidence.text
            ):
                self.shortfalls.append(Notice(None, "Nothing was run.", "To test, use `stressgpu burn`."))
        verdict, workloads = self._judge(None)
        return HostReport(
            verdict=verdict,
            workloads=workloads,
            coverage=coverage.coverage(self.evidence, None, not self._faults_of(None)),
        )

    def _faults_of(self, uuid: str | None) -> list[Fault]:
        return [fault for fault in self.faults if self.evidence.owner(fault.gpu) == uuid]

    def _fell_short(self, uuid: str | None) -> bool:
        return any(self.evidence.owner(shortfall.gpu) == uuid for shortfall in self.shortfalls)

    def _judge(self, gpu: Gpu | None) -> tuple[Verdict, list[WorkloadReport]]:
        evidence, uuid = self.evidence, gpu.uuid if gpu else None
        faults = self._faults_of(uuid)
        workloads = coverage.workloads(evidence, uuid, faults)
        verdict = self.diagnosis.verdict(uuid)
        if uuid in self.gpus_running_at_reboot and verdict != "hardware":
            return "inconclusive", workloads
        if verdict:
            return verdict, workloads
        if not self.early_end:
            # A shortfall already explains the workloads that were never reached.
            if not self._fell_short(uuid):
                self.shortfalls += coverage.idle_workloads(evidence, uuid, workloads)
            self.shortfalls += coverage.untested_memory(evidence, uuid, workloads)
        if self.early_end or self._fell_short(uuid):
            return "incomplete", workloads
        return "pass", workloads

    def hold_warnings_against(self, parts: Sequence[GpuReport | HostReport]) -> None:
        for part in parts:
            uuid = part.uuid if isinstance(part, GpuReport) else None
            if warned := [warning for warning in self.warnings if self.evidence.owner(warning.gpu) == uuid]:
                part.verdict = "inconclusive"
                sentences = [
                    *(warning.message for warning in warned),
                    "With --strict, a warning forbids a pass.",
                ]
                self.findings.append(
                    Finding(
                        cause="unexplained",
                        side="unknown",
                        confidence="possible",
                        gpu=uuid,
                        evidence=sentences,
                        next_step=warned[0].next_step,
                    )
                )


def _bug(evidence: Evidence, judging: _Judge) -> str | None:
    if evidence.ended and evidence.ended.how == "bug":
        return evidence.ended.detail
    # Where something else went wrong, the plant may never have been reached.
    excused = {fault.gpu for fault in judging.faults} | {short.gpu for short in evidence.shortfalls}
    excused |= {warning.gpu for warning in evidence.warnings}
    missed = [plant.plant for plant in evidence.plants if not plant.caught and plant.gpu not in excused]
    return f"The checks missed a planted fault: {', '.join(missed)}." if missed else None


def build_report(evidence: Evidence) -> Report:
    judging, started, cudnn = _Judge(evidence), evidence.started, _cudnn(evidence)
    judging.warnings += _substitutions(evidence, cudnn)
    gpus, host = [judging.gpu(gpu) for gpu in evidence.survey.gpus], judging.host()
    parts: list[GpuReport | HostReport] = [*gpus, host]
    if started.strict and all(part.verdict == "pass" for part in parts):
        judging.hold_warnings_against(parts)
    report = Report(
        format=started.format,
        verdict=min((part.verdict for part in parts), key=list(EXIT_CODES).index),
        simulated=started.simulated,
        command=started.command,
        version=started.version,
        seed=started.seed,
        started=started.time,
        seconds=round(evidence.last_time - started.time, 2),
        system=started.system,
        driver=evidence.survey.driver,
        cudnn=cudnn,
        findings=judging.findings,
        shortfalls=[*judging.early_end, *judging.shortfalls],
        warnings=judging.warnings,
        gpus=gpus,
        host=host,
        faults=evidence.faults,
        cases=evidence.replays.cases(
            list(dict.fromkeys(fault.case for fault in judging.faults if fault.case))
        ),
        plants=[
            InjectedFaultReport(plant.gpu, plant.plant, plant.caught, plant.detail)
            for plant in evidence.plants
        ],
        bug=_bug(evidence, judging),
        checks=judging.checks,
        experiments=[
            each for investigation in evidence.investigations.values() for each in investigation.experiments()
        ],
        arguments=list(started.arguments),
        variables=evidence.variables,
        target=evidence.replays.target,
        replays=evidence.replays.table(),
        reproducers=list(evidence.replays.reproducers.values()),
        timings=measurements(evidence.timed, [gpu.uuid for gpu in gpus]),
    )
    report.comparison = compared(report, evidence.earlier) if evidence.earlier else None
    return with_text(report, evidence.text) if evidence.text is not None else report
