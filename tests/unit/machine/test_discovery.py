"""Finding cuDNN, the host's spare memory and the GPUs to test, and reading a status."""

import sys
from types import SimpleNamespace

import pytest

from stressgpu.machine import cudnn_copies, host_memory
from stressgpu.machine.cudnn_copies import installed_copies, named_copy
from stressgpu.machine.errors import CallFailedError
from stressgpu.machine.host_memory import cgroup_headrooms
from stressgpu.model.errors import UsageError
from stressgpu.model.machine import CudnnCopy
from stressgpu.run.gpu_discovery import choose, shortfalls
from stressgpu.run.worker_messages import Found
from tests.support.event_builders import card
from tests.support.fake_files import SITE, put

WHEEL = f"{SITE}/nvidia/cudnn/lib"


def cublas_in(folder, major):
    return tuple(str(put(folder / f"{name}.so.{major}")) for name in ("libcublasLt", "libcublas"))


@pytest.mark.parametrize("named", ["", SITE, f"{SITE}/nvidia", WHEEL, f"{WHEEL}/libcudnn.so.9"])
def test_a_wheel_is_found_from_its_environment_its_folder_or_its_file(tmp_path, named):
    library, cublas = (
        put(tmp_path / WHEEL / "libcudnn.so.9"),
        cublas_in(tmp_path / SITE / "nvidia/cublas/lib", 12),
    )
    assert named_copy(tmp_path / named) == CudnnCopy(str(library), cublas)


def test_a_cuda_13_wheel_brings_its_own_cublas(tmp_path):
    put(tmp_path / WHEEL / "libcudnn.so.9")
    cublas = cublas_in(tmp_path / SITE / "nvidia/cu13/lib", 13)
    assert named_copy(tmp_path).cublas == cublas


@pytest.mark.parametrize("folder", ["lib", "lib64"])
def test_a_conda_environment_or_archive_keeps_cublas_beside_cudnn(tmp_path, folder):
    library, cublas = put(tmp_path / folder / "libcudnn.so.9"), cublas_in(tmp_path / folder, 12)
    assert named_copy(tmp_path) == CudnnCopy(str(library), cublas)


def test_half_a_cublas_is_not_used(tmp_path):
    put(tmp_path / WHEEL / "libcudnn.so.9")
    put(tmp_path / WHEEL / "libcublas.so.12")
    assert named_copy(tmp_path).cublas == ()


def test_a_link_is_followed_to_the_folder_of_the_sub_libraries(tmp_path):
    target = put(tmp_path / "real/cudnn/libcudnn.so.9.10.2")
    (tmp_path / "libcudnn.so.9").symlink_to(target)
    assert named_copy(tmp_path).library == named_copy(target.parent).library == str(target)


def test_version_9_is_preferred_to_an_older_one_beside_it(tmp_path):
    put(tmp_path / "libcudnn.so.8")
    library = put(tmp_path / "lib/libcudnn.so.9")
    assert named_copy(tmp_path).library == str(library)


@pytest.mark.parametrize("version", ["7", "8", "8.9.7", "10"])
def test_another_major_version_is_refused_by_name(tmp_path, version):
    library = put(tmp_path / f"lib/libcudnn.so.{version}")
    (tmp_path / "lib/libcudnn.so").symlink_to(library)
    for named in (tmp_path, library, tmp_path / "lib/libcudnn.so"):
        with pytest.raises(UsageError, match=f"this is cuDNN {version.split('.')[0]};"):
            named_copy(named)


def test_a_path_with_no_cudnn_is_refused(tmp_path):
    put(tmp_path / "libcudnn_ops.so.9")
    (tmp_path / "libcudnn.so.9").symlink_to(tmp_path / "gone")
    with pytest.raises(UsageError, match="holds no libcudnn"):
        named_copy(tmp_path)
    for missing in ("gone", "libcudnn.so.9"):
        with pytest.raises(UsageError, match="no such file"):
            named_copy(tmp_path / missing)


@pytest.fixture
def bare_system(tmp_path, monkeypatch):
    own = SimpleNamespace(
        path=["", str(tmp_path / "own" / SITE)], prefix=str(tmp_path / "own"), base_prefix=""
    )
    monkeypatch.setattr(cudnn_copies, "sys", own)
    monkeypatch.setattr(cudnn_copies, "_SYSTEM", ())
    for name in ("LD_LIBRARY_PATH", "VIRTUAL_ENV", "CONDA_PREFIX"):
        monkeypatch.delenv(name, raising=False)
    return tmp_path


def test_our_own_copy_comes_first_and_each_is_listed_once(bare_system, monkeypatch):
    folders = (f"own/{WHEEL}", "loader", f"venv/{WHEEL}", "conda/lib")
    libraries = [put(bare_system / folder / "libcudnn.so.9") for folder in folders]
    (bare_system / "alias").symlink_to(libraries[0].parent)
    monkeypatch.setenv(
        "LD_LIBRARY_PATH", ":".join(str(bare_system / at) for at in ("loader", "alias", "gone"))
    )
    monkeypatch.setenv("VIRTUAL_ENV", str(bare_system / "venv"))
    monkeypatch.setenv("CONDA_PREFIX", str(bare_system / "conda"))
    assert [copy.library for copy in installed_copies()] == list(map(str, libraries))


def test_neither_old_copies_nor_the_working_folder_are_offered(bare_system, monkeypatch):
    put(bare_system / "old/libcudnn.so.8")
    put(bare_system / "libcudnn.so.9")
    put(bare_system / "nvidia/cudnn/lib/libcudnn.so.9")
    monkeypatch.chdir(bare_system)
    monkeypatch.setenv("LD_LIBRARY_PATH", f":{bare_system / 'old'}:")
    assert installed_copies() == []


def limit_v2(root, group, limit, used, statistics=None):
    folder = root / "sys/fs/cgroup" / group
    put(folder / "memory.max", f"{limit}\n")
    put(folder / "memory.current", f"{used}\n")
    if statistics:
        put(folder / "memory.stat", statistics)


def limit_v1(root, group, limit, used):
    folder = root / "sys/fs/cgroup/memory" / group
    put(folder / "memory.limit_in_bytes", f"{limit}\n")
    put(folder / "memory.usage_in_bytes", f"{used}\n")
    put(folder / "memory.stat", "inactive_file 1\ntotal_active_file 2\ntotal_inactive_file 30\n")


def headrooms(root, membership):
    put(root / "proc/self/cgroup", membership)
    return list(cgroup_headrooms(root))


def test_cgroup_v2_limits_count_at_every_level_above_us(tmp_path):
    limit_v2(tmp_path, "slurm/job/step", "max", 100)
    limit_v2(tmp_path, "slurm/job", 1000, 100)
    limit_v2(tmp_path, "slurm", 5000, 4800)
    limit_v2(tmp_path, "slurm/other", 1, 0)
    assert headrooms(tmp_path, "0::/slurm/job/step\n") == [900, 200]


def test_cache_that_can_be_dropped_counts_as_room(tmp_path):
    limit_v2(tmp_path, "", 1000, 900, "anon 500\nactive_file 100\ninactive_file 300\ninactive_anon 7\n")
    assert headrooms(tmp_path, "0::/\n") == [400]


@pytest.mark.parametrize("controllers", ["memory", "cpu,memory"])
def test_cgroup_v1_reads_the_memory_controller_alone(tmp_path, controllers):
    limit_v1(tmp_path, "job:1", 1000, 400)
    limit_v1(tmp_path, "other", 1, 0)
    assert headrooms(tmp_path, f"5:cpuset:/other\n4:{controllers}:/job:1\n1:name=systemd:/other\n0::/\n") == [
        630
    ]


def test_a_container_that_sees_its_cgroup_as_the_root_finds_its_limit(tmp_path):
    limit_v1(tmp_path, "", 1000, 400)
    assert headrooms(tmp_path, "4:memory:/docker/abc\n") == [630]


def test_no_cgroup_means_no_limit(tmp_path):
    assert list(cgroup_headrooms(tmp_path)) == []
    assert headrooms(tmp_path, "0::/job\n") == []


@pytest.mark.parametrize(
    ("rooms", "expected"), [([], 500), ([sys.maxsize], 500), ([900, 200], 200), ([-5], 0)]
)
def test_available_memory_is_the_tightest_limit(monkeypatch, rooms, expected):
    monkeypatch.setattr(host_memory.psutil, "virtual_memory", lambda: SimpleNamespace(available=500))
    monkeypatch.setattr(host_memory, "cgroup_headrooms", lambda: rooms)
    assert host_memory.available_bytes() == expected


# GPU 1 is hidden, as by CUDA_VISIBLE_DEVICES.
VISIBLE = (card(0, uuid="GPU-ab12"), card(2, uuid="GPU-ab34"), card(3, uuid="GPU-cd56"))


@pytest.mark.parametrize(
    ("wanted", "indices"),
    [
        (None, [0, 2, 3]),
        (["2"], [2]),
        (["3", "0"], [0, 3]),
        (["GPU-ab34"], [2]),
        (["gpu-CD"], [3]),
        (["0", "GPU-ab12", "0"], [0]),
    ],
)
def test_gpus_are_chosen_by_their_own_index_or_uuid(wanted, indices):
    assert [gpu.index for gpu in choose(VISIBLE, wanted)] == indices


@pytest.mark.parametrize(
    ("name", "problem"),
    [("1", "no usable"), ("-1", "no usable"), ("GPU-ff", "no usable"), ("GPU-ab", "several")],
)
def test_a_name_that_picks_no_one_gpu_is_refused_with_the_choices(name, problem):
    with pytest.raises(UsageError, match=rf"{problem} GPU.*2 \(GPU-ab34\)"):
        choose(VISIBLE, ["0", name])


def test_with_no_gpu_at_all_the_choice_is_empty_and_not_a_wrong_call():
    assert choose((), ["0"]) == choose((), None) == ()


def test_an_index_chooses_every_mig_instance_of_its_card():
    instances = (card(0, uuid="MIG-a", mig=True), card(0, uuid="MIG-b", mig=True))
    assert choose([*instances, card(1)], ["0"]) == instances
    assert choose(instances, ["MIG-b"]) == instances[1:]


def mesh(count, exclusive=()):
    return [
        card(
            at,
            peers=tuple(f"GPU-{other}" for other in range(count) if other != at),
            exclusive=at in exclusive,
        )
        for at in range(count)
    ]


def test_no_two_gpus_pick_the_same_peer_in_any_round():
    rounds = list(zip(*(gpu.peers for gpu in choose(mesh(4), None)), strict=True))
    assert [len(set(peers)) for peers in rounds] == [4, 4, 4]


def test_a_peer_must_be_chosen_shareable_and_reachable():
    chosen = choose([*mesh(4, exclusive=[1]), card(4)], ["0", "1", "2", "4"])
    assert [gpu.peers for gpu in chosen] == [("GPU-2",), (), ("GPU-0",), ()]


@pytest.mark.parametrize("problems", [(), ("No driver.",)])
@pytest.mark.parametrize("everything", [False, True])
def test_no_gpu_is_a_shortfall_that_points_to_the_simulator(problems, everything):
    (short,) = shortfalls(Found((), None, problems), everything, None)
    assert (short.cause, short.message) == ("no-gpu", "No driver." if problems else "CUDA finds no GPU.")
    assert "--simulate" in short.next_step


@pytest.mark.parametrize(("expected", "count"), [(None, 0), (2, 0), (3, 0), (4, 1)])
def test_fewer_gpus_than_expected_is_a_shortfall(expected, count):
    assert len(shortfalls(Found(VISIBLE, "1", ()), True, expected)) == count


def test_an_unreachable_card_matters_only_when_every_gpu_was_wanted():
    found = Found(VISIBLE, "1", ("GPU 1 is gone.",))
    assert [short.message for short in shortfalls(found, True, None)] == ["GPU 1 is gone."]
    assert shortfalls(found, False, None) == []


@pytest.mark.parametrize("number", [3000, 3001, 3002, 3003, 3004, 3010, 3011, 3012])
def test_cudnns_refusals_of_a_case_mean_unsupported(number):
    assert CallFailedError("call", "CUDNN_STATUS_NOT_SUPPORTED", number).means_unsupported


@pytest.mark.parametrize("number", [3005, 3006, 3007, 3008, 3009])
def test_a_broken_installation_is_a_fault_though_named_not_supported(number):
    assert not CallFailedError("call", "CUDNN_STATUS_NOT_SUPPORTED_ARCH_MISMATCH", number).means_unsupported


@pytest.mark.parametrize(
    ("status", "number"),
    [
        ("CUDNN_STATUS_NOT_INITIALIZED", 1001),
        ("CUDNN_STATUS_BAD_PARAM", 2000),
        ("CUDNN_STATUS_INTERNAL_ERROR", 4000),
        ("CUDNN_STATUS_EXECUTION_FAILED", 5000),
        ("CUDNN_STATUS_NOT_SUPPORTED", None),
        ("CUBLAS_STATUS_ARCH_MISMATCH", 8),
        ("CUDA_ERROR_NOT_SUPPORTED", 801),
        ("cudaErrorUnknown", 3000),
    ],
)
def test_other_statuses_are_faults(status, number):
    assert not CallFailedError("call", status, number).means_unsupported


def test_cublas_not_supported_means_unsupported():
    assert CallFailedError("cublasGemmEx", "CUBLAS_STATUS_NOT_SUPPORTED", 15).means_unsupported
