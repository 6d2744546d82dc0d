"""Real Slurm and munge: two nodes with two make-believe GPUs each, in a network namespace with loopback only."""

import os
import stat
import subprocess
from contextlib import ExitStack, contextmanager

from scripts.private_engine import daemon, wait_until

_CONFIGURATION = """\
ClusterName=tests
SlurmctldHost=localhost(127.0.0.1)
SlurmUser=root
AuthType=auth/munge
AuthInfo=socket={folder}/munge.sock,cred_expire=10
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/%n
SlurmctldPidFile={folder}/controller.pid
SlurmdPidFile={folder}/%n.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
DefMemPerCPU=500
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0
ReturnToService=2
GresTypes=gpu
NodeName=n1 NodeHostname=localhost NodeAddr=127.0.0.1 Port=16821 CPUs=8 RealMemory=16000 Gres=gpu:a100:2
NodeName=n2 NodeHostname=localhost NodeAddr=127.0.0.1 Port=16822 CPUs=8 RealMemory=16000 Gres=gpu:a100:2
PartitionName=gpu Nodes=n1,n2 Default=YES MaxTime=INFINITE State=UP
PartitionName=second Nodes=n2 MaxTime=INFINITE State=UP
"""


@contextmanager
def loopback_namespace():
    """Yields the prefix that runs a command in it."""
    name = f"envbuild-{os.urandom(3).hex()}"
    subprocess.run(["ip", "netns", "add", name], check=True)
    try:
        subprocess.run(["ip", "-n", name, "link", "set", "lo", "up"], check=True)
        subprocess.run(["ip", "-n", name, "addr", "add", "127.0.0.2/8", "dev", "lo"], check=True)  # for getaddrinfo
        yield ["nsenter", f"--net=/run/netns/{name}"]
    finally:
        subprocess.run(["ip", "netns", "delete", name], check=True)


@contextmanager
def slurm_cluster(folder):
    """Yields the prefix that runs a command on the login node."""
    for name in ("state", "n1", "n2"):
        (folder / name).mkdir(parents=True)
    (folder / "key").write_bytes(os.urandom(1024))
    (folder / "key").chmod(0o600)
    for index in range(4):
        os.mknod(folder / f"gpu{index}", stat.S_IFCHR | 0o666, os.makedev(1, 3))
    (folder / "slurm.conf").write_text(_CONFIGURATION.format(folder=folder))
    cards = (("n1", "0-1"), ("n2", "2-3"))
    (folder / "gres.conf").write_text(
        "".join(f"NodeName={n} Name=gpu Type=a100 File={folder}/gpu[{r}]\n" for n, r in cards)
    )
    with ExitStack() as running:
        inside = [*running.enter_context(loopback_namespace()), "env", f"SLURM_CONF={folder}/slurm.conf"]
        files = [f"--{kind}-file={folder}/{kind}" for kind in ("key", "pid", "seed")]
        running.enter_context(
            daemon(["munged", "--foreground", "--force", f"--socket={folder}/munge.sock", *files], folder / "log")
        )
        wait_until((folder / "munge.sock").exists, "munged")
        for command in (["slurmctld", "-D", "-c"], ["slurmd", "-D", "-N", "n1"], ["slurmd", "-D", "-N", "n2"]):
            running.enter_context(daemon([*inside, *command], folder / "log"))

        def idle():
            return (
                subprocess.run([*inside, "sinfo", "-hN", "-p", "gpu", "-o", "%T"], capture_output=True).stdout.split()
                == [b"idle"] * 2
            )

        wait_until(idle, "Slurm's nodes")
        yield inside
