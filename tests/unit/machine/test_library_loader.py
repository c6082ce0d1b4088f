"""Which files the real cuDNN maps, pinned and not. Each case is a process, since nothing unloads."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from stressgpu.machine.cuda.library_loader import Libraries
from stressgpu.machine.cudnn_copies import installed_copies
from stressgpu.machine.errors import UnavailableError
from stressgpu.model.machine import CudnnCopy

pytestmark = pytest.mark.slow

PROBE = """
import json, sys
import msgspec
from stressgpu.machine.errors import CallFailedError
from stressgpu.machine.cuda.library_loader import Libraries
from stressgpu.model.machine import CudnnCopy

libraries = Libraries(CudnnCopy(sys.argv[1]), pinned=sys.argv[2] == "True")
before, failure = libraries.mapped().files, None
try:
    libraries.load_sub_libraries()
except CallFailedError as error:
    failure = [error.call, error.status, error.number]
print(json.dumps({"before": before, "failure": failure, **msgspec.structs.asdict(libraries.mapped())}))
"""


@pytest.fixture(scope="module")
def library():
    return Path(installed_copies()[0].library)


def probe(library, pinned=False, **variables):
    environment = {name: value for name, value in os.environ.items() if not name.startswith("LD_")}
    command = [sys.executable, "-c", PROBE, str(library), str(pinned)]
    done = subprocess.run(command, env=environment | variables, capture_output=True, text=True, check=True)
    return json.loads(done.stdout.splitlines()[-1])


def parts(files):
    return {Path(file).name.partition(".")[0].removeprefix("libcudnn_") for file in files}


@pytest.fixture
def stand_in(tmp_path):
    """An empty library under the name of cuDNN's one essential engine library."""
    file = tmp_path / "libcudnn_engines_runtime_compiled.so.9"
    build = ["c++", "-shared", "-x", "c++", "/dev/null", f"-Wl,-soname,{file.name}", "-o", str(file)]
    subprocess.run(build, check=True)
    return file


def test_unpinned_the_parts_load_on_demand_and_from_the_copys_own_folder(library):
    seen = probe(library)
    assert (seen["failure"], seen["pinned"]) == (None, False)
    assert parts(seen["before"]) == {"libcudnn", "graph"}
    assert parts(seen["files"]) >= {"ops", "cnn", "adv", "engines_precompiled", "heuristic"}
    assert {Path(file).parent for file in seen["files"]} == {library.parent}
    assert seen["version"].startswith("9.")
    assert seen["cuda_version"] // 1000 in (12, 13)


def test_unpinned_a_part_on_the_loader_path_is_taken_and_its_failure_is_raised(library, stand_in):
    call, status, number = probe(library, LD_LIBRARY_PATH=str(stand_in.parent))["failure"]
    assert call == "cudnnBackendFinalize"
    assert "SUBLIBRARY" in status
    assert number in (1002, 1008, 3009)


def test_pinned_every_part_is_loaded_at_once_whatever_the_loader_path_offers(library, stand_in):
    seen = probe(library, pinned=True, LD_LIBRARY_PATH=str(stand_in.parent))
    assert (seen["failure"], seen["pinned"]) == (None, True)
    assert parts(seen["before"]) == parts(library.parent.glob("libcudnn*.so.9"))
    assert {Path(file).parent for file in seen["files"]} == {library.parent}


@pytest.mark.parametrize("pinned", [True, False])
def test_a_cudnn_that_is_absent_or_will_not_load_is_unavailable(tmp_path, pinned):
    (tmp_path / "libcudnn.so.9").write_text("not a library")
    for copy, problem in (
        (None, "no cuDNN 9"),
        (CudnnCopy(str(tmp_path / "libcudnn.so.9")), "cannot be loaded"),
    ):
        with pytest.raises(UnavailableError, match=problem):
            Libraries(copy, pinned).load_sub_libraries()
