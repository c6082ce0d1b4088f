"""Reads the earlier report that is given to `bench --compare`."""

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

MAX_CHARACTERS = 20 * 10**6
_ADVICE = "give the report.json of a `stressgpu bench` run, or its folder"


class _Cudnn(Struct):
    version: str | None


class _Report(Struct):
    """Only the fields that are compared, so that a later release can change the others."""

    simulated: bool
    verdict: str
    version: str
    cudnn: _Cudnn
    driver: str | None
    system: dict[str, str]
    gpus: tuple[BenchedGpu, ...]
    timings: tuple[Measurement, ...]


def _read_json(file: Path) -> dict[str, Any]:
    text = ""
    with closing(read_blocks(file)) as blocks:
        for block in blocks:
            if len(text := text + block) > MAX_CHARACTERS:
                raise UsageError(
                    f"{name_of(file)} is over the limit of {MAX_CHARACTERS // 10**6} MB; {_ADVICE}"
                )
    try:
        return msgspec.json.decode(text, type=dict[str, Any])
    except (msgspec.DecodeError, RecursionError) as error:
        raise UsageError(f"{name_of(file)} is not a bench report ({error}); {_ADVICE}") from None


def _read(file: Path, simulated: bool) -> EarlierBench:
    name, fields = name_of(file), _read_json(file)
    if isinstance(file_format := fields.get("format"), int) and file_format > FORMAT:
        raise UsageError(
            f"{name} has format {file_format}, but this stressgpu reads format {FORMAT}; upgrade stressgpu"
        )
    if (command := fields.get("command")) != BENCH:
        has_name = isinstance(command, str) and command.isalpha() and len(command) < 20
        other_kind = f"a report of `{command}`, and " if has_name else ""
        raise UsageError(f"{name} is {other_kind}not a bench report; {_ADVICE}")
    try:
        report = msgspec.convert(fields, _Report)
    except msgspec.ValidationError as error:
        raise UsageError(f"{name} is a damaged bench report: {error}") from None
    if report.simulated != simulated:
        earlier, current = ("SIMULATED", "real") if report.simulated else ("real", "SIMULATED")
        raise UsageError(f"{name} is from a {earlier} run, and cannot be compared with a {current} one")
    timed_gpus = {each.gpu for each in report.timings}
    if not (gpus := tuple(gpu for gpu in report.gpus if gpu.uuid in timed_gpus)):
        raise UsageError(f"{name} is from a bench run that timed nothing; give a report that has timings")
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
    """Reads a bench report or its run folder. `simulated` says whether the current run is simulated."""
    try:
        return _read(path / "report.json" if os.path.isdir(path) else path, simulated)  # noqa: PTH112 (never raises)
    except UsageError as error:
        raise UsageError(f"--compare: {error}") from None
