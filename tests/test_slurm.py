"""A sweep on a real SLURM cluster, which has one node and lives on loopback for one test."""

import getpass
import ipaddress
import os
import shutil
import signal
import socket
import subprocess
import time
from contextlib import ExitStack

import psutil
import pytest
import submitit
from helpers import assert_same_run

import rlnb

pytestmark = pytest.mark.integration

# With NoInAddrAny, the daemons listen at the address of the host's name alone.
CONFIG = """
ClusterName=test
SlurmctldHost={host}({address})
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
SlurmUser={user}
SlurmdUser={user}
AuthInfo=socket={home}/munge.socket,cred_expire=5
StateSaveLocation={home}/state
SlurmdSpoolDir={home}/spool
SlurmctldPidFile={home}/slurmctld.pid
SlurmdPidFile={home}/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
KillWait=10
SchedulerParameters=sched_interval=1,batch_sched_delay=0
SlurmdParameters=config_overrides
NodeName={host} NodeAddr={address} CPUs=1
PartitionName=all Nodes=ALL Default=YES
"""


def call(*command):
    return subprocess.run(command, capture_output=True, text=True, timeout=60).stdout.strip()


def wait_until(condition, explain, seconds=180):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, explain()
        time.sleep(0.2)


@pytest.fixture
def slurm(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("PATH", f"{os.environ['PATH']}:/usr/sbin")
    host = socket.gethostname()
    missing = [x for x in ("munged", "slurmctld", "slurmd", "sbatch") if not shutil.which(x)]
    if missing or not ipaddress.ip_address(address := socket.gethostbyname(host)).is_loopback:
        give_up = pytest.fail if os.environ.get("CI") else pytest.skip
        give_up(f"This needs {missing or 'a host name that resolves to loopback'}.")
    home = tmp_path_factory.mktemp("slurm")
    with socket.create_server((address, 0)) as one, socket.create_server((address, 0)) as other:
        ports = one.getsockname()[1], other.getsockname()[1]
    facts = {"host": host.split(".")[0], "address": address, "user": getpass.getuser()}
    (home / "slurm.conf").write_text(CONFIG.format(home=home, ports=ports, **facts))
    monkeypatch.setenv("SLURM_CONF", str(home / "slurm.conf"))
    (home / "munge.key").write_bytes(os.urandom(128))
    (home / "munge.key").chmod(0o600)
    files = [f"--{x}-file={home}/munge.{x}" for x in ("key", "pid", "seed")]

    with ExitStack() as stack:
        log = stack.enter_context((home / "log").open("w"))

        def start(*command):
            daemon = subprocess.Popen(command, cwd=home, stdout=log, stderr=log)
            stack.callback(daemon.wait)
            stack.callback(daemon.terminate)
            return psutil.Process(daemon.pid)

        explain = (home / "log").read_text
        start("munged", "--foreground", "--force", f"--socket={home}/munge.socket", *files)
        wait_until((home / "munge.socket").exists, explain, 30)
        daemons = start("slurmctld", "-D"), start("slurmd", "-D")
        wait_until(lambda: call("sinfo", "--noheader", "--format=%t") == "idle", explain, 60)
        listening = [x for d in daemons for x in d.net_connections() if x.status == "LISTEN"]
        assert {x.laddr.ip for x in listening} == {address}
        stack.callback(wait_until, lambda: not call("squeue", "--noheader"), explain)
        stack.callback(call, "scancel", "--partition=all")
        # This cluster keeps no accounts, so submitit would wait for ever for a job that was lost.
        before = signal.signal(signal.SIGALRM, lambda *_: pytest.fail(explain()))
        stack.callback(signal.signal, signal.SIGALRM, before)
        stack.callback(signal.alarm, 0)
        signal.alarm(300)
        yield


def test_a_requeued_job_loses_nothing(slurm, tmp_path):
    rows = tmp_path / "rows"

    def requeue(run, row):  # Then it holds the job in mid-run, until SLURM kills it.
        if os.environ.get("SLURM_RESTART_COUNT"):
            with rows.open("a") as file:
                print(run.step, file=file)
        elif run.seed == 1 and run.step >= 192:
            if run.step == 192:
                subprocess.run(["scontrol", "requeue", os.environ["SLURM_JOB_ID"]], check=True)
            time.sleep(120)

    env = rlnb.probes.RandomGoal()
    learner = rlnb.PPO(num_envs=8, rollout_steps=8, hidden=(8,), epochs=1, minibatches=1)
    settings = {"steps": 384, "seeds": 2, "together": 2, "progress": False}
    executor = submitit.AutoExecutor(tmp_path / "logs", cluster="slurm")
    executor.update_parameters(timeout_min=15)
    options = {"dir": tmp_path / "sweep", "executor": executor, "callbacks": requeue}
    study = rlnb.sweep(env, learner, **settings, **options)
    assert rows.read_text().split() == ["256", "256", "320", "320", "384", "384"]
    alone = rlnb.sweep(env, learner, **settings)
    for number, pair in enumerate(zip(study.runs, alone.runs, strict=True)):
        assert_same_run(*pair, tmp_path / str(number))
