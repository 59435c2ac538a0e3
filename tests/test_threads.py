"""The command shares its machine: how many threads it has, how they wait, and whose settings count."""

import os
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest
import torch
from helpers import robustmed

from robustbench_med.core import threads
from robustbench_med.core.threads import thread_defaults, usable_cores
from robustbench_med.models.foreign.graphs import load_onnx

VARIABLES = (*threads._COUNT_VARIABLES, *threads._WAIT_VARIABLES)


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """A function that makes up a machine of 16 cores, with a process's groups and their files."""

    def make(memberships, files, allowed=16):
        for name, text in ({"own": memberships} | files).items():
            if text is not None:
                (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
                (tmp_path / name).write_text(text + "\n")
        monkeypatch.setattr(threads, "_CGROUPS", tmp_path)
        monkeypatch.setattr(threads, "_OWN_CGROUPS", tmp_path / "own")
        monkeypatch.setattr(os, "cpu_count", lambda: 16)
        monkeypatch.setattr(os, "sched_getaffinity", lambda process: set(range(allowed)), raising=False)

    return make


def version_1(quota):
    return {"cpu/cpu.cfs_quota_us": quota, "cpu/cpu.cfs_period_us": "100000"}


@pytest.mark.parametrize(
    ("memberships", "files", "allowed", "cores"),
    [
        ("0::/", {"cpu.max": "200000 100000"}, 16, 2),
        ("0::/", {"cpu.max": "250000 100000"}, 16, 3),
        ("0::/", {"cpu.max": "10000 100000"}, 16, 1),
        ("0::/", {"cpu.max": "800000 100000"}, 4, 4),
        ("0::/", {"cpu.max": "max 100000"}, 16, 16),
        ("0::/job/step", {"job/cpu.max": "300000 100000", "job/step/cpu.max": "500000 100000"}, 16, 3),
        ("0::/job", {"other/cpu.max": "100000 100000"}, 16, 16),
        ("3:memory:/\n2:cpu,cpuacct:/docker/hidden", version_1("400000"), 16, 4),
        ("2:cpu:/\n0::/", version_1("-1"), 16, 16),
        (None, {}, 6, 6),
    ],
)
def test_the_threads_follow_the_quota_and_the_affinity(machine, memberships, files, allowed, cores):
    machine(memberships, files, allowed)
    assert usable_cores() == cores
    assert thread_defaults({}).get("OMP_NUM_THREADS") == (str(cores) if cores < 16 else None)


@pytest.mark.parametrize("name", VARIABLES)
def test_what_the_user_has_set_stands(machine, name):
    machine("0::/", {"cpu.max": "200000 100000"})
    left = {"OMP_WAIT_POLICY", "GOMP_SPINCOUNT"} if name.endswith("THREADS") else {"OMP_NUM_THREADS"}
    assert thread_defaults({name: "8"}).keys() == left


def test_a_program_that_calls_a_command_keeps_its_environment(monkeypatch):
    for name in VARIABLES:
        monkeypatch.delenv(name, raising=False)
    robustmed("list", "corruptions")
    assert not os.environ.keys() & set(VARIABLES)


def test_onnx_runtime_has_torchs_threads_and_waits_like_them(monkeypatch):
    onnxruntime = pytest.importorskip("onnxruntime")
    monkeypatch.setattr(torch, "get_num_threads", lambda: 3)
    monkeypatch.setenv("OMP_WAIT_POLICY", "passive")
    opening = mock.Mock(wraps=onnxruntime.InferenceSession)
    monkeypatch.setattr(onnxruntime, "InferenceSession", opening)
    with pytest.raises(ValueError, match="not ONNX"):
        load_onnx(Path("missing.onnx"), torch.device("cpu"))
    _, options = opening.call_args.args
    assert options.intra_op_num_threads == 3
    assert options.get_session_config_entry("session.intra_op.allow_spinning") == "0"


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="it reads the report of GNU's OpenMP")
def test_the_command_sets_the_waiting_before_torch_loads():
    environment = {name: value for name, value in os.environ.items() if name not in VARIABLES}
    command = [sys.executable, "-m", "robustbench_med", "list", "corruptions"]
    environment["OMP_DISPLAY_ENV"] = "VERBOSE"
    report = subprocess.run(command, env=environment, capture_output=True, text=True, check=True).stderr
    assert "GOMP_SPINCOUNT = '1000'" in report
    assert "GOMP_SPINCOUNT = '300000'" not in report
