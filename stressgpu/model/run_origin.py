"""Where a run was made, and by whom. A bundle masks these names, and leaves this record out."""

from msgspec import Struct


class Origin(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The two ids are hashes, and None where the system has no such id to give."""

    machine: str | None = None
    boot: str | None = None
    users: tuple[str, ...] = ()
    homes: tuple[str, ...] = ()
    hosts: tuple[str, ...] = ()  # the machine's name, $HOSTNAME and Slurm's name for it, without repeats
    slurm_node: str | None = None
    secrets: tuple[str, ...] = ()  # only those that are part of an argument or a recorded variable anyway
