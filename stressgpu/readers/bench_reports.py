"""Reads the report that `bench --compare` names."""

import os
from contextlib import closing
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from stressgpu.model.bench import BenchedGpu, EarlierBench, Measurement
from stressgpu.model.errors import UsageError
from stressgpu.model.events import FORMAT
from stressgpu.model.trials import BENCH
from stressgpu.readers.text_lines import name_of, read_blocks

MOST_CHARACTERS = 20 * 10**6
_WANTED = "give the report.json of a `stressgpu bench` run, or its folder"


class _Cudnn(Struct):
    version: str | None


class _Report(Struct):
    """Only what is compared, so that a later release may change the rest."""

    simulated: bool
    verdict: str
    version: str
    cudnn: _Cudnn
    driver: str | None
    system: dict[str, str]
    gpus: tuple[BenchedGpu, ...]
    timings: tuple[Measurement, ...]


def _fields(file: Path) -> dict[str, Any]:
    text = ""
    with closing(read_blocks(file)) as blocks:
        for block in blocks:
            if len(text := text + block) > MOST_CHARACTERS:
                raise UsageError(
                    f"{name_of(file)} is over the limit of {MOST_CHARACTERS // 10**6} MB; {_WANTED}"
                )
    try:
        return msgspec.json.decode(text, type=dict[str, Any])
    except (msgspec.DecodeError, RecursionError) as error:
        raise UsageError(f"{name_of(file)} is not a bench report ({error}); {_WANTED}") from None


def _read(file: Path, simulated: bool) -> EarlierBench:
    name, fields = name_of(file), _fields(file)
    if isinstance(newer := fields.get("format"), int) and newer > FORMAT:
        raise UsageError(f"{name} is of format {newer}, and this stressgpu reads {FORMAT}; upgrade stressgpu")
    if (command := fields.get("command")) != BENCH:
        named = isinstance(command, str) and command.isalpha() and len(command) < 20
        raise UsageError(f"{name} is {f'a report of `{command}`, and ' * named}not a bench report; {_WANTED}")
    try:
        report = msgspec.convert(fields, _Report)
    except msgspec.ValidationError as error:
        raise UsageError(f"{name} is a damaged bench report: {error}") from None
    if report.simulated != simulated:
        theirs, ours = ("SIMULATED", "real") if report.simulated else ("real", "SIMULATED")
        raise UsageError(f"{name} is of a {theirs} run, and cannot be compared with a {ours} one")
    timed = {each.gpu for each in report.timings}
    if not (gpus := tuple(gpu for gpu in report.gpus if gpu.uuid in timed)):
        raise UsageError(f"{name} is of a bench that timed nothing")
    return EarlierBench(
        file=name,
        verdict=report.verdict,
        version=report.version,
        cudnn=report.cudnn.version,
        driver=report.driver,
        system=report.system,
        gpus=gpus,
        timings=report.timings,
    )


def read_bench(path: Path, simulated: bool) -> EarlierBench:
    """`simulated` says which kind of run it is to be compared with."""
    try:
        return _read(path / "report.json" if os.path.isdir(path) else path, simulated)  # noqa: PTH112 (never raises)
    except UsageError as error:
        raise UsageError(f"--compare: {error}") from None
