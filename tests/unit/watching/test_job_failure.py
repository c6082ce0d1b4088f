"""Which error output shows that a job ended because of the GPU."""

from types import SimpleNamespace

import pytest

from stressgpu.watching import job_failure

WARNING = "train.py:9: UserWarning: Plan failed with a cudnnException: CUDNN_STATUS_NOT_SUPPORTED\n"
ECC = "what():  Process group watchdog thread terminated: CUDA error: uncorrectable ECC error encountered\n"
CHAINED = "\nDuring handling of the above exception, another exception occurred:\n\n"


def raised(error):
    return (
        f'Traceback (most recent call last):\n  File "train.py", line 3, in <module>\n    step()\n{error}\n'
    )


def errors_in(stderr):
    facts = job_failure.gpu_errors_in(stderr, 1)
    return [each.status or each.cuda_error for each in facts.failures], facts.messages


ABORT = "terminate called after throwing an instance of 'c10::Error'\nwhat(): CUDNN_STATUS_EXECUTION_FAILED\n"
UNKNOWN = raised("RuntimeError: CUDA error: unknown error")
LAUNCH = raised("RuntimeError: CUDA error: unspecified launch failure")
KEY_ERROR, NO_MEMORY = raised("KeyError: 'label'"), raised("torch.OutOfMemoryError: CUDA out of memory.")
CUDNN, LAUNCHER = (
    raised("RuntimeError: cuDNN error: CUDNN_STATUS_INTERNAL_ERROR"),
    raised("ChildFailedError:"),
)


@pytest.mark.parametrize(
    ("stderr", "is_about_the_gpu"),
    [
        ("", False),
        (raised("ValueError: the loss is NaN, now and then"), False),
        (raised("ImportError: apex") + WARNING + KEY_ERROR, False),
        (WARNING + "no such checkpoint\n", False),
        (NO_MEMORY + "retrying\n" + KEY_ERROR, False),
        (WARNING + KEY_ERROR + LAUNCHER, False),
        ("Segmentation fault (core dumped)\n", False),
        (WARNING + CUDNN, True),
        (CUDNN + CHAINED + KEY_ERROR, True),
        (CUDNN + LAUNCHER, True),
        (CUDNN + raised("RuntimeError: Connection closed by peer"), True),
        (ECC + LAUNCHER, True),
        (ECC + KEY_ERROR, True),
        ("main.cpp:12: CUDNN_STATUS_EXECUTION_FAILED\n", True),
    ],
)
def test_only_the_error_that_ended_the_job_counts(stderr, is_about_the_gpu):
    assert bool(job_failure.gpu_errors_in(stderr, 1)) == is_about_the_gpu


@pytest.mark.parametrize(
    ("stderr", "is_about_the_gpu"),
    [
        (ECC + "done\n", True),
        (LAUNCH, True),
        (CUDNN + KEY_ERROR, True),
        (ABORT, True),
        (UNKNOWN, True),
        (raised("CUBLAS_STATUS_INTERNAL_ERROR when calling `cublasCreate(handle)`"), True),
        (raised("Expected mha_graph->execute(handle).is_good() to be true, but got false"), True),
        (raised("RuntimeError: CUDA error: device-side assert triggered"), False),
        (raised("RuntimeError: CUDA error: CUBLAS_STATUS_EXECUTION_FAILED"), True),
        (NO_MEMORY + "retrying\n", False),
        (WARNING, False),
        ("Tip: if you see 'CUDA error: an illegal memory access was encountered', lower the size\n", False),
        ("tried an algorithm: CUDNN_STATUS_INTERNAL_ERROR\n", False),
    ],
)
def test_exit_code_0_does_not_hide_failed_work(stderr, is_about_the_gpu):
    assert bool(job_failure.gpu_errors_in(stderr, 0)) == is_about_the_gpu


@pytest.mark.parametrize(
    "survived",
    [
        NO_MEMORY,
        "trying a smaller batch: CUDA error: out of memory\n",
        "optional kernels are off: libcudart.so.11.0: cannot open shared object file\n",
        raised("ImportError: fused.so: undefined symbol: cudaGetDriverEntryPoint"),
        raised("RuntimeError: FlashAttention only supports Ampere GPUs or newer."),
    ],
)
@pytest.mark.parametrize("ending", [CUDNN, LAUNCH, UNKNOWN, ABORT + LAUNCHER])
def test_an_error_that_the_job_survived_does_not_explain_its_end(survived, ending):
    assert errors_in(survived + ending) == errors_in(ending)


@pytest.mark.parametrize(
    ("earlier", "error", "kind"),
    [
        ("Could not load library libcudnn_ops.so.9.", "DNN library initialization failed", "missing-library"),
        ("Could not load library libcudnn_cnn.so.9.", "GET was unable to find an engine", "missing-library"),
        (NO_MEMORY, "ncclRemoteError: A call failed", "out-of-memory"),
        ("CUDA capability sm_86 is not compatible with the current PyTorch", CUDNN, "unsupported-gpu"),
        ("thread: [1,0,0] Assertion `t < n` failed.", "CUBLAS_STATUS_EXECUTION_FAILED", "assertion"),
    ],
)
def test_an_earlier_line_that_gives_the_reason_is_kept(earlier, error, kind):
    assert kind in errors_in(f"{earlier}\n{raised(error)}")[1]


def test_a_rank_that_the_launcher_ended_did_not_crash_in_cudnn(monkeypatch):
    asked = []
    monkeypatch.setattr(job_failure, "unfinished_calls", lambda record: asked.append(record.header.pid) or [])
    records = [SimpleNamespace(header=SimpleNamespace(pid=pid)) for pid in (41, 42)]
    assert not list(
        job_failure.crash_faults(None, "traceback : Signal 11 (SIGSEGV) received by PID 42", records)
    )
    assert asked == [42]
