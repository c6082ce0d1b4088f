"""The machine and the user that made a run. A bundle masks these names, and omits this record."""

from msgspec import Struct


class Origin(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """Identifies a machine and a user. `machine` and `boot` are hashed ids, or None if unavailable."""

    machine: str | None = None
    boot: str | None = None
    users: tuple[str, ...] = ()
    homes: tuple[str, ...] = ()
    hosts: tuple[str, ...] = ()  # the machine's name, $HOSTNAME and Slurm's name for it, without duplicates
    slurm_node: str | None = None
    secrets: tuple[str, ...] = ()  # only secrets that the recorded arguments or variables already contain
