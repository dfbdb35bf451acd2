"""Samples of the machine's load."""

import json
import shutil
import subprocess
import time
from pathlib import Path

import pytest

import runcast
from runcast._machine import load
from runcast._machine.load import Machine
from support.processes import TESTS, only_run, python, script, wait_until


def test_a_sample_shows_the_work_since_the_last_one():
    machine = Machine(Path.cwd())
    before, started = machine.sample()["job/memory_gb"], (time.process_time(), time.monotonic())
    held = b"x" * (256 << 20)
    while time.process_time() < started[0] + 0.3:
        pass
    least = 100 * 0.25 / (time.monotonic() - started[1])
    sample = machine.sample()
    assert sample["job/memory_gb"] - before == pytest.approx(len(held) / 2**30, abs=0.1)
    assert (sample["job/cpu_percent"] > least / 2, 0 < sample["cpu/percent"] <= 100) == (True, True)
    assert {"disk/free_gb", "network/sent_mb_s", "memory/used_gb"} <= set(sample)


def test_samples_move_no_step_and_can_be_switched_off(monkeypatch):
    monkeypatch.setattr(load, "FIRST_PAUSE", 0.02)
    with runcast.Run([]) as quiet, runcast.Run([]) as run:
        with monkeypatch.context() as patch:
            patch.setenv("RUNCAST_SYSTEM", "off")
            quiet.log_hparams({})
        run.log_hparams({})
        wait_until(lambda: len(runcast.read(run.dir).system.get("memory/used_gb", ())) > 1)
    data = runcast.read(run.dir)
    assert (data.last_step, data.metrics, runcast.read(quiet.dir).system) == (None, {}, {})


@pytest.fixture
def driver(monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    pytest.importorskip("pynvml")
    if not (compiler := shutil.which("cc")):
        pytest.skip("the stand-in needs a C compiler")
    source = TESTS / "fixtures" / "nvml.c"
    subprocess.run(
        [compiler, "-shared", "-fPIC", "-w", "-o", "libnvidia-ml.so.1", source], check=True
    )


def test_gpus_are_read_through_nvidias_binding_from_a_stand_in_for_the_driver(driver):
    job = """
        import json, time, runcast
        from runcast._machine.load import describe_hardware
        print(json.dumps(describe_hardware(None)))
        with runcast.Run([]) as run:
            run.log_metrics({"x": 1}, 3)
            while not runcast.read(run.dir).system:
                time.sleep(0.02)
    """
    done = python(
        script(job), LD_LIBRARY_PATH=Path.cwd(), TEST_WAITS="_machine.load.FIRST_PAUSE=0.05"
    )
    gpus = {key: points[0] for key, points in only_run().system.items() if key.startswith("gpu/")}
    shared = {"memory_gb": 20, "memory_percent": 25, "power_w": 250.5}
    each = [{"percent": 90, **shared, "temperature_c": 61}, {**shared, "temperature_c": 62}]
    assert gpus == {f"gpu/{i}/{k}": (3, v) for i, gpu in enumerate(each) for k, v in gpu.items()}
    assert {key: value for key, value in json.loads(done.stdout).items() if "gpu" in key} == {
        "gpu_count": 2,
        "gpu_type": "NVIDIA H100, NVIDIA H100",
        "gpu_memory": "80GB, 80GB",
        "gpu_driver_version": "550.54",
        "gpu_driver_cuda_version": "12.4",
    }


@pytest.mark.parametrize("is_killed", [False, True])
def test_the_delivery_process_reads_the_machine_for_the_job(driver, is_killed):
    job = f"""
        import os, sys, psutil, runcast
        from support.processes import wait_until
        held = b"x" * (1 << 30)
        with runcast.Run("clearml") as run:
            run.log_metrics({{"x": 1}}, 3)
            os.environ["CUDA_VISIBLE_DEVICES"] = "1"
            if {is_killed}:
                [child] = (c for c in psutil.Process().children() if "-c" in c.cmdline())
                child.kill()
            wait_until(lambda: runcast.read(run.dir).system)
        print("pynvml" in sys.modules)
    """
    done = python(script(job), LD_LIBRARY_PATH=Path.cwd(), RUNCAST_DELIVERY="auto")
    system = only_run().system
    assert {key.split("/")[1] for key in system if key.startswith("gpu/")} == {"1"}
    assert system["job/memory_gb"][0][1] > 1
    assert is_killed or done.stdout == "False\n"


def test_only_the_jobs_gpus_count_and_a_faulty_one_hides_nothing_else(driver):
    seen_by = {"1": "1", "1, 0": "01", "GPU-2a": "1", "0,7,1": "0", "": "", "-1": "", "MIG-a": "01"}
    job = f"""
        import json
        from runcast._machine.gpus import Gpus
        found = {{"all": Gpus(None).describe()}}
        for names in {list(seen_by)}:
            numbers = "".join(sorted({{key.split("/")[1] for key in Gpus(names).sample()}}))
            found[names] = [numbers, Gpus(names).describe()["gpu_count"]]
        print(json.dumps(found))
    """
    found = json.loads(python(script(job), LD_LIBRARY_PATH=Path.cwd(), NVML_FAULTY=1).stdout)
    assert found.pop("all") == {
        "gpu_count": 2,
        "gpu_type": "NVIDIA H100, unknown",
        "gpu_memory": "80GB, unknown",
        "gpu_driver_version": "550.54",
        "gpu_driver_cuda_version": "12.4",
    }
    assert found == {names: [numbers, len(numbers)] for names, numbers in seen_by.items()}
