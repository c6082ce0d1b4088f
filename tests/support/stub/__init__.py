"""Builds and controls a stub library that replaces cuDNN and the driver."""

import ctypes
import functools
import os
import shlex
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

# The sizes that stub_cudnn.cpp reports.
WORKSPACE, RESERVE, STATES, WEIGHTS = 1024, 2048, 512, 4096


class Call(NamedTuple):
    name: str
    arguments: dict[str, int]


def include_folders():
    """Returns the folders of NVIDIA's headers: wheels first, then a CUDA toolkit, as in CMakeLists.txt."""
    wheels = ("cudnn", "cuda_runtime", "cuda_nvcc", "cu13")
    roots = [Path(entry, "nvidia", wheel) for wheel in wheels for entry in sys.path]
    roots += [Path(toolkit) for toolkit in (os.environ.get("CUDA_HOME"), "/usr/local/cuda") if toolkit]
    return [root / "include" for root in roots if (root / "include").is_dir()]


@functools.cache
def build(folder):
    target = folder / "libstub_cudnn.so"
    compiler = shlex.split(os.environ.get("CXX") or "c++")
    # The GNU dialect lets a variadic macro drop its comma.
    flags = ["-std=gnu++17", "-shared", "-fPIC", "-pthread"]
    flags += [f"-isystem{include}" for include in include_folders()]
    subprocess.run([*compiler, *flags, Path(__file__).with_name("stub_cudnn.cpp"), "-o", target], check=True)
    return Stub(target)


def fresh_stub(tmp_path_factory):
    stub = build(tmp_path_factory.getbasetemp())
    stub.reset()
    return stub


class Stub:
    def __init__(self, path):
        self.path = str(path)
        # PyDLL keeps the GIL, so held() can only be true if the waiting call released the GIL.
        self._library = ctypes.PyDLL(self.path)
        self._library.stub_log.restype = ctypes.c_char_p
        self._library.stub_held.restype = ctypes.c_bool

    def reset(self):
        self._library.stub_reset()

    def set_version(self, version):
        self._library.stub_set_version(ctypes.c_size_t(version))

    def fail(self, index, status, text=b""):
        """Fails the call that will be at this index in calls()."""
        self._library.stub_fail(ctypes.c_long(index), status, text)

    def fail_next(self, call, status):
        """Fails the next call that has this name."""
        self._library.stub_fail_next(call.encode(), status)

    def slow_down(self, call, milliseconds):
        self._library.stub_slow_down(call.encode(), milliseconds)

    def hold(self, wanted):
        """Makes the next call wait, for a few seconds at most, until this is switched off."""
        self._library.stub_hold(ctypes.c_bool(wanted))

    def held(self):
        return self._library.stub_held()

    def run_host_function(self):
        """Runs the host function that was queued last. Each may be run only once."""
        self._library.stub_run_host_function()

    def calls(self):
        """Returns every call that returned a status since the last reset."""
        rows = (line.split("|") for line in self._library.stub_log().decode().splitlines())
        return [
            Call(name, dict(zip(keys.replace(",", " ").split(), map(int, values.split()), strict=True)))
            for name, keys, values in rows
        ]

    def objects(self):
        """Returns two sorted lists: the ids of the objects created, and of those destroyed."""
        calls = self.calls()
        return tuple(
            sorted(call.arguments[key] for call in calls if call.arguments.get(key))
            for key in ("created", "destroyed")
        )
