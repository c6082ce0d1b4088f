"""`fleet`."""

import dataclasses
import shlex
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from stressgpu.cli.application import app, examples
from stressgpu.cli.options import Json
from stressgpu.cli.output import console, print_json
from stressgpu.cli.report import Strict, finish_summary
from stressgpu.commands.burn import BurnOptions
from stressgpu.model.errors import UsageError
from stressgpu.model.events import FORMAT
from stressgpu.session.shared_options import SharedOptions

_BURN_WORDS = "stressgpu.burn_words"
_ALSO_SBATCHS = ("--gpus", "--help")


class _Command(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """Click drops the `--`, which here parts sbatch's options from the burn's."""
        at = args.index("--") if "--" in args else len(args)
        ctx.meta[_BURN_WORDS] = args[at + 1 :]
        return super().parse_args(ctx, ["--help" if word == "-h" else word for word in args[:at]])

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        return ["--nodes LIST [OPTIONS] [SBATCH OPTIONS] [-- BURN OPTIONS]"]


def _as_burn_reads(context: Any) -> tuple[SharedOptions, BurnOptions]:
    burn = context.parent.command.get_command(context.parent, "burn")
    names = {name for parameter in burn.params for name in parameter.opts} - {*_ALSO_SBATCHS}
    if misplaced := next((word for word in context.args if word.partition("=")[0] in names), None):
        raise UsageError(f"{misplaced} is an option of the burn, so it must follow `--`")
    given = burn.make_context("stressgpu burn", list(context.meta[_BURN_WORDS])).params

    def fields(kind: Any) -> dict[str, Any]:
        return {field.name: given[field.name] for field in dataclasses.fields(kind)}

    return SharedOptions(**fields(SharedOptions)), BurnOptions(**fields(BurnOptions))


_EXAMPLES = {
    "Burn 16 nodes for 10 minutes each": "stressgpu fleet --nodes 'gpu[01-16]' -- --minutes 10",
    "Only print the sbatch commands": "stressgpu fleet --nodes 'gpu[01-16]' --partition gpu --dry-run",
}
# `-h` is not declared, because Click would also find it inside an sbatch option such as `-Ch100`.
_SETTINGS = {"allow_extra_args": True, "ignore_unknown_options": True, "help_option_names": ["--help"]}


@app.command(cls=_Command, context_settings=_SETTINGS, epilog=examples(_EXAMPLES))
def fleet(
    context: typer.Context,
    nodes: Annotated[list[str], typer.Option(metavar="LIST", help="As Slurm writes them: 'gpu[001-128]'.")],
    partition: Annotated[str | None, typer.Option(metavar="NAME", help="For sbatch.")] = None,
    account: Annotated[str | None, typer.Option(metavar="NAME", help="For sbatch.")] = None,
    launcher: Annotated[
        str | None, typer.Option(metavar="PREFIX", help="Put this before each burn, as for a container.")
    ] = None,
    program: Annotated[
        str | None,
        typer.Option(metavar="COMMAND", help="What stressgpu is called there. [default: this very one]"),
    ] = None,
    wait_minutes: Annotated[
        float, typer.Option(metavar="M", help="How long to wait for jobs to start, while none is running.")
    ] = 60,
    strict: Strict = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Print the submissions, and make none. Needs no Slurm.")
    ] = False,
    out: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="On a disk that all nodes share. [default: under stressgpu-runs/]"),
    ] = None,
    json: Json = False,
) -> int:
    """Burn each node as a Slurm job of its own, and summarise them.

    Options that are not listed here go to sbatch, and those after `--` go to each burn.
    """
    from stressgpu.commands import fleet as fleets  # see finish_summary

    named = {"--partition": partition, "--account": account}
    sbatch = [*(f"{name}={value}" for name, value in named.items() if value is not None), *context.args]
    options = fleets.FleetOptions(
        " ".join(nodes), out, launcher, program, wait_minutes, strict, sbatch, context.meta[_BURN_WORDS],
        *_as_burn_reads(context),
    )  # fmt: skip
    plan = fleets.plan(options)
    if not dry_run:
        return finish_summary(*fleets.fleet(plan, console(stderr=True)), json)
    commands = [shlex.join(command) for command in fleets.dry_run(plan, console(stderr=True))]
    if json:
        heading = {"format": FORMAT, "verdict": "incomplete", "simulated": plan.simulated, "command": "fleet"}
        print_json(heading | {"dry_run": True, "commands": commands}, "incomplete")
    else:
        console(stderr=False).out("\n".join(commands))
    return 0
