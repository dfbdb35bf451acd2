"""Two hosts, as network namespaces with names of their own."""

import contextlib
import os
import shutil
import subprocess
import sys

import pytest

import runcast
from support import trackers
from support.processes import TESTS, cli, only_run, script

JOB = """
    import os, time, runcast, torch.distributed as dist
    dist.init_process_group("gloo")
    run = runcast.Run("clearml wandb", delivery="later")
    run.log_metrics({"x": 1})
    while not dist.get_rank() and "node-1/cpu/percent" not in runcast.read(run.dir).system:
        time.sleep(0.1)
    dist.barrier()
    if dist.get_rank():
        os.kill(os.getpid(), 9)
    dist.barrier()
"""


@pytest.fixture
def nodes():
    names = [f"runcast{os.getpid()}-{number}" for number in range(2)]

    def ip(command):
        return subprocess.run(["ip", *command.split()], capture_output=True).returncode

    with contextlib.ExitStack() as undo:
        for name in names:
            if not shutil.which("ip") or ip(f"netns add {name}"):
                pytest.skip("this user cannot make network namespaces")
            undo.callback(ip, f"netns delete {name}")
        if ip(f"link add wire netns {names[0]} type veth peer name wire netns {names[1]}"):
            pytest.skip("this kernel has no veth")
        for number, name in enumerate(names):
            ip(f"-n {name} address add 10.9.0.{number + 1}/24 dev wire")
            ip(f"-n {name} link set wire up"), ip(f"-n {name} link set lo up")
        yield names


def on_both(nodes, source, project, *, shares_disk=True, **variables):
    """Returns the exit codes."""
    environ = {
        **os.environ,
        **variables,
        "PYTHONPATH": str(TESTS),
        "RUNCAST_PROJECT": project,
        "TEST_WAITS": "_run.session.TIMER_SECONDS=0.2 _store.rank_reports.BEAT_SECONDS=0.5",
        "MASTER_ADDR": "10.9.0.1",
        "MASTER_PORT": "29500",
        "GLOO_SOCKET_IFNAME": "wire",
        "WORLD_SIZE": "2",
        "LOCAL_RANK": "0",
    }
    job, named = script(source), 'hostname "$0" && exec "$@"'
    with contextlib.ExitStack() as stack:
        processes = []
        for rank, name in enumerate(nodes):
            inside = ("ip", "netns", "exec", name, "unshare", "--uts", "sh", "-c", named)
            command = [*inside, f"node-{rank}", sys.executable, job]
            own = {"RANK": str(rank), "RUNCAST_DIR": "runs" if shares_disk else f"runs{rank}"}
            processes.append(subprocess.Popen(command, env={**environ, **own}))
            stack.callback(processes[-1].kill)
        return [process.wait(200) for process in processes]


def test_a_node_with_no_shared_disk_reports_its_failure_through_the_mirror(
    nodes, project, tmp_path
):
    source = """
        import runcast, torch.distributed as dist
        dist.init_process_group("gloo")
        run = runcast.Run([])
        run.log_metrics({"x": 1})
        dist.barrier()
        if dist.get_rank():
            raise ValueError("no good")
        dist.barrier()
    """
    mirror = (tmp_path / "mirror").as_uri()
    assert on_both(nodes, source, project, shares_disk=False, RUNCAST_MIRROR=mirror) == [1, 1]
    [data] = runcast.read_runs(mirror)
    assert (data.status, data.error.headline) == ("failed", "rank 1 on node-1: ValueError: no good")


def test_each_node_has_its_load_and_a_killed_rank_its_host(nodes, project, servers):
    assert on_both(nodes, JOB, project) == [1, -9]
    data = only_run(project)
    assert data.error.headline.startswith("rank 1 on node-1: Killed: ")
    assert (data.status, data.errors[1].host) == ("failed", "node-0")
    cli("sync")
    titles = trackers.CLEARML.read(project).native.get_all_reported_scalars()
    assert "cpu_usage" in titles[":monitor:machine:node-1"]
    assert "system.cpu/l:node-1" in str([run.system for run in servers["wandb"].runs.values()])
