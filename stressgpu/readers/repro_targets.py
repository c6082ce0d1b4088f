"""Tells by its content what `repro` was given, and reads the cases from it."""

import os
import re
from collections.abc import Iterable
from contextlib import closing
from itertools import chain
from pathlib import Path
from typing import BinaryIO

from msgspec.structs import replace

from stressgpu.model.errors import UsageError
from stressgpu.model.repro import LeftOut, Target
from stressgpu.readers import case_files
from stressgpu.readers.cudnn_log_cases import MOST_CASES, CudnnLog
from stressgpu.readers.pytorch_errors import PytorchText
from stressgpu.readers.shell_quoting import argument
from stressgpu.readers.text_lines import by_writer, name_of, read_blocks, without_prefixes

MOST_WRITERS = 4096
LOG_VARIABLES = "CUDNN_LOGLEVEL_DBG=3 CUDNN_LOGDEST_DBG=cudnn-%i.log"

_JOURNAL = re.compile(r'\s*+\{.*"event":\s*"run-started"')


def _nothing_to_replay(name: str, log: Target, given: str) -> UsageError:
    found = [note for note in log.notes if note.startswith("In the log")][:1]
    if log.left_out:
        listed = "; ".join(f"{each.name} x{each.count} ({each.reason})" for each in log.left_out[:8])
        more = f"; and {len(log.left_out) - 8} more" if log.left_out[8:] else ""
        found.insert(0, f"{name} holds no call that can be replayed. Left out: {listed}{more}.")
    else:
        found.insert(0, f"{name} holds no case, and no cuDNN call with its shapes.")
        found.append(f"Run the program with `{LOG_VARIABLES}`, and give `stressgpu repro` that log.")
    explain = f"`stressgpu explain {given}` ranks the causes of an error."
    return UsageError(" ".join([*found, explain]))


def _read_text(name: str, blocks: Iterable[str], given: str) -> Target:
    log, pytorch, writers = CudnnLog(), PytorchText(), set[str]()
    for block in blocks:
        for writer, text in by_writer(block).items():
            writers.add(writer)
            if len(writers) > MOST_WRITERS:
                raise UsageError(f"{name} has lines from over {MOST_WRITERS} processes. Give those of one.")
            log.add(writer, text)
            pytorch.add(writer, text)
    logged = log.target(name)
    # A log says more than a snippet does, unless it holds no work.
    if any(case.does_work for case in logged.cases):
        return logged
    if described := pytorch.target(name):
        return replace(described, left_out=described.left_out + logged.left_out)
    if logged.cases:
        return logged
    raise _nothing_to_replay(name, logged, given)


def _read(source: Path | BinaryIO) -> Target:
    name = name_of(source)
    if isinstance(source, Path) and os.path.isdir(source):  # noqa: PTH112 (Path.is_dir can raise)
        return case_files.read_folder(source)
    with closing(read_blocks(source)) as blocks:
        first = next(blocks)
        start = without_prefixes(first)
        if _JOURNAL.match(start):
            if not isinstance(source, Path):
                raise UsageError(f"{name} is a journal. Give its path, or its run folder's.")
            return case_files.read_journal(source)
        if case_files.is_ours(start):
            return case_files.read_json(name, chain([first], blocks))
        return _read_text(
            name, chain([first], blocks), argument(str(source)) if isinstance(source, Path) else "-"
        )


def read_target(source: Path | BinaryIO) -> Target:
    """It has at least one case, and none that is impossible. Anything else is a UsageError."""
    target = _read(source)
    if not (over := len(target.cases[MOST_CASES:])):
        return target
    cut = LeftOut("later cases", f"only {MOST_CASES} distinct cases are kept", over)
    return replace(target, cases=target.cases[:MOST_CASES], left_out=(*target.left_out, cut))
