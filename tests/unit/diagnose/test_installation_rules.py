"""Software causes that a fault shows beside the facts of the installation, and their near misses."""

import pytest
from msgspec.structs import replace

from stressgpu.model import events
from stressgpu.model.faults import Fault
from stressgpu.model.installation import Driver, GpuState, KernelMessage, MemoryUser
from stressgpu.model.machine import GIB, MIB
from tests.support.event_builders import CUDNN, answer, card, installed, report_of, verdicts, worked
from tests.support.fault_builders import investigation, no_handle, seen, status, under, unset, wrong

UNEXPLAINED = ("inconclusive", "unexplained")
H200 = card(name="H200", multiprocessors=132, total_bytes=140 * GIB, process_bytes=784 * MIB)
DRIVER = Driver(
    kernel_version="580.65.06",
    library="/usr/lib/libcuda.so.1",
    library_version="580.65.06",
    cuda_version=13000,
    cards=1,
    modules=("nvidia", "nvidia_uvm"),
)
NO_STREAM = "cudaStreamCreateWithFlags(...) != cudaSuccess"
NO_KERNEL = status(says="last cuda error: 209 (no kernel image is available for execution on the device)")
FORCED = installed(variables={"CUDA_FORCE_PTX_JIT": "1"})
MIXED_PARTS = status("SUBLIBRARY_VERSION_MISMATCH", "cudnnCreateTensorDescriptor", input_seed=None)
OFF_THE_BUS = KernelMessage(kind="off-the-bus", line="GPU has fallen off the bus.")


def cold(*lines, gpu=H200, **options):
    """A run on one GPU, which has checked nothing."""
    return report_of(*lines, gpus=[gpu], idle=[("GPU-0", "conv")], **options)


def free(size):
    holders = (MemoryUser(pid=42, name="train", bytes=H200.total_bytes - size),)
    return events.GpusInspected(states=(GpuState(uuid="GPU-0", free_bytes=size, holders=holders),))


def mapped(version="9.19.0", *files, **how):
    return events.LibrariesMapped(version=version, files=(CUDNN, *files), **how)


def driver(kernel_log=None, **changes):
    return installed(driver=replace(DRIVER, **changes), kernel_log=kernel_log)


def without_cuda(error, facts):
    nothing = events.WorkIncomplete(gpu=None, message="CUDA finds no GPU.", next_step="Look.", cause="no-gpu")
    return report_of(events.GpusFound(gpus=(), cudnn=CUDNN, init_error=error), nothing, facts, gpus=[])


def words(report):
    return " ".join([*report.findings[0].evidence, report.findings[0].next_step])


@pytest.mark.parametrize(
    ("before", "at_the_call", "named"),
    [(500 * MIB, None, "pid 42"), (500 * MIB, 3 * MIB, "pid 42"), (139 * GIB, 7 * MIB, "7 MiB")],
)
def test_an_internal_error_from_cudnn_create_with_little_memory(before, at_the_call, named):
    report = cold(free(before), *seen(no_handle(says=NO_STREAM, free_bytes=at_the_call)))
    assert (answer(report), report.exit_code) == (("software", "gpu-memory-exhausted"), 4)
    assert named in words(report)


@pytest.mark.parametrize(
    "lines",
    [
        seen(no_handle(says=NO_STREAM)),
        [free(139 * GIB), *seen(no_handle(says=NO_STREAM))],
        [free(500 * MIB), *seen(no_handle(says=NO_STREAM, free_bytes=100 * GIB))],
        [free(139 * GIB), *seen(status("INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED", free_bytes=100 * GIB))],
        [free(500 * MIB), *seen(wrong())],
        [free(500 * MIB), *seen(status(over="cudaErrorIllegalAddress"))],
    ],
    ids=["unknown", "plenty", "freed-since", "allocation-amid-plenty", "wrong-result", "another-error"],
)
def test_memory_is_blamed_only_if_it_was_short_and_the_error_fits(lines):
    assert answer(cold(*lines)) == UNEXPLAINED


@pytest.mark.parametrize(
    "lines",
    [seen(NO_KERNEL), investigation(NO_KERNEL, variable=unset("CUDA_FORCE_PTX_JIT"))],
    ids=["seen", "tried"],
)
def test_forced_ptx_is_an_unsupported_architecture_and_the_variable_is_named(lines):
    report = cold(FORCED, mapped(), *lines)
    assert (answer(report), report.findings[0].confidence) == (("software", "arch-unsupported"), "certain")
    assert "unset CUDA_FORCE_PTX_JIT" in report.findings[0].next_step


@pytest.mark.parametrize(
    ("name", "call"),
    [
        ("INTERNAL_ERROR_HOST_ALLOCATION_FAILED", "cudnnGetRNNTempSpaceSizes"),
        ("CUBLAS_STATUS_INTERNAL_ERROR", "cublasCreate_v2"),
    ],
)
def test_forced_ptx_explains_a_cublas_that_will_not_start_unless_memory_is_short(name, call):
    """As seen on an H100."""
    roomy, short = (status(name, call, input_seed=None, free_bytes=size) for size in (70 * GIB, MIB))
    assert answer(cold(FORCED, *seen(roomy))) == ("software", "arch-unsupported")
    assert answer(cold(FORCED, *seen(short))) == ("software", "gpu-memory-exhausted")
    assert answer(cold(*seen(roomy))) == UNEXPLAINED


@pytest.mark.parametrize("variables", [{}, {"CUDA_FORCE_PTX_JIT": "0"}])
def test_a_missing_kernel_does_not_blame_a_variable_that_is_off(variables):
    report = cold(installed(variables=variables), *seen(NO_KERNEL))
    assert (answer(report), "CUDA_FORCE" in words(report)) == (("software", "arch-unsupported"), False)


@pytest.mark.parametrize(
    "fault", [wrong(), under(status(), setup=unset("CUDA_FORCE_PTX_JIT").setup)], ids=["wrong", "once-unset"]
)
def test_forced_ptx_does_not_explain_other_faults(fault):
    assert answer(cold(FORCED, *seen(fault))) == UNEXPLAINED


def test_a_variable_is_not_the_whole_answer_to_a_failure_that_goes_on_without_it():
    lines = investigation(status(), variable=unset("CUDA_FORCE_PTX_JIT", fails=True))
    assert cold(FORCED, *lines).verdict == "inconclusive"


@pytest.mark.parametrize("capability", [52, 61, 70])
def test_a_plain_failure_before_turing_gets_the_last_cudnn_that_runs_there(capability):
    report = cold(mapped(cuda_version=12090), *seen(status()), gpu=card(capability=capability))
    assert answer(report) == ("software", "arch-unsupported")
    assert "pip install nvidia-cudnn-cu12==9.10.2.21" in report.findings[0].next_step


@pytest.mark.parametrize(
    ("capability", "version", "fault"),
    [(61, "9.10.2", status()), (70, "9.10.2", status()), (75, "9.19.0", status()), (61, "9.19.0", wrong())],
)
def test_a_supported_card_or_a_wrong_result_is_not_the_architecture(capability, version, fault):
    assert answer(cold(mapped(version), *seen(fault), gpu=card(capability=capability))) == UNEXPLAINED


@pytest.mark.parametrize("files", [(), ("/usr/lib/libcudnn_graph.so.9",)])
def test_a_sublibrary_of_another_version_is_a_mismatch_and_its_folder_is_named(files):
    report = cold(mapped("9.19.0", *files), *seen(MIXED_PARTS))
    assert (answer(report), "/usr/lib" in words(report)) == (("software", "library-mismatch"), bool(files))


def test_a_cudnn_that_the_loader_silently_swaps_is_a_warning_that_names_it():
    report = report_of(
        installed(), mapped("9.14.0", "/usr/lib/libcudnn_ops.so.9", pinned=False), command="doctor"
    )
    assert (answer(report), ["9.14" in each.message for each in report.warnings]) == (("pass",), [True])


@pytest.mark.parametrize(
    "fault",
    [
        status("NOT_SUPPORTED_SUBLIBRARY_UNAVAILABLE"),
        Fault(kind="status", call="dlopen", detail="libcudnn.so.9: cannot open shared object file."),
        Fault(
            kind="crash", gpu="GPU-0", signal="SIGABRT", detail="Unable to load any of {libcudnn_ops.so.9}"
        ),
    ],
    ids=["3009", "dlopen", "abort"],
)
def test_a_part_that_will_not_load_is_a_missing_library(fault):
    assert answer(cold(*seen(fault))) == ("software", "library-missing")


@pytest.mark.parametrize(
    ("error", "facts", "cause", "named"),
    [
        ("SYSTEM_DRIVER_MISMATCH", driver(library_version="575.51.03"), "driver-mismatch", "575.51.03"),
        ("SYSTEM_DRIVER_MISMATCH", driver(library_version=None), "driver-mismatch", "Reboot"),
        ("STUB_LIBRARY", driver(stub=True), "driver-mismatch", "stub"),
        ("NO_DEVICE", driver(barred_nodes=("/dev/nvidia0",)), "driver-state", "/dev/nvidia0"),
        ("UNKNOWN", driver(missing_nodes=("/dev/nvidia-uvm",)), "driver-state", "nvidia-modprobe"),
        ("UNKNOWN", driver(slept=True), "driver-state", "nvidia_uvm"),
        ("SYSTEM_NOT_READY", driver(), "driver-state", "fabricmanager"),
    ],
)
def test_cuda_that_cannot_start_on_a_card_that_is_there(error, facts, cause, named):
    report = without_cuda(f"CUDA_ERROR_{error}", facts)
    assert (answer(report), named in words(report)) == (("software", cause), True)


@pytest.mark.parametrize(
    "facts",
    [
        driver(),
        driver(slept=True, kernel_log=(OFF_THE_BUS,)),
        driver(slept=True, kernel_log=(KernelMessage(kind="xid", xid=79, line="Xid 79"),)),
        driver(slept=True, kernel_log=(KernelMessage(kind="init-failed", line="RmInitAdapter failed!"),)),
    ],
    ids=["no-clue", "slept-but-off-the-bus", "slept-but-xid-79", "slept-but-never-started"],
)
def test_the_driver_is_not_blamed_while_the_card_may_be_dead(facts):
    assert answer(without_cuda("CUDA_ERROR_UNKNOWN", facts)) == UNEXPLAINED


@pytest.mark.parametrize(
    ("error", "facts"),
    [
        (None, installed(driver=Driver(cards=0))),
        (None, installed(driver=Driver(cards=1, modules=("nouveau",)))),
        ("CUDA_ERROR_NO_DEVICE", installed()),
        ("CUDA_ERROR_NO_DEVICE", driver(cards=0, missing_nodes=("/dev/nvidia0",))),
        ("CUDA_ERROR_STUB_LIBRARY", driver(cards=0, stub=True)),
        ("CUDA_ERROR_NO_DEVICE", installed(driver=DRIVER, variables={"CUDA_VISIBLE_DEVICES": ""})),
    ],
    ids=["nothing", "no-driver", "unreadable", "driver-only", "stub-only", "hidden"],
)
def test_no_card_or_no_driver_is_no_fault(error, facts):
    report = without_cuda(error, facts)
    assert (answer(report), report.exit_code, report.faults) == (("incomplete", "no-gpu"), 6, [])


@pytest.mark.parametrize(
    ("built_for", "expected"), [(13000, ("software", "driver-mismatch")), (12090, UNEXPLAINED)]
)
def test_a_cudnn_for_a_later_major_cuda_needs_a_newer_driver(built_for, expected):
    lines = driver(cuda_version=12040), mapped(cuda_version=built_for), *seen(no_handle("NOT_INITIALIZED"))
    assert answer(cold(*lines)) == expected


@pytest.mark.parametrize(
    ("facts", "cause"),
    [(driver(slept=True), "driver-state"), (driver(kernel_version="575"), "driver-mismatch")],
)
def test_the_drivers_state_explains_a_failure_to_start_only_on_a_gpu_that_never_worked(facts, cause):
    lines = facts, *seen(no_handle("NOT_INITIALIZED"))
    assert answer(cold(*lines)) == ("software", cause)
    assert answer(cold(*lines, worked("GPU-0", "conv"))) == UNEXPLAINED


def test_a_gpu_lost_during_the_run_is_not_put_down_to_an_earlier_suspend():
    lost = events.TelemetrySample(gpu="GPU-0", lost=True)
    assert answer(cold(driver(slept=True), lost, *seen(no_handle("NOT_INITIALIZED")))) == (
        "hardware",
        "gpu-lost",
    )


@pytest.mark.parametrize("display", [True, False])
def test_a_watchdog_that_ends_one_of_our_short_kernels_does_not_clear_the_card(display):
    report = cold(*seen(status(over="cudaErrorLaunchTimeout")), gpu=card(display=display))
    assert answer(report) == UNEXPLAINED
    assert ("Stop the desktop" in report.findings[0].next_step) == display


@pytest.mark.parametrize(("workload", "cause"), [("handles", "cudnn-bug"), ("relaunch", "driver-state")])
def test_a_leak_belongs_to_whatever_should_have_freed_the_memory(workload, cause):
    leak = Fault(kind="telemetry", topic="leak", gpu="GPU-0", workload=workload, detail="It grew.")
    assert answer(report_of(*seen(leak))) == ("software", cause)


@pytest.mark.parametrize("name", ["INTERNAL_ERROR", "EXECUTION_FAILED", "NOT_INITIALIZED", "BAD_PARAM"])
@pytest.mark.parametrize("make", [status, no_handle])
def test_a_status_alone_says_nothing(make, name):
    assert answer(cold(driver(), mapped(), free(139 * GIB), *seen(make(name)))) == UNEXPLAINED


def test_one_cause_on_two_gpus_is_one_finding():
    report = report_of(FORCED, *seen(NO_KERNEL, replace(NO_KERNEL, gpu="GPU-1")))
    assert [(each.cause, each.gpu) for each in report.findings] == [("arch-unsupported", None)]
    assert verdicts(report) == ["software", "software", "pass"]


def test_an_old_card_does_not_explain_the_fault_of_a_new_one():
    report = report_of(mapped(), *seen(status(), status(gpu="GPU-1")), gpus=[card(capability=61), card(1)])
    assert verdicts(report) == ["software", "inconclusive", "pass"]


@pytest.mark.parametrize(
    ("explained", "other", "cause"),
    [
        (
            status(over="cudaErrorNoKernelImageForDevice"),
            status(over="cudaErrorIllegalAddress"),
            "arch-unsupported",
        ),
        (no_handle(free_bytes=7 * MIB), no_handle(free_bytes=90 * GIB), "gpu-memory-exhausted"),
    ],
    ids=["another-cuda-error", "plenty-of-memory"],
)
def test_an_explained_status_does_not_hide_the_same_status_in_other_circumstances(explained, other, cause):
    assert explained.error_and_place_key == other.error_and_place_key
    report = report_of(*seen(explained, other), gpus=[card(display=True)])
    assert answer(report) == (*UNEXPLAINED, cause)


def test_of_two_unrelated_software_findings_the_more_likely_is_first():
    report = report_of(FORCED, *seen(no_handle(free_bytes=7 * MIB), NO_KERNEL))
    assert [each.confidence for each in report.findings] == ["certain", "likely"]
