"""The Python API. Each call runs the command in a child, so the caller's signals and CUDA are left alone."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterable
from typing import IO

import msgspec

from stressgpu.model.errors import UsageError
from stressgpu.model.report import Report

_Path = str | os.PathLike[str]
_Names = str | Iterable[str | int]

_WRONG_CALL = 2
_SWITCHES, _MAY_BE_EMPTY = ("fail_fast", "strict", "dry_run"), ("skip", "under")
_LONGEST_WORD = 30_000  # Linux passes on 128 KiB
# The child inherits the signals that its caller ignores or blocks, and SIGTERM must be able to stop it.
_CHILD = """
import signal, sys
signal.signal(signal.SIGTERM, signal.SIG_DFL)
signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM])
from stressgpu.run.forking import die_with
if die_with(int(sys.argv.pop(1))):
    from stressgpu.cli import main
    main()
"""


def burn(
    minutes: float = 30,
    *,
    workloads: _Names | None = None,
    skip: _Names | None = None,
    procs: int | None = None,
    memory: str | float | None = None,
    fail_fast: bool = False,
    triage_minutes: float | None = None,
    expect_gpus: int | None = None,
    strict: bool = False,
    out: _Path | None = None,
    gpus: _Names | int | None = None,
    seed: int | None = None,
    cudnn: _Path | None = None,
    simulate: str | None = None,
    quiet: bool = False,
) -> Report:
    """Stresses every GPU and the host, checks every result, and finds the cause of what fails."""
    return _run("burn", **locals())


def doctor(
    *,
    out: _Path | None = None,
    gpus: _Names | int | None = None,
    seed: int | None = None,
    cudnn: _Path | None = None,
    simulate: str | None = None,
    quiet: bool = False,
) -> Report:
    """Checks the installation, as a program started with this process's environment would find it."""
    return _run("doctor", **locals())


def repro(
    target: _Path,
    *,
    tries: int | None = None,
    minutes: float | None = None,
    under: _Names | None = None,
    dry_run: bool = False,
    fail_fast: bool = False,
    triage_minutes: float | None = None,
    out: _Path | None = None,
    gpus: _Names | int | None = None,
    seed: int | None = None,
    cudnn: _Path | None = None,
    simulate: str | None = None,
    quiet: bool = False,
) -> Report:
    """Runs one failure again: a recipe's name, a case file, a run folder, a cuDNN log or a PyTorch error."""
    return _run("repro", **locals())


def explain(
    file: _Path | None = None,
    *,
    text: str | bytes | None = None,
    out: _Path | None = None,
    quiet: bool = False,
) -> Report:
    """Ranks the causes of a failure, from a file or from its text. It needs no GPU."""
    if (file is None) == (text is None):
        raise UsageError("explain takes a file or `text`, and not both")
    return _run("explain", quiet, "-" if file is None else file, text or "", out=out)


def _option(name: str, value: object) -> list[str]:
    flag = "--" + name.replace("_", "-")
    if value is None or name in _SWITCHES:
        return [flag] * bool(value)
    if isinstance(value, os.PathLike | bytes):
        value = os.fsdecode(value)
    elif isinstance(value, Iterable) and not isinstance(value, str):
        value = ",".join(map(str, value))
    return [] if value == "" and name in _MAY_BE_EMPTY else [f"{flag}={value}"]


def _words(command: str, target: _Path | None, options: dict[str, object]) -> list[str]:
    """With no `--`, since a report adds options to these words when it says how to run them again."""
    words = [command]
    if target is not None:
        name = os.fsdecode(target)
        words.append("./" * (name.startswith("-") and name != "-") + name)
    words += ["--json", *(word for name, value in options.items() for word in _option(name, value))]
    if odd := next((word for word in words if "\0" in word or len(word) > _LONGEST_WORD), None):
        raise UsageError(f"{odd[:40]!r} is no path or option; to explain a text, use explain(text=...)")
    return words


def _run(
    command: str, quiet: bool, target: _Path | None = None, text: str | bytes = "", **options: object
) -> Report:
    words = _words(command, target, options)
    path = os.pathsep.join(map(os.path.abspath, sys.path))
    with tempfile.TemporaryFile() as source, tempfile.TemporaryFile() as printed:
        source.write(text if isinstance(text, bytes) else text.encode(errors="replace"))
        source.seek(0)
        with subprocess.Popen(
            [sys.executable, "-P", "-c", _CHILD, str(os.getpid()), *words],
            stdin=source,
            stdout=printed,
            stderr=subprocess.PIPE,
            env=os.environ | {"PYTHONPATH": path},
            errors="replace",
        ) as child:
            assert child.stderr is not None
            try:
                last_line = _relay(child.stderr, quiet)
            except BaseException:  # such as KeyboardInterrupt: the run still gets its reports
                child.terminate()
                child.communicate()
                raise
        if child.returncode == _WRONG_CALL:
            raise UsageError(last_line.removeprefix("stressgpu: "))
        printed.seek(0)
        if not (json := printed.read()):
            raise RuntimeError(f"stressgpu {command} ended with status {child.returncode}: {last_line}")
    report = msgspec.json.decode(json, type=Report)
    if report.bug:
        raise RuntimeError(f"This is a bug in stressgpu, and not in your machine:\n{report.bug}")
    return report


def _relay(lines: IO[str], quiet: bool) -> str:
    """Through `sys.stderr`, so that a notebook shows them too. Gives the last."""
    line = ""
    for line in lines:
        if not quiet:
            print(line, end="", file=sys.stderr, flush=True)
    return line.strip()
