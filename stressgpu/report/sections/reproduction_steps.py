"""How to reproduce a run: the C++ reproducers, the command for each failing case, and the whole command."""

import shlex
from collections.abc import Iterator
from pathlib import Path, PurePath

from stressgpu.diagnose.activity_over_time import in_brief
from stressgpu.diagnose.suggested_commands import option, without_out
from stressgpu.model.cases import ListedCase
from stressgpu.model.faults import Fault
from stressgpu.model.report import Report
from stressgpu.model.repro import Reproducer
from stressgpu.report.document import (
    Block,
    CodeBlock,
    Detail,
    Field,
    FieldList,
    Paragraph,
    Section,
    Subsection,
)
from stressgpu.report.sections.faults import MAX_STANDARD_FAULTS, grouped_faults

_TEST_RESULTS = {
    "fault-shown": "reproduced the fault",
    "other-fault": "showed a different fault",
    "no-fault": "did not reproduce the fault",
}


def case_file(number: int, case: ListedCase) -> str:
    """Returns the path of a case's file within the run folder."""
    return f"cases/{number:02d}-{case.op}.json"


def rerun_command(report: Report) -> str:
    """Returns the run's command with its seed, and without `--out`, because a run is never overwritten."""
    # Old journals did not record the options.
    words = report.arguments if report.arguments[:1] == [report.command] else [report.command]
    seed = [] if option(report.arguments, "--seed") else ["--seed", str(report.seed)]
    end = words.index("--") if "--" in words else len(words)
    return shlex.join(["stressgpu", *without_out(words[:end]), *seed, *words[end:]])


def repro_command(report: Report, fault: Fault) -> str | None:
    """Returns the command, to be run in the run folder, that runs only this fault's case."""
    if fault.case is None or fault.case not in report.cases:
        return None
    words = ["stressgpu", "repro", case_file(report.cases.index(fault.case) + 1, fault.case)]
    words += [word for gpu in report.gpus if gpu.uuid == fault.gpu for word in ("--gpus", str(gpu.index))]
    if fault.conditions.processes > 1:
        words += ["--under", "contention"]
    if requested := option(report.arguments, "--cudnn"):  # may be relative to another folder
        loaded = (file for file in report.cudnn.files if PurePath(file).name.startswith("libcudnn.so"))
        words += ["--cudnn", next(loaded, requested)]
    if report.simulated:
        words += ["--simulate", "SCENARIO", "--seed", str(report.seed)]
    return shlex.join(words)


def _tested_reproducer(reproducer: Reproducer, folder: Path) -> Subsection:
    fault = reproducer.fault
    error = " from ".join(filter(None, (fault.status, fault.call))) or in_brief(fault)
    fields = [
        Field("Fault", error + ", provoked on purpose" * fault.provoked),
        Field("Case", reproducer.case.label, literal=True),
        Field("Shrunk from", reproducer.shrunk_from.label if reproducer.shrunk_from else "", literal=True),
        Field("Tested", f"the file was run, and {_TEST_RESULTS[reproducer.outcome]}"),
        Field("Output", reproducer.detail, literal=True),
    ]
    return Subsection(f"C++ reproducer `{folder / reproducer.file}`", [FieldList(fields)])


def _reproducers(report: Report, folder: Path) -> Iterator[Block]:
    if untested := [each for each in report.reproducers if each.outcome == "not-run"]:
        path = folder / untested[0].file
        reasons = "; ".join(dict.fromkeys(each.detail.rstrip(".") for each in untested if each.detail))
        files = (
            f"{len(untested)} C++ reproducers in `{path.parent}/`"
            if untested[1:]
            else f"C++ reproducer `{path}`"
        )
        yield Paragraph(files + (f" ({reasons})." if reasons else "."), "Not tested")
    yield from (_tested_reproducer(each, folder) for each in report.reproducers if each.outcome != "not-run")


def _instructions(report: Report) -> Iterator[Block]:
    def paragraph(text: str) -> Paragraph:
        return Paragraph(text, detail=Detail.STANDARD)

    per_fault = (repro_command(report, faults[0]) for faults in grouped_faults(report))
    if commands := list(dict.fromkeys(filter(None, per_fault))):
        yield paragraph("To run only the failing work, go to the run folder and run:")
        yield CodeBlock(commands[:MAX_STANDARD_FAULTS], detail=Detail.STANDARD)
        yield CodeBlock(commands[MAX_STANDARD_FAULTS:], detail=Detail.FULL)
    yield paragraph(
        "To repeat the whole run" + " (its options were not recorded)" * (not report.arguments) + ":"
    )
    yield CodeBlock([rerun_command(report)], detail=Detail.STANDARD)
    if report.simulated:
        yield paragraph("Replace SCENARIO with the scenario that you simulated. A run does not record it.")
    if report.reproducers:
        yield paragraph(
            "A C++ reproducer needs only cuDNN and the CUDA runtime. "
            "Its first lines say how to build and run it."
        )


def section(report: Report, folder: Path) -> Section:
    return Section("reproduce", "Steps to reproduce", [*_instructions(report), *_reproducers(report, folder)])
