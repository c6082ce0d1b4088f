"""Starts a real three-node Slurm cluster on this machine, isolated in its own namespaces.

The cluster has its own network, processes, configuration, munge key and state. When its first process
exits, all of its other processes are killed.
"""

import contextlib
import os
import shlex
import shutil
import subprocess
import tempfile
from pathlib import Path

from tests.support.cli_runner import wait_until

NODES = ("gpu1", "gpu2", "gpu3")
_PATH = "/usr/sbin:/usr/bin:/sbin:/bin"
_CLIENTS = ("sbatch", "squeue", "sinfo", "scancel", "sacct", "scontrol")
_UNSHARE = ("unshare", "--net", "--uts", "--pid", "--fork", "--kill-child", "--mount-proc")
_CONFIGURATION = """\
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmUser=root
AuthInfo=socket={home}/munge.socket
StateSaveLocation={home}/state
SlurmctldPidFile={home}/slurmctld.pid
SlurmdSpoolDir={home}/spool-%n
SlurmdPidFile={home}/%n.pid
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0,sched_interval=1
SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MailProg=/bin/true
GresTypes=gpu
NodeName=DEFAULT CPUs=2 RealMemory=1000 Gres=gpu:made_up:2
NodeName=gpu1 NodeHostname=localhost NodeAddr=127.0.0.1 Port=17001
NodeName=gpu2 NodeHostname=localhost NodeAddr=127.0.0.1 Port=17002
NodeName=gpu3 NodeHostname=localhost NodeAddr=127.0.0.1 Port=17003
PartitionName=main Nodes=ALL Default=YES
PartitionName=brief Nodes=ALL MaxTime=1
PartitionName=first Nodes=gpu1
"""
# Without a second address on lo, Slurm's look-up of 127.0.0.1 fails.
_START = """
hostname localhost && ip link set lo up && ip address add 127.0.0.2/8 dev lo || exit
munged --foreground --force --key-file=$PWD/munge.key --socket=$PWD/munge.socket \\
    --pid-file=$PWD/munge.pid --seed-file=$PWD/munge.seed &
until [ -S munge.socket ]; do sleep 0.05; done
slurmctld -D &
for node; do slurmd -D -N $node & done
read -r _  # wait until the parent closes standard input
"""


def why_no_slurm():
    """Returns why the cluster cannot be started on this machine, or None if it can."""
    needed = (*_CLIENTS, "slurmctld", "slurmd", "munged", "ip", "unshare", "nsenter")
    if missing := [name for name in needed if not shutil.which(name, path=_PATH)]:
        return f"{missing[0]} is not installed; on Debian, install slurm-wlm, munge and iproute2"
    if os.geteuid() or subprocess.run([*_UNSHARE, "true"], env={"PATH": _PATH}).returncode:
        return "Slurm is started in namespaces of its own, which needs root"
    return None


class Cluster:
    """Runs Slurm commands on the cluster. `bin` has a wrapper for each, which enters its network."""

    def __init__(self, home):
        self.bin, self._log = home / "bin", home / "log"

    def __call__(self, name, *arguments, check=True):
        done = subprocess.run([self.bin / name, *arguments], capture_output=True, text=True)
        assert not (check and done.returncode), done.stderr
        return done.stdout

    def queue(self):
        """Returns the state of each job that has not ended, by its id."""
        return dict(line.split() for line in self("squeue", "--noheader", "--format=%i %T").splitlines())

    def wait_until_idle(self, check=True):
        def states():
            assert "fatal:" not in (log := self._log.read_text()), log
            return self("sinfo", "--noheader", "--Node", "--partition=main", "--format=%T", check=check)

        wait_until(lambda: states().split() == ["idle"] * len(NODES), "Slurm's nodes")


def _write_clients(home, pid):
    (home / "bin").mkdir()
    enter = ["/usr/bin/env", f"SLURM_CONF={home}/slurm.conf", shutil.which("nsenter", path=_PATH)]
    for name in _CLIENTS:
        command = shlex.join([*enter, f"--net=/proc/{pid}/ns/net", shutil.which(name, path=_PATH)])
        (home / "bin" / name).write_text(f'#!/bin/sh\nexec {command} "$@"\n')
        (home / "bin" / name).chmod(0o755)


@contextlib.contextmanager
def three_nodes():
    with tempfile.TemporaryDirectory(prefix="slurm-") as name:  # a socket's path must be short
        home = Path(name)
        (home / "slurm.conf").write_text(_CONFIGURATION.format(home=home))
        for device in ("card0", "card1"):
            (home / device).touch()
        (home / "gres.conf").write_text(f"Name=gpu Type=made_up File={home}/card[0-1]\n")
        (home / "munge.key").write_bytes(os.urandom(128))
        (home / "munge.key").chmod(0o400)
        command = [*_UNSHARE, "sh", "-c", _START, "sh", *NODES]
        environment = {"PATH": _PATH, "SLURM_CONF": str(home / "slurm.conf")}
        with (
            (home / "log").open("w") as log,
            subprocess.Popen(
                command, cwd=home, env=environment, stdin=subprocess.PIPE, stdout=log, stderr=log
            ) as first,
        ):
            wait_until(lambda: (home / "munge.socket").exists() or first.poll() is not None, "munge")
            assert first.poll() is None, (home / "log").read_text()
            _write_clients(home, first.pid)
            cluster = Cluster(home)
            cluster.wait_until_idle(check=False)
            yield cluster
