"""Real faults that a healthy GPU can be made to show. Some need the system to have cuDNN 9.14."""

import os
import subprocess
import sys

import pytest

from tests.support.cli_runner import PASS, SOFTWARE, by_name, causes, run

pytestmark = pytest.mark.gpu

BURN = "burn --minutes 0.05 --workloads dropout,gemm --triage-minutes 2 --out run"
COMMANDS = pytest.mark.parametrize("command", ["doctor --out run", BURN], ids=["doctor", "burn"])
HOLDER = """
import sys, cupy
held = []
while (spare := cupy.cuda.runtime.memGetInfo()[0] - 400 * 2**20) > 2**21:
    held.append(cupy.cuda.Memory(min(spare, 2**32)))
print(flush=True)
sys.stdin.read()
"""


def test_doctor_passes_an_untouched_machine(tmp_path):
    report = run(tmp_path, "doctor --out run").expect(PASS).report
    assert [check for check in report["checks"] if check["status"] == "warning"] == []
    assert all(gpu["coverage"]["operations"] == ["conv-forward", "rnn"] for gpu in report["gpus"])


def test_doctor_warns_of_the_cudnn_that_would_really_run(tmp_path, old_cudnn):
    path = os.pathsep.join(filter(None, [str(old_cudnn.parent), os.environ.get("LD_LIBRARY_PATH")]))
    report = run(tmp_path, "doctor --out run", {"LD_LIBRARY_PATH": path}).expect(PASS).report
    assert any("would really run cuDNN 9.14" in warning["message"] for warning in report["warnings"])


@COMMANDS
def test_memory_held_by_another_process(tmp_path, command):
    holding = [sys.executable, "-c", HOLDER]
    with subprocess.Popen(holding, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout.readline() == b"\n"
        finished = run(tmp_path, command)
        assert holder.poll() is None
    assert causes(finished.expect(SOFTWARE)) == ["gpu-memory-exhausted"]


@COMMANDS
def test_compiled_kernels_hidden_by_a_variable(tmp_path, command):
    finished = run(tmp_path, command, {"CUDA_FORCE_PTX_JIT": "1"}).expect(SOFTWARE)
    assert causes(finished) == ["arch-unsupported"]
    assert "CUDA_FORCE_PTX_JIT" in finished.report["findings"][0]["next_step"]


@COMMANDS
def test_a_preloaded_sub_library(tmp_path, old_cudnn, command):
    preloaded = {"LD_PRELOAD": str(old_cudnn.with_name("libcudnn_graph.so.9"))}
    finished = run(tmp_path, command, preloaded).expect(SOFTWARE)
    assert set(causes(finished)) == {"library-mismatch"}
    if command == BURN:
        assert by_name(finished.report["gpus"][0])["dropout"]["status"] == "ok"
