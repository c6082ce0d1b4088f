"""The order of the memory test's patterns."""

import itertools
from collections import Counter

from stressgpu.ops.memory import operation as memory


def first_patterns(count):
    return list(itertools.islice(memory._patterns(3), count))


def test_the_shortest_test_has_every_kind_of_pattern():
    kinds = [pattern.kind for pattern in first_patterns(memory._PATTERNS_IN_FIRST_CYCLE)]
    assert Counter(kinds) == {"address": 2, "constant": 4, "random": 2}


def test_a_long_test_walks_a_bit_through_every_position_and_mostly_writes_new_random_data():
    patterns = first_patterns(120)
    assert patterns[1::2] == [pattern.inverse() for pattern in patterns[::2]]
    constants = {pattern.key & 0xFF for pattern in patterns[::2] if pattern.kind == "constant"}
    assert constants == {0, *(1 << bit for bit in range(8))}
    random = [pattern for pattern in patterns if pattern.kind == "random"]
    assert len(set(random)) == len(random) > len(patterns) / 2
