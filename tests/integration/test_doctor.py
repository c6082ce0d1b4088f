"""`doctor`, on simulated machines and with the real cuDNN of this machine."""

import shutil
import sys
from pathlib import Path

import pytest

from stressgpu.machine.cudnn_copies import installed_copies
from tests.support.cli_runner import INCOMPLETE, PASS, SOFTWARE, causes, run, seed_of_form

NO_GPU = {"CUDA_VISIBLE_DEVICES": ""}
TOPICS = {
    "driver", "device-nodes", "suspend", "libraries", "loader", "wheels", "architecture", "memory",
    "compute-mode", "mig", "watchdog", "jit-cache", "variables", "kernel-log", "ecc",
}  # fmt: skip


def test_a_healthy_machine_passes_every_check_and_its_hardware_is_reported_as_untested(tmp_path):
    finished = run(tmp_path, "doctor --simulate healthy --out run").expect(PASS)
    report = finished.report
    assert {(check["name"], check["status"]) for check in report["checks"]} == {
        (name, "ok") for name in TOPICS
    }
    assert all(check["message"] in finished.stdout for check in report["checks"])
    for gpu in report["gpus"]:
        assert (gpu["hardware_tested"], gpu["coverage"]["operations"]) == (False, ["conv-forward", "rnn"])
    assert report["warnings"] == report["experiments"] == []


@pytest.mark.parametrize(
    ("scenario", "form", "named"),
    [
        ("gpu-memory-exhausted", 0, "pid 4194305"),
        ("library-mismatch", 2, "LD_LIBRARY_PATH"),
        ("arch-unsupported", 0, "CUDA_FORCE_PTX_JIT"),
        ("driver-state", 0, "nvidia_uvm"),
    ],
)
def test_the_checks_explain_a_fault_without_experiments(tmp_path, scenario, form, named):
    finished = run(tmp_path, f"doctor --simulate {scenario} --seed {seed_of_form(form)} --out run")
    [finding] = finished.expect(SOFTWARE).report["findings"]
    assert finding["cause"] == scenario
    assert named in " ".join([*finding["evidence"], finding["next_step"]])
    assert finished.report["experiments"] == []


def test_with_no_gpu_doctor_still_lists_the_files_of_the_real_cudnn(tmp_path):
    finished = run(tmp_path, "doctor --out run", NO_GPU).expect(INCOMPLETE)
    assert causes(finished) == ["no-gpu"]
    files = [Path(file) for file in finished.report["cudnn"]["files"]]
    assert {file.parent for file in files} == {Path(installed_copies()[0].library).parent}
    assert {"libcudnn_graph", "libcudnn_ops", "libcudnn_adv"} <= {
        file.name.partition(".")[0] for file in files
    }


def test_a_real_cudnn_with_missing_sublibraries_is_a_finding_and_not_a_crash(tmp_path):
    if any(not Path(copy.library).match("nvidia/cudnn/lib/*") for copy in installed_copies()):
        pytest.skip("the system's own cuDNN would supply the missing parts")
    shutil.copy(installed_copies()[0].library, tmp_path)
    finished = run(tmp_path, "doctor --cudnn . --out run", NO_GPU).expect(SOFTWARE)
    assert causes(finished) == ["library-missing", "no-gpu"]


def test_the_checks_run_even_if_cupy_cannot_be_imported(tmp_path):
    (tmp_path / "cupy.py").write_text("raise ImportError('broken')")
    finished = run(tmp_path, "doctor --out run", NO_GPU | {"PYTHONPATH": f"{tmp_path}:{':'.join(sys.path)}"})
    assert {check["name"] for check in finished.expect(INCOMPLETE).report["checks"]} == TOPICS - {"ecc"}
