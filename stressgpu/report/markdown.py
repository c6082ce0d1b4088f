"""`report.md`. It has no tables and few escapes, since a bug form may show it as plain text."""

import re
from collections.abc import Iterable, Iterator

from stressgpu.diagnose.timeline import Timeline
from stressgpu.model.faults import Fault
from stressgpu.model.report import GpuReport, Report
from stressgpu.report import bench_section, bug_report, repro_section, wording

_MOST_FAULTS = 8
# An underscore within a word, a star between spaces, and `<` or `&` before a space mean nothing in Markdown.
# Nor does `y[0][0]`, without a link's definition, which would have to start a block.
_MARKUP = re.compile(r"[\\`|~$]|[<&](?! )|(?<=\])\(|(?<![^\W_])_|_(?![^\W_])|(?<! )\*|\*(?! )")
_BLOCK_START = re.compile(r"^(\d+(?=[.)](?:\s|$))|(?=[-+*#=>\[]))")


def _fence(text: str, least: int) -> str:
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])


def _code(text: str) -> str:
    text = wording.printable(text).strip() or "?"
    fence, space = _fence(text, 1), " " * ("`" in text)
    return f"{fence}{space}{text}{space}{fence}"


def _text(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", wording.printable(text))


def _prose(sentence: str) -> str:
    parts = (
        _code(part) if is_code else _text(part) for part, is_code in wording.prose_and_commands(sentence)
    )
    return _BLOCK_START.sub(r"\g<0>\\", "".join(parts).strip())


def _block(lines: Iterable[str]) -> str:
    text = "\n".join(map(wording.printable, lines))
    return f"{_fence(text, 3)}\n{text}\n{_fence(text, 3)}"


def _list(items: Iterable[str]) -> str:
    return "\n".join(f"- {item}" for item in items)


def _sentences(sentences: Iterable[str]) -> str:
    return _list(map(_prose, sentences))


def _fields(fields: Iterable[tuple[str, str]]) -> str:
    return _list(f"{_prose(name)}: {value}" for name, value in fields if value)


def _summary(report: Report) -> Iterator[str]:
    gpus = dict.fromkeys(gpu.name for gpu in report.gpus)
    on = f" on {len(report.gpus)} x {_text(', '.join(gpus))}" if gpus else ""
    yield f"**{wording.headline(report)}.**"
    yield f"From stressgpu {_text(report.command)}{on}, {wording.started(report)}."
    if report.bug:
        yield "This is a bug in stressgpu, and not in the machine:"
        yield _block(report.bug.splitlines())
    yield _fields((fact.name, _code(fact.value)) for fact in report.facts)
    yield _sentences(repro_section.sentences(report))
    for finding in report.findings:
        title = wording.cause(finding, ranked=not report.traits.runs_work)
        yield f"### {_text(wording.about(report, finding.gpu, title))}"
        yield _sentences(finding.evidence)
        yield f"Next step: {_prose(finding.next_step)}"
    yield from wording.rate_ruled_out(report)
    for title, notices in (
        ("What is missing", wording.shortfalls(report)),
        ("Warnings", wording.warnings(report)),
    ):
        if notices:
            yield f"### {title}"
            yield _sentences(f"{each.message} {each.next_step}" for each in notices)
    if report.plants:
        yield "### Planted faults"
        yield _sentences(
            wording.about(
                report, each.gpu, f"{each.plant} was {'caught' if each.caught else 'MISSED'}: {each.detail}"
            )
            for each in report.plants
        )


def _gpu(gpu: GpuReport) -> Iterator[str]:
    untested = "" if gpu.hardware_tested else " (its hardware was not stressed)"
    yield f"### GPU {gpu.index}: {gpu.verdict}{untested}"
    known = (f"{name}: {_code(value) if value else 'not reported'}" for name, value in wording.identity(gpu))
    yield _list([*known, *wording.history(gpu)])


def _libraries(report: Report) -> Iterator[str]:
    if report.cudnn.files:
        yield _block(report.cudnn.files)
    elif report.gpus:
        yield "None was recorded."
    if report.variables:
        yield "Variables that were set:"
        yield _block(f"{name}={value}" for name, value in report.variables.items())


def _steps(report: Report, kinds: list[list[Fault]]) -> Iterator[str]:
    if report.reproducers:
        yield "With only cuDNN and the CUDA runtime, build and run the C++, as its first lines say:"
        yield _list(
            f"{_code(each.file)}: {_text(' '.join(wording.reproducer_sentences(each)))}"
            for each in report.reproducers
        )
    if commands := dict.fromkeys(filter(None, (bug_report.replay(report, kind[0]) for kind in kinds))):
        yield "With stressgpu, from within the run folder, the failing work alone:"
        yield _block(commands)
    yield (
        "The whole run:"
        if report.arguments
        else "The whole run, but for its options, which were not recorded:"
    )
    yield _block([bug_report.same_run(report)])
    if report.simulated:
        yield "In place of SCENARIO, put the one that you simulated. A run is never told which it is."


def _faults(report: Report, kinds: list[list[Fault]], more: int) -> Iterator[str]:
    for kind in kinds:
        fault = kind[0]
        yield f"### {_text(bug_report.heading(fault))}"
        yield _fields(
            [
                ("Case", _code(fault.case.label) if fault.case else ""),
                ("With", ", ".join(bug_report.circumstances(fault))),
                ("Expected", _text(bug_report.expected(fault))),
                ("Actual", _text(bug_report.actual(fault))),
                ("How often", "; ".join(bug_report.how_often(report, each) for each in kind)),
            ]
        )
    if more > 0:
        yield f"`report.json` has {wording.counted(more, 'more kind')} of fault."


def _experiments(report: Report, timeline: Timeline) -> Iterator[str]:
    if not report.experiments:
        yield "No experiment was run, so none has ruled anything out."
    for title, experiments in wording.investigations(report, timeline):
        yield f"### {_text(wording.capital(title))}"
        for heading, sentences in bug_report.lessons(experiments).items():
            yield f"{heading}:"
            yield _sentences(sentences)


def _sections(report: Report, timeline: Timeline) -> Iterator[tuple[str, Iterable[str]]]:
    kinds = bug_report.kinds_of_fault(report) if wording.ran_work(report) else []
    shown = kinds[:_MOST_FAULTS]
    yield "Summary", _summary(report)
    if report.timings:
        yield "Timings", [_block(line for line, _ in bench_section.lines(report))]
    yield "Where to send this", map(_prose, bug_report.destinations(report))
    if not wording.ran_work(report):
        return
    yield "Versions", [_fields((name, _code(value)) for name, value in wording.versions(report))]
    # Those that passed come last.
    gpus = sorted(report.gpus, key=lambda gpu: gpu.verdict == "pass")
    yield "GPUs", (block for gpu in gpus for block in _gpu(gpu))
    yield "Library files really loaded", _libraries(report)
    yield "Steps to reproduce", _steps(report, shown)
    if kinds:
        yield "Expected and actual, and how often", _faults(report, shown, len(kinds) - len(shown))
        yield "What was ruled out", _experiments(report, timeline)
    if bug_report.has_attachments(report):
        yield "What to attach", map(_prose, bug_report.ATTACHMENTS)


def markdown(report: Report, timeline: Timeline) -> str:
    blocks = [f"# {_text(wording.title(report))}", f"**{wording.SIMULATED}**" * report.simulated]
    for title, section in _sections(report, timeline):
        if body := list(filter(None, section)):
            blocks += [f"## {title}", *body]
    return "\n\n".join(filter(None, blocks)) + "\n"
