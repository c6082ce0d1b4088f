"""Tests marked `gpu` skip, with the reason, where there is none."""

import compileall
import functools
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest
from hypothesis import settings

import stressgpu
from stressgpu.machine.cudnn_copies import installed_copies

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")

# A machine that has only what a burn needs can still run the tests that are marked `gpu`.
if not all(map(find_spec, ("ClusterShell", "junitparser"))):
    collect_ignore_glob = ["test_fleet*.py", "test_many_runs.py"]

# The tests start hundreds of processes. Under PYTHONDONTWRITEBYTECODE, each would compile the package again.
compileall.compile_dir(Path(stressgpu.__file__).parent, quiet=2)

_PROBE = """
from stressgpu.machine.cuda.inventory import take_inventory
found = take_inventory()
print("" if found.gpus else " ".join(found.problems) or "CUDA finds no GPU.")
"""


@functools.cache
def why_no_gpu():
    """Asked in a child, so that the process that runs the other tests loads no driver."""
    return subprocess.run(
        [sys.executable, "-c", _PROBE], capture_output=True, text=True, check=True
    ).stdout.strip()


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and why_no_gpu():
        pytest.skip(why_no_gpu())


@pytest.fixture
def old_cudnn():
    copies = [Path(copy.library) for copy in installed_copies()[1:]]
    old = next((copy for copy in copies if copy.name.startswith("libcudnn.so.9.14")), None)
    return old or pytest.skip("no cuDNN 9.14 is installed beside ours")
