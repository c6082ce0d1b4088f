"""Options in, exit code out."""

import gc
import io
import sys
from typing import Annotated, Any

import typer

from stressgpu import __version__
from stressgpu.cli import bench, explain, fleet, report, repro, runs  # noqa: F401 (each adds its commands)
from stressgpu.cli.common import app
from stressgpu.model.errors import UsageError
from stressgpu.model.report import EXIT_CODES

_WRONG_CALL, _TYPER_INTERRUPTED = 2, 130
# Click's UsageError, which Typer does not export.
_ParsingError: Any = typer.BadParameter.__base__


def _show_version(asked: bool) -> None:
    if asked:
        typer.echo(f"stressgpu {__version__}")
        raise typer.Exit


@app.callback()
def _commands(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    """Stress NVIDIA GPUs through cuDNN, and check every result.

    Exit codes: 0 pass, 3 hardware, 4 software, 5 inconclusive, 6 incomplete, 2 a wrong call, 1 our own bug.
    """


def main() -> None:
    gc.freeze()  # or each full collection, and the exit, would search all that was imported
    if isinstance(sys.stdout, io.TextIOWrapper):  # JSON is UTF-8 whatever the locale, and so may a path be
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    try:
        code = app(prog_name="stressgpu", standalone_mode=False)
    except UsageError as error:
        code = _refuse(str(error))
    except _ParsingError as error:
        code = _refuse(error.format_message())
    except (typer.Abort, KeyboardInterrupt):
        code = EXIT_CODES["incomplete"]
    sys.exit(EXIT_CODES["incomplete"] if code == _TYPER_INTERRUPTED else code)


def _refuse(message: str) -> int:
    typer.echo(f"stressgpu: {' '.join(message.split())}", err=True)
    return _WRONG_CALL
