"""What stressgpu itself wrote: a case file, or a run's folder, report or journal."""

import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

import msgspec
from msgspec import Struct

from stressgpu.model.cases import Engine, HandleCase, ListedCase
from stressgpu.model.errors import UsageError
from stressgpu.model.events import FORMAT, FaultSeen, ReproducerMade, ReproTargetRead, RunStarted
from stressgpu.model.faults import Fault
from stressgpu.model.repro import Reproducer, Target
from stressgpu.ops.registry import why_invalid
from stressgpu.readers.journal import JOURNAL, read_events
from stressgpu.readers.text_lines import name_of, read_blocks, without_prefixes

LARGEST_JSON = 16_000_000  # characters

_OPENING = re.compile(r"\s*+(?:(?:```|//|#).*\s*+){0,9}(?=\{|\[\s*\{)")
_OUR_KEY = re.compile(r"""["'\u201c](?:format|case|op|dtype)["'\u201d]\s*:""")
_SIMULATED = "It comes from a SIMULATED run, so its fault was not a real one."


class _CaseFile(Struct):
    case: ListedCase
    format: int = FORMAT
    simulated: bool = False


class _Run(Struct, kw_only=True):
    """The part of a report that says what to run again."""

    simulated: bool
    faults: list[Fault]
    reproducers: list[Reproducer] = []
    target: Target | None = None


def is_ours(start: str) -> bool:
    return bool(_OPENING.match(start) and _OUR_KEY.search(start))


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for key, value in pairs:
        if key in fields:
            raise ValueError(f"{key[:40]!a} is given twice")
        fields[key] = value
    return fields


def _parsed(name: str, blocks: Iterable[str]) -> dict[str, Any]:
    text = ""
    for block in blocks:
        text += without_prefixes(block)
        if len(text) > LARGEST_JSON:
            raise UsageError(f"{name} is over the limit of {LARGEST_JSON // 10**6} MB for a case or report.")
    try:
        fields = json.loads(re.sub(r"(?m)^```\w*$", "", text), object_pairs_hook=_without_repeats)
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{name} is not valid JSON: {error}.") from None
    if not isinstance(fields, dict):
        raise UsageError(f"{name} holds a list. A case file holds one case, as a JSON object.")
    if isinstance(newer := fields.get("format"), int) and newer > FORMAT:
        raise UsageError(
            f"{name} is of format {newer}, and this stressgpu reads {FORMAT}. Upgrade stressgpu."
        )
    return fields


def _converted(name: str, fields: dict[str, Any], kind: Any) -> Any:
    try:
        return msgspec.convert(fields, kind, strict=False)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise UsageError(f"{name} cannot be used: {ascii(str(error))[1:-1][:200]}.") from None


def _refuse_unknown_keys(name: str, fields: object, known: tuple[str, ...]) -> None:
    if isinstance(fields, dict) and (unknown := [f"{key[:40]!a}" for key in fields if key not in known]):
        raise UsageError(f"{name} has the unknown key {', '.join(unknown[:5])}. Known: {', '.join(known)}.")


def _refuse_unknown_choices(name: str, given: dict[str, Any], kind: type[Struct]) -> None:
    for field in msgspec.structs.fields(kind):
        choices = get_args(field.type) if get_origin(field.type) is Literal else ()
        if choices and (value := given.get(field.name, choices[0])) not in choices:
            raise UsageError(
                f"{name} has {value!a:.40} for `{field.name}`. Use one of: {', '.join(choices)}."
            )


def _possible(name: str, case: ListedCase) -> ListedCase:
    if reason := why_invalid(case):
        raise UsageError(f"{name} describes an impossible {case.op} case: {reason}.")
    return case


def _case_file(name: str, fields: dict[str, Any]) -> Target:
    if "op" in fields or not fields.keys() & set(_CaseFile.__struct_fields__):
        fields = {"case": fields}
    _refuse_unknown_keys(name, fields, _CaseFile.__struct_fields__)
    given = fields.get("case")
    # Before the types, since a misspelt key would otherwise be reported as a missing one.
    for kind in ListedCase.__args__:
        if isinstance(given, dict) and given.get("op") == kind.__struct_config__.tag:
            _refuse_unknown_keys(name, given, ("op", *kind.__struct_fields__))
            _refuse_unknown_keys(name, given.get("engine"), Engine.__struct_fields__)
            _refuse_unknown_choices(name, given, kind)
    stored = _converted(name, fields, _CaseFile)
    notes = (_SIMULATED,) if stored.simulated else ()
    return Target(kind="case", name=name, cases=(_possible(name, stored.case),), notes=notes)


def _rhythms(faults: list[Fault]) -> Iterator[str]:
    if processes := max((each.conditions.processes for each in faults if each.load_key[0]), default=0):
        yield f"A fault arose with {processes} processes on the GPU: try `--under contention`."
    if any(each.conditions.period for each in faults):
        yield "A fault arose under a pulsed load, which a replay does not have."


def _run(name: str, run: _Run) -> Target:
    faults = [fault for fault in run.faults if not fault.provoked]
    cases: list[ListedCase] = [
        fault.case or HandleCase() for fault in faults if fault.case or fault.call == "cudnnCreate"
    ]
    cases += [each.case for each in run.reproducers if each.shrunk_from and not each.fault.provoked]
    notes = [_SIMULATED] if run.simulated else []
    if cases:
        notes += _rhythms(faults)
    elif run.target and run.target.cases:
        cases = list(run.target.cases)
        notes.append("That run has no fault of its own to replay, so these are the cases that it was given.")
    else:
        why = (
            "none of its faults belongs to a case" if faults else "it records no fault, or only provoked ones"
        )
        raise UsageError(f"{name} has no case to run again: {why}.")
    distinct = tuple(_possible(name, case) for case in dict.fromkeys(cases))
    return Target(kind="run", name=name, cases=distinct, notes=tuple(notes))


def read_json(name: str, blocks: Iterable[str]) -> Target:
    fields = _parsed(name, blocks)
    return _run(name, _converted(name, fields, _Run)) if "verdict" in fields else _case_file(name, fields)


def read_journal(journal: Path) -> Target:
    run, reproducers = _Run(simulated=False, faults=[]), {}
    faults: dict[str, Fault] = {}
    for event in read_events(journal):
        if isinstance(event, RunStarted):
            run.simulated = event.simulated
        elif isinstance(event, FaultSeen):
            faults.setdefault(event.fault.error_and_place_key, event.fault)
        elif isinstance(event, ReproducerMade):
            reproducers[event.reproducer.file] = event.reproducer
        elif isinstance(event, ReproTargetRead):
            run.target = event.target
    run.faults, run.reproducers = list(faults.values()), list(reproducers.values())
    return _run(name_of(journal), run)


def read_folder(folder: Path) -> Target:
    """The report is far quicker to read, but a crash leaves only the journal whole."""
    name, report = name_of(folder), folder / "report.json"
    try:
        run = _converted(name, _parsed(name_of(report), read_blocks(report)), _Run)
    except UsageError:
        if (folder / JOURNAL).exists():
            return read_journal(folder)
        if report.exists():
            raise
        raise UsageError(
            f"{name} is a folder with no report.json or {JOURNAL}. Give one run's folder, or one file."
        ) from None
    return _run(name, run)
