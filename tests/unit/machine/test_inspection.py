"""Tests the inspection of an installation, using a folder that imitates a machine's file system."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import msgspec
import pynvml
import pytest

from stressgpu.machine import cudnn_copies
from stressgpu.machine.inspection import driver, environment_variables, gpu_states, installation, jit_cache
from stressgpu.model.installation import Driver, GpuState, Installation, MemoryUser, WheelConflict
from stressgpu.model.machine import GIB, CudnnCopy
from tests.support.fake_files import SITE, put
from tests.support.fake_nvml import Part, failing, name_of

SYSTEM = "usr/lib/x86_64-linux-gnu"
CUDNN = "nvidia/cudnn/lib/libcudnn.so.9"
NODES = ("nvidiactl", "nvidia-uvm", "nvidia0", "nvidia1")
BANNER = "NVRM version: NVIDIA UNIX Open Kernel Module for x86_64  580.65.06  Release Build\nGCC 13.3.0\n"
XID = "4,7,99,-;NVRM: Xid (PCI:0000:3b:00): 48, an uncorrectable error\n SUBSYSTEM=pci\n"


@pytest.fixture
def root(tmp_path, monkeypatch):
    own = SimpleNamespace(path=[str(tmp_path / "own" / SITE)], prefix=str(tmp_path / "own"), base_prefix="")
    monkeypatch.setattr(cudnn_copies, "sys", own)
    monkeypatch.setattr(driver, "_query_libcuda", lambda: (None, None, False))
    for name in (*environment_variables._NAMES, "VIRTUAL_ENV", "CONDA_PREFIX"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    return tmp_path


def wheel(site, name, version, *files, text=""):
    record = [
        f"{file},sha256=x,{put(site / file, text).stat().st_size}" for file in (*files, "nvidia/__init__.py")
    ]
    put(site / f"{name}-{version}.dist-info/RECORD", "\n".join(record))


def linked(file, *names):
    put(file)
    for name in names:
        file.with_name(name).symlink_to(file.name)
    return file


def libraries(root, copy=None):
    found = installation(copy, root).libraries
    return {os.path.relpath(file.path, root): (file.name, file.version, file.origin) for file in found}


def with_driver(root, nodes=NODES, modules=("nvidia_uvm", "nvidia", "ext4")):
    put(root / "proc/driver/nvidia/version", BANNER)
    put(root / "proc/modules", "".join(f"{name} 1024 0 - Live 0x0\n" for name in modules))
    for node in nodes:
        put(root / "dev" / node)


def loader_supplies(monkeypatch, library, stub=False):
    monkeypatch.setattr(driver, "_query_libcuda", lambda: (str(library), 13000, stub))


def deny_access(monkeypatch, *names):
    """Patches os.access, because file permissions do not apply to root, who may be running the tests."""
    access = os.access
    monkeypatch.setattr(
        os, "access", lambda path, mode: access(path, mode) and not (mode & os.W_OK and path.name in names)
    )


def test_an_empty_machine_gives_unknowns(root):
    found = installation(None, root)
    assert found == Installation(driver=Driver(slept=found.driver.slept), cache=found.cache)


def test_a_working_driver_is_described_with_the_pci_bridges_of_each_gpu(root, monkeypatch):
    with_driver(root)
    loader_supplies(monkeypatch, root / SYSTEM / "libcuda.so.580.65.06")
    (root / "sys/bus/pci/devices").mkdir(parents=True)
    for place, vendor, kind in (
        ("0000:00:01.0/0000:3b:00.0", "0x10de", "0x030200"),
        ("0000:00:01.0/0000:3b:00.1", "0x10de", "0x040300"),
        ("0000:00:02.0", "0x8086", "0x030000"),
    ):
        folder = root / "sys/devices/pci0000:00" / place
        put(folder / "vendor", vendor), put(folder / "class", kind)
        (root / "sys/bus/pci/devices" / folder.name).symlink_to(folder)
    found = installation(None, root)
    assert found.driver == Driver(
        kernel_version="580.65.06",
        library=str(root / SYSTEM / "libcuda.so.580.65.06"),
        library_version="580.65.06",
        cuda_version=13000,
        cards=1,
        modules=("nvidia", "nvidia_uvm"),
        slept=found.driver.slept,
    )
    assert found.gpu_routes == ("0000:00:01", "0000:3b:00")


@pytest.mark.parametrize(
    ("nodes", "missing"),
    [
        (("nvidiactl", "nvidia-uvm", "nvidia5"), ()),
        (("nvidiactl", "nvidia0"), ("/dev/nvidia-uvm",)),
        ((), ("/dev/nvidiactl", "/dev/nvidia-uvm", "/dev/nvidia0")),
        (("dxg",), ()),
    ],
)
def test_a_device_node_is_reported_missing_only_if_cuda_needs_it(root, nodes, missing):
    with_driver(root, nodes)
    found = installation(None, root).driver
    assert (found.missing_nodes, found.wsl) == (missing, "dxg" in nodes)


@pytest.mark.parametrize(
    ("names", "denied"),
    [
        (["nvidia0"], ()),
        (["nvidia0", "nvidia1"], ("/dev/nvidia0", "/dev/nvidia1")),
        (["nvidiactl", "nvidia1"], ("/dev/nvidiactl",)),
    ],
)
def test_another_jobs_gpu_is_not_reported_as_inaccessible(root, monkeypatch, names, denied):
    with_driver(root)
    deny_access(monkeypatch, *names)
    assert installation(None, root).driver.barred_nodes == denied


def test_a_sandboxs_empty_module_list_is_unknown(root):
    with_driver(root, modules=())
    assert installation(None, root).driver.modules is None


@pytest.mark.parametrize(("asleep", "slept"), [(0, False), (600, True)])
def test_a_suspend_shows_as_a_gap_between_two_clocks(root, monkeypatch, asleep, slept):
    monkeypatch.setattr(time, "clock_gettime", lambda clock: 50 + asleep * (clock == time.CLOCK_BOOTTIME))
    assert installation(None, root).driver.slept is slept


@pytest.mark.parametrize(
    ("supplied", "compat"),
    [
        ("usr/local/cuda-13.0/compat/lib.real/libcuda.so.580.65.06", True),
        (f"{SYSTEM}/libcuda.so.580.65.06", True),
        (f"{SYSTEM}/libcuda.so.535.54.03", False),
    ],
)
def test_a_forward_compatibility_library_is_recognised_in_any_folder(root, monkeypatch, supplied, compat):
    put(root / "usr/local/cuda-13.0/compat/lib.real/libcuda.so.580.65.06")
    loader_supplies(monkeypatch, put(root / supplied))
    assert installation(None, root).driver.compat is compat


def test_every_library_is_listed_once_with_its_version_and_origin(root, monkeypatch):
    wheel(root / "own" / SITE, "nvidia_cudnn_cu12", "9.19.0.56", CUDNN, CUDNN.replace("nn.", "nn_ops."))
    wheel(root / "own" / SITE, "nvidia_cublas", "13.1.0.3", "nvidia/cu13/lib/libcublas.so.13")
    put(root / "conda/lib/libcudnn.so.8"), put(root / "conda/conda-meta/cudnn-8.9.7.29-h09_3.json")
    put(root / "conda/conda-meta/cudnn-frontend-1.2-h0_0.json")
    linked(root / SYSTEM / "libcudnn.so.9.14.0", "libcudnn.so.9", "libcudnn.so")
    linked(root / SYSTEM / "libcuda.so.580.65.06", "libcuda.so.1")
    put(root / "usr/local/cuda-12.4/lib64/stubs/libcuda.so")
    put(root / "opt/a/libcudnn.so.7.6.5"), put(root / "etc/ld.so.conf.d/a.conf", "# a\n/opt/a\n")
    put(root / "path/libcudart.so.12.4.127"), put(root / "path/libcurand.so.10")
    monkeypatch.setenv("CONDA_PREFIX", str(root / "conda"))
    monkeypatch.setenv("LD_LIBRARY_PATH", str(root / "path"))
    monkeypatch.setenv(
        "LD_PRELOAD", f"libm.so.6 {put(root / 'pre/libcudnn_graph.so.9.1.0')}:/gone/libcudnn.so.9"
    )
    assert libraries(root) == {
        f"own/{SITE}/{CUDNN}": ("cudnn", "9.19.0.56", "wheel"),
        f"own/{SITE}/nvidia/cu13/lib/libcublas.so.13": ("cublas", "13.1.0.3", "wheel"),
        "conda/lib/libcudnn.so.8": ("cudnn", "8.9.7.29", "conda"),
        f"{SYSTEM}/libcudnn.so.9.14.0": ("cudnn", "9.14.0", "system"),
        f"{SYSTEM}/libcuda.so.580.65.06": ("cuda", "580.65.06", "system"),
        "usr/local/cuda-12.4/lib64/stubs/libcuda.so": ("cuda", None, "system"),
        "opt/a/libcudnn.so.7.6.5": ("cudnn", "7.6.5", "system"),
        "path/libcudart.so.12.4.127": ("cudart", "12.4.127", "LD_LIBRARY_PATH"),
        "pre/libcudnn_graph.so.9.1.0": ("cudnn", "9.1.0", "LD_PRELOAD"),
    }


def test_a_cudnn_that_only_the_option_names_is_listed(root):
    copy = CudnnCopy(str(put(root / "archive/lib/libcudnn.so.9.3.0")))
    assert libraries(root, copy) == {"archive/lib/libcudnn.so.9.3.0": ("cudnn", "9.3.0", "named")}


def test_wheel_conflicts_are_found_in_the_environment_of_the_tested_cudnn(root):
    site = root / "theirs" / SITE
    wheel(site, "nvidia_cudnn_cu13", "9.19.0.56", CUDNN, text="first")
    wheel(site, "nvidia_cudnn_cu12", "9.10.2.21", CUDNN, text="installed last")
    wheel(site, "nvidia_cublas_cu11", "11.11.3.6", "nvidia/cublas/lib/libcublas.so.11")
    wheel(site, "nvidia_cublas_cu12", "12.9.1.4", "nvidia/cublas/lib/libcublas.so.12")
    for name in ("cupy_cuda12x", "cupy_cuda13x"):
        wheel(site, name, "14.0.0", "cupy/_core/core.cpython-312-x86_64-linux-gnu.so")
    copy = CudnnCopy(str(site / CUDNN))
    assert installation(None, root).clashes == ()
    assert installation(copy, root).clashes == (
        WheelConflict(folder=str(site), wheels=("cupy-cuda12x==14.0.0", "cupy-cuda13x==14.0.0")),
        WheelConflict(
            folder=str(site), wheels=("nvidia-cudnn-cu12==9.10.2.21", "nvidia-cudnn-cu13==9.19.0.56")
        ),
    )
    assert libraries(root, copy)[f"theirs/{SITE}/{CUDNN}"] == ("cudnn", "9.10.2.21", "wheel")


@pytest.mark.parametrize(
    ("folder", "stub", "kept"),
    [("driver", False, ["mpi", "driver"]), ("driver", True, ["mpi"]), (SYSTEM, False, ["mpi"])],
)
def test_a_clean_loader_path_keeps_the_driver_only_if_it_would_be_lost(root, monkeypatch, folder, stub, kept):
    put(root / "mpi/libmpi.so"), put(root / "parts/libcudnn_ops.so.9"), put(root / folder / "libcudnn.so.9")
    loader_supplies(monkeypatch, linked(root / folder / "libcuda.so.580.65.06", "libcuda.so.1"), stub)
    monkeypatch.setenv("LD_LIBRARY_PATH", ":".join(str(root / at) for at in ("parts", "mpi", folder)))
    assert installation(None, root).clean_loader_path == ":".join(str(root / at) for at in kept)


@pytest.mark.parametrize(
    ("workspace", "shown"), [(":4096:8", {}), (":16:8", {"CUBLAS_WORKSPACE_CONFIG": ":16:8"})]
)
def test_only_listed_variables_that_the_user_set_are_recorded(root, monkeypatch, workspace, shown):
    settings = {"CUDA_FORCE_PTX_JIT": "1", "CUDA_VISIBLE_DEVICES": ""}
    for name, value in {**settings, "CUDA_API_TOKEN": "x", "CUBLAS_WORKSPACE_CONFIG": workspace}.items():
        monkeypatch.setenv(name, value)
    assert installation(None, root).variables == settings | shown


def test_the_cache_is_inspected_but_never_created(root, monkeypatch):
    folder = root / "home/.nv/ComputeCache"
    cache = installation(None, root).cache
    assert (cache.path, cache.exists, cache.writable, folder.parent.exists()) == (
        str(folder),
        False,
        True,
        False,
    )
    folder.mkdir(mode=0o700, parents=True)
    cache = jit_cache.describe()
    assert (cache.exists, cache.owned, cache.mode, cache.writable) == (True, True, "drwx------", True)
    deny_access(monkeypatch, folder.name)
    monkeypatch.setattr(os, "geteuid", lambda: folder.stat().st_uid + 1)
    monkeypatch.setenv("CUDA_CACHE_DISABLE", "1")
    cache = jit_cache.describe()
    assert (cache.owned, cache.writable, cache.disabled) == (False, False, True)


def test_a_cache_path_below_a_file_is_not_writable(root, monkeypatch):
    monkeypatch.setenv("CUDA_CACHE_PATH", str(put(root / "file") / "cache"))
    cache = jit_cache.describe()
    assert (cache.path, cache.exists, cache.writable) == (str(root / "file/cache"), False, False)


@pytest.mark.parametrize(("text", "xids"), [(b"6,1,5,-;usb \xff\n", []), (b"\xff\n" + XID.encode(), [48])])
def test_the_kernel_log_is_read_without_waiting_for_more(root, text, xids):
    (root / "dev").mkdir()
    os.mkfifo(root / "dev/kmsg")
    with (root / "dev/kmsg").open("r+b", buffering=0) as kernel:
        kernel.write(text)
        assert [message.xid for message in installation(None, root).kernel_log] == xids


def test_a_substitute_for_the_kernel_log_is_not_reported_as_a_clean_log(root):
    log = put(root / "dev/kmsg")
    assert installation(None, root).kernel_log is None
    log.unlink()
    log.symlink_to(put(root / "dev/console", XID))
    assert installation(None, root).kernel_log is None


def test_unusual_names_files_and_variables_cause_no_error_and_can_be_stored(root, monkeypatch):
    unusual = root / os.fsdecode(b"caf\xe9 [1]")
    wheel(unusual / SITE, "nvidia_cudnn_cu12", "9.1.0.70", CUDNN)
    put(unusual / SITE / os.fsdecode(b"nvidia_cudnn_\xff.dist-info/RECORD"), f"\0,,\n{CUDNN}")
    (unusual / SITE / "cupy-1.dist-info/RECORD").mkdir(parents=True)
    (root / "loop").symlink_to("loop")
    (unusual / "libcudnn.so.8").symlink_to("libcudnn.so.8")
    put(root / "proc/driver/nvidia/version").write_bytes(b"\xff\xfe")
    put(root / "etc/ld.so.conf", "/a\0b\n/" + "x" * 5000)
    os.mkfifo(root / "proc/modules")
    impossible = f"{root}/{'x' * 5000}"
    monkeypatch.setenv(
        "LD_LIBRARY_PATH", f"::{unusual}:{root}/loop:{impossible}:{root}/etc/ld.so.conf:nvidia/a/lib"
    )
    monkeypatch.setenv("LD_PRELOAD", f"/ {impossible}/libcudnn.so.9")
    monkeypatch.setenv("VIRTUAL_ENV", str(unusual))
    monkeypatch.setenv("CONDA_PREFIX", impossible)
    monkeypatch.setenv("CUDA_CACHE_PATH", f"{unusual}/{impossible}")
    found = installation(None, root)
    assert msgspec.json.decode(msgspec.json.encode(found), type=Installation) == found
    assert [(file.path, file.version) for file in found.libraries] == [
        (f"{root}/caf\ufffd [1]/{SITE}/{CUDNN}", "9.1.0.70")
    ]
    assert len(found.clashes) == 1


PROBE = """
import json, sys
import msgspec
from stressgpu.machine.cudnn_copies import installed_copies
from stressgpu.machine.inspection import file_access, installation

copy = installed_copies()[0]
found = installation(copy)
print(json.dumps({
    "driver": msgspec.structs.asdict(found.driver),
    "own": [file.version for file in found.libraries if file.path == copy.library],
    "loaded": [*file_access.mapped_files("libcudnn"), *file_access.mapped_files("libnvidia-ml")]
    + [name for name in ("cupy", "stressgpu._core") if name in sys.modules],
}))
"""


@pytest.mark.parametrize(
    ("body", "version", "stub"), [("*v = 12040; return 0;", 12040, False), ("return 34;", None, True)]
)
def test_on_this_machine_only_the_driver_library_is_loaded(tmp_path, body, version, stub):
    library = tmp_path / "libcuda.so.550.54.14"
    source = f'extern "C" int cuDriverGetVersion(int* v) {{ {body} }}'
    subprocess.run(["c++", "-shared", "-x", "c++", "-", "-o", library], input=source, text=True, check=True)
    (tmp_path / "libcuda.so.1").symlink_to(library)
    environment = os.environ | {"LD_LIBRARY_PATH": str(tmp_path)}
    seen = json.loads(subprocess.check_output([sys.executable, "-c", PROBE], env=environment))
    libcuda = [seen["driver"][name] for name in ("library", "library_version", "cuda_version", "stub")]
    assert libcuda == [str(library), "550.54.14", version, stub]
    assert [own.partition(".")[0] for own in seen["own"]] == ["9"]
    assert seen["loaded"] == []


def process(pid, used):
    return SimpleNamespace(pid=pid, usedGpuMemory=used)


def test_each_gpu_and_mig_instance_has_its_memory_users_and_compute_mode(nvml_lists):
    me, gone = os.getpid(), 2**30
    busy = Part(
        0,
        MemoryInfo=SimpleNamespace(free=GIB),
        ComputeMode=pynvml.NVML_COMPUTEMODE_DEFAULT,
        ComputeRunningProcesses=[process(me, 2 * GIB)],
        GraphicsRunningProcesses=[process(gone, None), process(me, 2 * GIB)],
    )
    instance = Part(2, "MIG", MemoryInfo=SimpleNamespace(free=5 * GIB), ComputeRunningProcesses=[])
    split = Part(1, instances=[instance], ComputeMode=pynvml.NVML_COMPUTEMODE_EXCLUSIVE_PROCESS)
    nvml_lists(busy, split, Part(3), Part(4, error=pynvml.NVML_ERROR_NO_PERMISSION))
    name = Path("/proc/self/comm").read_text().split()[0]
    holders = MemoryUser(pid=me, name=name, bytes=2 * GIB), MemoryUser(pid=gone)
    assert gpu_states() == (
        GpuState(uuid=name_of(0), free_bytes=GIB, holders=holders, compute_mode="default"),
        GpuState(uuid=name_of(2, "MIG"), free_bytes=5 * GIB, holders=(), compute_mode="exclusive"),
        GpuState(uuid=name_of(3)),
    )


def test_without_nvml_there_are_no_states(monkeypatch):
    monkeypatch.setattr(pynvml, "nvmlInit", failing(pynvml.NVML_ERROR_DRIVER_NOT_LOADED))
    assert gpu_states() == ()
