"""`watch` from the command line, on jobs that use a stub of cuDNN. Replays run on the simulated GPUs."""

import json
import os
import pty
import shutil
import signal
import subprocess
import sys
import time
import zipfile

import psutil
import pytest

import stressgpu
from tests.support import watched
from tests.support.cli_runner import (
    HARDWARE,
    INCOMPLETE,
    INCONCLUSIVE,
    PASS,
    SEED,
    WRONG_CALL,
    Running,
    causes,
    is_alive,
    run,
    wait_until,
)
from tests.support.paths import ROOT

WATCH = [sys.executable, "-m", "stressgpu", "watch", "--out", "run", "--"]
NO_TRIAGE = "--triage-minutes 0"


@pytest.fixture
def command(tmp_path, tmp_path_factory):
    def make(code, options="", scenario="healthy"):
        job = watched.python_job(tmp_path, watched.stubs(tmp_path_factory.getbasetemp()), code)
        return [
            "watch",
            "--simulate",
            scenario,
            "--seed",
            str(SEED),
            *options.split(),
            "--out",
            "run",
            "--",
            *job,
        ]

    return make


def shell(tmp_path, script, prefix=WATCH, **options):
    environment = {"PATH": os.environ["PATH"], "PYTHONPATH": str(ROOT), "HOME": str(tmp_path)}
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options
    return subprocess.run(
        [*prefix, "sh", "-c", script], cwd=tmp_path, env=environment, check=False, **streams
    )


def test_the_streams_descriptors_environment_and_exit_code_are_the_jobs(tmp_path):
    with (tmp_path / "extra").open("w") as extra:
        script = f"cat; printf '\\377no newline' >&2; echo 1 >/dev/fd/{extra.fileno()}; env >env; exit 130"
        done = shell(tmp_path, script, input=b"\0\xff in", pass_fds=[extra.fileno()])
    assert (done.returncode, done.stdout, (tmp_path / "extra").read_text()) == (130, b"\0\xff in", "1\n")
    assert done.stderr.startswith(b"\xffno newline") and done.stderr.count(b"\n") == 1
    added = {line.partition("=")[0] for line in (tmp_path / "env").read_text().splitlines()}
    assert added - {"PATH", "PYTHONPATH", "HOME", "PWD", "SHLVL", "_"} == {
        "LD_AUDIT",
        "GLIBC_TUNABLES",
        "STRESSGPU_RECORD",
    }
    report = json.loads((tmp_path / "run/report.json").read_text())
    assert (report["verdict"], report["job"]["exit_code"]) == ("incomplete", 130)
    assert report["job"]["command"] == ["sh", "-c", script]


@pytest.mark.parametrize("target", ["pipe", "file"])
def test_joined_streams_keep_their_order_and_the_error_is_explained(tmp_path, target):
    script = (
        "for n in $(seq 200); do echo $n; echo $n >&2; done; echo 'CUDA error: out of memory' >&2; exit 7"
    )
    with (tmp_path / "log").open("wb") as log:
        done = shell(
            tmp_path, script, stdout=subprocess.PIPE if target == "pipe" else log, stderr=subprocess.STDOUT
        )
    output = (done.stdout or (tmp_path / "log").read_bytes()).decode()
    assert output.split()[:400] == [str(number // 2) for number in range(2, 402)]
    assert done.returncode == 7 and "gpu-memory-exhausted" in output


def test_a_terminal_stays_a_terminal(tmp_path):
    master, terminal = pty.openpty()
    subprocess.run(["stty", "rows", "31", "cols", "97"], stdin=terminal, check=True)
    done = shell(
        tmp_path,
        "test -t 0 -a -t 1 -a -t 2 && stty size <&2 >&2",
        stdin=terminal,
        stdout=terminal,
        stderr=terminal,
    )
    assert done.returncode == PASS and os.read(master, 4096).startswith(b"31 97\r\nstressgpu")


def test_an_ignored_signal_stays_ignored_and_a_fatal_one_gives_the_shells_code(tmp_path):
    done = shell(tmp_path, "kill -HUP $$; kill -KILL $$", prefix=["nohup", *WATCH], stdin=subprocess.DEVNULL)
    assert done.returncode == 128 + signal.SIGKILL and b"no sign of a GPU problem" in done.stderr


def test_after_ctrl_c_it_dies_as_the_job_did_so_that_a_shell_loop_stops(tmp_path):
    assert shell(tmp_path, "kill -INT 0", start_new_session=True).returncode == -signal.SIGINT
    assert json.loads((tmp_path / "run/report.json").read_text())["job"]["exit_code"] == 130


COUNTS_SIGNALS = """
    Work(cudnn, CONV).run()
    def note(number, _):
        with open("signals", "a") as file:
            print(number, file=file)
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1):
        signal.signal(number, note)
    note("ready", None)
    while not os.path.exists("stop"):
        time.sleep(0.01)
    print("still heard", file=sys.stderr)
    note("ended", None)
"""


def noted(tmp_path, count):
    def lines():
        return (
            (file := tmp_path / "signals").exists()
            and len(words := file.read_text().split()) >= count
            and words
        )

    return wait_until(lines, "the job's note")


def test_the_job_gets_each_signal_once_and_decides_whether_to_end(tmp_path, command):
    with Running(tmp_path, command(COUNTS_SIGNALS)) as running:
        noted(tmp_path, 1)
        running.signal_group(signal.SIGINT)
        noted(tmp_path, 2)
        running.signal_group(signal.SIGUSR1)
        noted(tmp_path, 3)
        # As `pkill -f` would, for stressgpu's name and then for the job's.
        for word, count in (("stressgpu", 4), ("job.py", 5)):
            for each in (psutil.Process(running.process.pid), *running.workers()):
                if word in " ".join(each.cmdline()):
                    each.terminate()
            noted(tmp_path, count)
            time.sleep(0.3)  # a second signal would come within this time
        (tmp_path / "stop").touch()
        finished = running.finish().expect(PASS)
    assert noted(tmp_path, 6) == ["ready", "2", "10", "15", "15", "ended"]
    assert finished.report["warnings"] == [] and not (finished.folder / "record").exists()


def test_the_job_and_its_record_outlive_stressgpu(tmp_path, command):
    with Running(tmp_path, command(COUNTS_SIGNALS)) as running:
        noted(tmp_path, 1)
        others = psutil.Process(running.process.pid).children()
        running.process.kill()
        (tmp_path / "stop").touch()
        assert "still heard" in running.finish().stderr
    wait_until(lambda: not any(map(is_alive, others)), "the other processes to end")
    assert "conv-forward fp16 nhwc 2x8x6x6" in run(tmp_path, "repro run --dry-run").expect(0).stdout
    report = run(tmp_path, "report run").expect(INCOMPLETE).report
    assert (report["job"]["exit_code"], report["job"]["counts"]["calls"], len(report["cases"])) == (
        None,
        1,
        1,
    )


def test_a_journal_that_cannot_be_written_does_not_end_the_job(tmp_path, command):
    code = """
        import resource
        resource.prlimit(os.getppid(), resource.RLIMIT_FSIZE, (1, 1))
        time.sleep(1.5)
        print("done")
        sys.exit(9)
    """
    finished = run(tmp_path, command(code)).expect(9)
    assert finished.stdout == "done\n" and "cannot write" in finished.stderr


def test_an_ordinary_exception_gets_one_line_even_after_warnings_about_cudnn(tmp_path, command):
    code = """
        work = Work(cudnn, CONV)
        work.run(lambda _: 3000), work.run()
        print("Plan failed with a cudnnException: CUDNN_STATUS_NOT_SUPPORTED", file=sys.stderr)
        raise KeyError("the loss is NaN")
    """
    finished = run(tmp_path, command(code, "--check"))
    assert finished.code == 1 and finished.stderr.splitlines()[-2] == "KeyError: 'the loss is NaN'"
    assert (finished.report["findings"], finished.events("trial-started")) == ([], [])
    assert "KeyError" in finished.events("job-ended")[0]["stderr"]


def test_a_failed_call_is_replayed_and_secrets_stay_out_of_the_bundle(tmp_path, command):
    code = """
        Work(cudnn, FORWARD).run()
        Work(cudnn, CONV).run(lambda _: 5003)
        raise RuntimeError(f"cuDNN error: CUDNN_STATUS_EXECUTION_FAILED {sys.argv}")
    """
    finished = run(tmp_path, [*command(code, "--triage-minutes 0.02"), "-p", "opensesame", "--gpus", "9"])
    report, [fault] = finished.report, finished.report["faults"][:1]
    assert (finished.code, report["verdict"], causes(finished)[0]) == (1, "inconclusive", "unexplained")
    assert (fault["status"], fault["gpu"], fault["case"]["op"]) == (
        "CUDNN_STATUS_EXECUTION_FAILED_CUDART",
        watched.GPU,
        "conv-forward",
    )
    assert [(each["gpu"], each["tries"], each["failures"]) for each in report["replays"]] == [
        (watched.GPU, 2, 0)
    ]
    assert "--gpus 9" not in report["findings"][0]["next_step"]
    with zipfile.ZipFile(finished.folder / "bundle.zip") as bundle:
        assert not [name for name in bundle.namelist() if b"opensesame" in bundle.read(name)]


def test_the_jobs_own_assertion_explains_the_cudnn_call_that_fails_after_it(tmp_path, command):
    code = """
        Work(cudnn, CONV).run(lambda _: 5003)
        raise RuntimeError("CUDA error: device-side assert triggered")
    """
    finished = run(tmp_path, command(code, NO_TRIAGE))
    assert (finished.report["verdict"], causes(finished)[0]) == ("software", "application-bug")


def test_a_failed_call_is_a_fault_although_memory_ran_out_earlier(tmp_path, command):
    code = """
        print("trying a smaller batch: CUDA out of memory.", file=sys.stderr)
        Work(cudnn, CONV).run(lambda _: 5000)
        raise RuntimeError("cuDNN error: CUDNN_STATUS_EXECUTION_FAILED")
    """
    report = run(tmp_path, command(code, NO_TRIAGE)).report
    assert (report["verdict"], report["faults"][0]["case"]["op"]) == ("inconclusive", "conv-forward")


def test_a_script_that_exits_with_0_after_a_gpu_error_is_no_pass(tmp_path):
    done = shell(tmp_path, "echo 'CUDA error: uncorrectable ECC error encountered' >&2 | cat")
    assert done.returncode == HARDWARE


def test_a_job_that_could_not_be_checked_does_not_end_with_the_words_of_a_pass(tmp_path, command):
    finished = run(tmp_path, command("pass", "--check")).expect(INCOMPLETE)
    assert "INCOMPLETE" in finished.stderr and "No fault was found" not in finished.stderr


@pytest.mark.parametrize("is_in_cudnn", [True, False])
def test_a_crash_is_a_fault_only_inside_cudnn(tmp_path, command, is_in_cudnn):
    crash = "os.kill(os.getpid(), signal.SIGSEGV)"
    code = f"Work(cudnn, CONV).run(lambda _: {crash if is_in_cudnn else 0}); {crash}"
    faults = run(tmp_path, command(code, NO_TRIAGE)).expect(128 + signal.SIGSEGV).report["faults"]
    assert [(each["signal"], each["case"]["op"]) for each in faults] == [
        ("SIGSEGV", "conv-forward")
    ] * is_in_cudnn


@pytest.mark.parametrize("program", ["sh", "bash"])
def test_a_crash_inside_cudnn_is_a_fault_although_the_script_exits_with_0(tmp_path, command, program):
    arguments = command("Work(cudnn, CONV).run(lambda _: os.kill(os.getpid(), signal.SIGSEGV))", NO_TRIAGE)
    job_start = arguments.index("--") + 1
    arguments[job_start:job_start] = [program, "-c", '"$@"; echo finished', program]
    faults = run(tmp_path, arguments).expect(INCONCLUSIVE).report["faults"]
    assert [each["signal"] for each in faults] == ["SIGSEGV"]


def test_overflows_masks_and_the_jobs_own_nan_are_not_faults(tmp_path, command):
    code = """
        backward = replace(BACKWARD, dtype="fp16", scale=4.0)
        for case, large in ((CONV, "x"), (FILTER_GRADIENT, "y"), (backward, "do")):
            work = Work(cudnn, case)
            work.put(large, 65000 * np.sign(work.values(large)))
            work.run()
            assert not all(np.isfinite(work.values(each.name)).all() for each in work.operation.outputs)
        Work(cudnn, FORWARD, "masked").run()
        work = Work(cudnn, FORWARD)
        work.run()
        work.put("v", np.nan, 7)
        work.run()
    """
    finished = run(tmp_path, command(code, "--check")).expect(PASS)
    job, [warning] = finished.report["job"], finished.report["warnings"]
    assert job["counts"]["checked_calls"] == 6
    assert "first seen in the input `v`" in warning["message"] and "attention-forward" in warning["message"]
    assert [note.split(",")[0] for note in job["notes"]] == [
        "3 calls overflowed",
        "1 call gave NaN or infinity where the result is not defined",
    ]


def test_minus_infinity_outside_a_mask_and_adding_to_an_output_are_not_faults(tmp_path, command):
    code = """
        work = Work(cudnn, FILTER_GRADIENT)
        work.put("y", -np.inf, 0)
        work.run(lambda outputs: work.put("w", np.nan, target=outputs))
        graph = (case := operation_for(CONV).as_graph_case()).graph
        node = replace(graph.nodes[0], fields=tuple((dict(graph.nodes[0].fields) | {"beta": 1.0}).items()))
        adding, runs = Work(cudnn, case, graph=replace(graph, nodes=(node,))), [1]
        adding.run(lambda outputs: runs.append(1) or adding.put("y", len(runs), target=outputs))
    """
    report = run(tmp_path, command(code, "--check")).expect(PASS).report
    assert "input `y`" in report["warnings"][0]["message"] and report["job"]["counts"]["checked_calls"] == 1


def test_a_wrong_nan_is_saved_after_many_overflows_and_stays_private(tmp_path, command):
    code = """
        overflowing, work = Work(cudnn, CONV), Work(cudnn, FORWARD, layout="bshd")
        for _ in range(600):
            overflowing.execute(), overflowing.put("y", np.inf), overflowing.put("x", 60000)
        work.put("bias", -np.inf, 3)
        work.bits["q"].tofile("q.bin")
        work.run(lambda outputs: work.put("o", np.nan, 77, outputs))
        work.put("q", np.nan)
        work.run()
    """
    finished = run(tmp_path, command(code, f"--check {NO_TRIAGE}")).expect(INCONCLUSIVE)
    [fault], data = finished.report["faults"], (tmp_path / "q.bin").read_bytes()
    assert (fault["mismatch"]["tensor"], fault["mismatch"]["index"], fault["case"]["data"]) == (
        "o",
        77,
        "saved",
    )
    assert (finished.folder / "tensors/1/q.bin").read_bytes() == data
    assert "first seen" not in finished.stderr

    with zipfile.ZipFile(finished.folder / "bundle.zip") as bundle:
        contents = b"".join(map(bundle.read, bundle.namelist()))
        assert data[:16] not in contents and data[:16].hex().encode() not in contents
        bundle.extractall(tmp_path / "posted")
    assert "--bundle-tensors" in run(tmp_path, "repro posted --dry-run").expect(WRONG_CALL).stderr

    run(tmp_path, "report run --bundle-tensors").expect(INCONCLUSIVE)
    shutil.unpack_archive(finished.folder / "bundle.zip", tmp_path / "sent")
    shutil.rmtree(finished.folder)
    replayed = run(tmp_path, "repro sent --simulate healthy --gpus 0 --tries 1 --out run").expect(PASS)
    assert replayed.report["cases"][0]["tensors_folder"] == str(tmp_path / "sent/tensors/1")


def test_the_gaps_of_a_strided_input_are_neither_scanned_nor_saved(tmp_path, command):
    code = """
        graph = operation_for(FORWARD).graph
        q = replace(next(each for each in graph.tensors if each.name == "q"), strides=(4096, 64, 256, 1))
        graph = replace(graph, tensors=tuple(q if each.name == "q" else each for each in graph.tensors))
        work = Work(cudnn, FORWARD, graph=graph)
        is_gap = np.arange(work.bits["q"].size) % 256 >= 128
        work.put("q", 0, is_gap), work.bits["q"].tofile("q.bin"), work.put("q", np.nan, is_gap)
        work.run(lambda outputs: work.put("stats", np.inf, 3, outputs))
    """
    run(tmp_path, command(code, f"--check {NO_TRIAGE}")).expect(INCONCLUSIVE)
    assert (tmp_path / "run/tensors/1/q.bin").read_bytes() == (tmp_path / "q.bin").read_bytes()


def test_a_call_that_gives_other_bits_the_second_time_leads_to_the_faulty_gpu(tmp_path, command):
    code = """
        work, runs = Work(cudnn, CONV), iter(range(9))
        def damage(outputs):
            outputs["y"][5] ^= next(runs) == 2
        work.run(damage), work.run(damage)
        assert ctypes.c_long.in_dll(driver, "stub_allocations").value == 0
    """
    finished = run(tmp_path, command(code, "--check --gpus 1", "bad-sm")).expect(HARDWARE)
    wrong = finished.report["faults"][0]["mismatch"]
    assert (wrong["check"], wrong["tensor"], wrong["index"], wrong["xor"]) == ("repeat", "y", 5, "0x0001")
    assert causes(finished) == ["gpu-compute-fault"]


@pytest.mark.parametrize(
    ("start", "options", "said"),
    [
        ('ctypes.c_size_t.in_dll(cudnn, "stub_version").value = 8907', "", "cuDNN 8.9.7"),
        ('set_integer(driver, "stub_is_capturing", 1)', "", "without CUDA graphs"),
        ('set_integer(driver, "stub_launch_status", 700)', "", "cuLaunchKernel returned CUDA error 700"),
        ("sys.exit()", "", "linked to it statically"),
        (
            'big = Work(cudnn, CONV, input=(1, 8, 300, 300)); big.put("y", np.nan); big.execute()',
            "--check-memory 2",
            "did not fit",
        ),
    ],
)
def test_what_could_not_be_checked_prevents_a_pass(tmp_path, command, start, options, said):
    finished = run(tmp_path, command(f"{start}; Work(cudnn, CONV).run()", f"--check {options}"))
    assert said in finished.expect(INCOMPLETE).stderr


@pytest.mark.parametrize(
    "arguments", ["", "-- no-such-program", "--check-memory 9 -- true", "--check --check-memory 0 -- true"]
)
def test_a_wrong_call_starts_nothing(tmp_path, arguments):
    finished = run(tmp_path, f"watch --out run {arguments}").expect(WRONG_CALL)
    assert finished.stderr.count("\n") == 1 and not finished.folder.exists()


def test_the_api_gives_the_job_the_callers_streams_and_environment(tmp_path, capfd, monkeypatch):
    monkeypatch.delenv("PYTHONPATH", raising=False)
    report = stressgpu.watch(["sh", "-c", "echo ${PYTHONPATH-unset}; exit 2"], out=tmp_path / "run")
    assert (report.job.exit_code, report.exit_code, capfd.readouterr().out) == (2, INCOMPLETE, "unset\n")
    for wrong, said in (("python train.py", "list of words"), (["true"], "never overwritten")):
        with pytest.raises(stressgpu.UsageError, match=said):
            stressgpu.watch(wrong, out=tmp_path / "run")
