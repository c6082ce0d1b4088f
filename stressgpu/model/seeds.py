"""Derives random seeds from other seeds."""

import hashlib

# A case's inputs change in rounds, each with the seed `derive(case.seed, number)`.
ROUNDS_PER_ANCHOR = 16
MAX_ROUNDS = 1000  # for one case in a burn


def derive(seed: int, *purpose: object) -> int:
    """Returns a seed for that purpose. It has 48 bits, so that it stays exact as a JSON double."""
    return int.from_bytes(hashlib.blake2b(repr((seed, *purpose)).encode(), digest_size=6).digest())
