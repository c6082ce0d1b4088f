"""Reads a run's own command line, so that the commands that a report suggests test the same things."""

import shlex
from collections.abc import Sequence
from itertools import pairwise

from stressgpu.model.repro import Target
from stressgpu.readers.shell_quoting import argument


def option(arguments: Sequence[str], name: str) -> str | None:
    words = [part for word in arguments for part in (word.split("=", 1) if word[:2] == "--" else [word])]
    return dict(pairwise(words)).get(name)


def without_out(arguments: Sequence[str]) -> list[str]:
    """A run folder cannot be used twice."""
    pairs = pairwise(["", *arguments])
    return [word for before, word in pairs if "--out" not in (before, word.partition("=")[0])]


def carried_over(arguments: Sequence[str], *names: str) -> str:
    """Those of the options that were given, each after a space."""
    given = ((name, option(arguments, name)) for name in names)
    return "".join(f" {name} {shlex.quote(value)}" for name, value in given if value is not None)


def as_typed(target: Target) -> str:
    return target.name if target.kind == "recipe" or target.name == "-" else argument(target.name)
