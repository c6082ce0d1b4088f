"""Masking of names and secrets in text, and words that must not be masked."""

import pytest

from stressgpu.commands.burn import WORKLOAD_NAMES
from stressgpu.model.commands import COMMANDS
from stressgpu.model.run_origin import Origin
from stressgpu.report.bundle.log_selection import without_processes
from stressgpu.report.bundle.text_masking import Names
from tests.support.paths import SAMPLES

MINE = Origin(users=("marta",), homes=("/lustre/p7/marta",), hosts=("rig42.lab.example.edu",))


def masked(text, *origins):
    return Names(origins, ["1652924000123"], [text]).mask(text)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("/lustre/p7/marta/env/lib:/scratch/marta_env", "/home/USER/env/lib:/scratch/USER_env"),
        ("Marta on rig42, or rig42.lab.example.edu", "USER on HOST, or HOST"),
        ("card 1652924000123", "card SERIAL"),
        ("/home/ana/lib is not /home/bo/lib; ask ana", "/home/USER2/lib is not /home/USER3/lib; ask USER2"),
        (r"C:\Users\Jo Lindqvist\x.py, /Users/kim/y", r"C:\Users\USER2\x.py, /Users/USER4/y"),
        ("(base) root@trainer-3:~$ ssh trainer-3", "(base) USER2@HOST2:~$ ssh HOST2"),
        ("Dec  5 10:00:01 attic kernel: NVRM", "Dec  5 10:00:01 HOST2 kernel: NVRM"),
        ("attic:812:812 [0] NCCL WARN", "HOST2:812:812 [0] NCCL WARN"),
        ("hostname: attic", "hostname: HOST2"),
        ("    Chassis Serial Number    : 1820425190259", "    Chassis Serial Number    : SERIAL2"),
        ("pip -i https://me:s3cr3t@example.org/x", "pip -i https://SECRET@HOST2/x"),
        ("run --api-key abc --hf_token=def --seed 3", "run --api-key SECRET --hf_token=SECRET2 --seed 3"),
        ('{"password": "two words", "batch": 4}', '{"password": SECRET, "batch": 4}'),
        ("DB_PASS=two words\nCUDA_HOME=/usr/cuda", "DB_PASS=SECRET\nCUDA_HOME=/usr/cuda"),
        ("with PROJECT=apollo WORLD_SIZE=8 python", "with PROJECT=SECRET WORLD_SIZE=8 python"),
        ("/opt/hf_" + "Ab" * 12 + "/lib", "/opt/SECRET/lib"),
        ("/opt/k3Jd8sLq0ZxV7bNm2WcY5t/lib", "/opt/SECRET/lib"),
        ("Authorization: Bearer abc123def456", "Authorization: SECRET2"),
    ],
)
def test_private_text_is_masked_and_masking_again_changes_nothing(text, expected):
    assert masked(text, MINE) == expected
    assert masked(expected) == expected


@pytest.mark.parametrize(
    "name", ["root", "gpu", "a", "test", "nvidia", "h100", "pulse", "in", "inter", "stream"]
)
def test_a_short_or_common_name_is_masked_only_where_it_must_be_a_name(name):
    origin = Origin(users=(name,), homes=(f"/home/{name}",), hosts=(name,))
    prose = (
        "In pulse, a test on GPU 0 (NVIDIA H100) gave CUDNN_STATUS_INTERNAL_ERROR in cudaStreamCreate: "
        "run as root, with `--gpus 0`. N/A for site-packages/nvidia/cudnn/lib."
    )
    assert masked(f"{name}@{name}:/home/{name}/x {prose}", origin) == f"USER@HOST:/home/USER/x {prose}"


@pytest.mark.parametrize(
    ("user", "short"),
    [
        *((name, name) for name in ("jd", "gb", "dw", "104522", "4096", "a1234")),
        *((name, "asmith") for name in ("asmith@corp.acme.com", "CORP\\asmith", "CORP+asmith")),
        ("al.smith", "al_smith"),
    ],
)
def test_a_user_name_is_masked_in_file_names_but_not_in_figures(user, short):
    paths = "scratch/{0}_runs/{0}-cudnn.log --out runs/{0} {0}_out run-{0} '{0}.log' /data1/{0} {0}/x"
    figures = (
        " 104522 calls, 4096/104522, 4096-104522, -104522, 0.104522, 104522.5, 4096/s, 9 GB/s, dw[4096], "
        "1x4096x3, x.py:4096, seed=104522, 0x104522, :4096:8, int n = 4096;"
    )
    text = masked(paths.format(short) + figures, Origin(users=(user,), homes=(f"/home/{user}",)))
    assert text == paths.format("USER") + figures


@pytest.mark.parametrize("name", ["so", "sm", "tf", "in", "9", "64", "01"])
def test_a_technical_name_that_contains_a_user_name_is_not_changed(name):
    text = "lib/x86_64/libcudnn.so.9 a/b.so sm_90 tf.keras TF_CPP built-in repro/01-conv-forward.cpp"
    assert masked(text, Origin(users=(name,))) == text


@pytest.mark.parametrize("name", [*WORKLOAD_NAMES, *COMMANDS, "backward", "filter", "transfer"])
def test_a_user_named_like_a_workload_command_or_operation_does_not_mask_that_word(name):
    origin = Origin(users=(name,), homes=(f"/home/{name}",))
    assert masked(f"/home/{name}/x: `{name}` failed", origin) == f"/home/USER/x: `{name}` failed"


def test_roots_home_is_masked_only_at_the_start_of_a_path():
    origin = Origin(users=("root",), homes=("/root", "/"))
    assert masked("/root/.nv:/opt/root/lib:/rootfs", origin) == "/home/USER/.nv:/opt/root/lib:/rootfs"


def test_technical_text_that_nvidia_needs_is_not_changed():
    technical = (
        "cudnnSetConvolution2dDescriptor _ZN5cudnn3cnn5infer9Engine12E CUBLAS_WORKSPACE_CONFIG=:4096:8 "
        "GPU-8f6a1c2e-77aa-4b1c-9d3e-0123456789ab 9.10.2.21 max_tokens=512 tokenizer: fast "
        "Serial Number : N/A sm90_xmma_fprop_implicit_gemm_bf16bf16_bf16f32_f32_tilesize128x128x64"
    )
    logs = [path.read_text() for path in sorted(SAMPLES.glob("logs/*.log"))]
    for text in (technical, *logs):
        assert masked(text, MINE) == text


def test_processes_are_removed_from_nvidia_smi_even_with_line_breaks_in_their_commands():
    gpu = "GPU 00000000:0{}:00.0\n    Product Name : H100\n"
    processes = "    Processes\n        Process ID : 7\n            Name : python -c 'a\nb\n    c' --key x\n"
    text = (
        gpu.format(1) + processes + "    Capabilities\n        EGM : disabled\n" + gpu.format(2) + processes
    )
    cut = "    Processes : left out by stressgpu\n"
    assert without_processes(text) == text.replace(processes, cut)
