"""Real processes that are killed, run out of disk, or meet each other."""

import resource
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import TINY, refusal, results, robustmed, stored, typed

from robustbench_med.core import tables
from robustbench_med.data import limits
from robustbench_med.models.classifier import NetworkClassifier
from robustbench_med.runs.folder import RunFolder

ON_CPU = ["--device", "cpu"]


@pytest.fixture
def sweep(checkpoint, monkeypatch, tmp_path):
    monkeypatch.setenv("ROBUSTMED_CACHE", str(tmp_path / "cache"))
    return [
        "evaluate",
        "--model",
        checkpoint,
        "--corruption",
        "shot,motion",
        "--size",
        128,
        *ON_CPU,
        "--json",
    ]


class Command:
    """A command in a new process. A fork could not train once the fake-CUDA tests have run in its parent."""

    def __init__(self, *args, file_limit=None):
        def prepare():
            signal.signal(signal.SIGINT, signal.SIG_DFL)  # a background job inherits it as ignored
            if file_limit:  # past it a write fails, as on a full disk
                resource.setrlimit(resource.RLIMIT_FSIZE, (file_limit, file_limit))

        self.process = subprocess.Popen(
            [sys.executable, "-B", "-m", "robustbench_med", *typed(args)],
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            preexec_fn=prepare,
        )

    def finish(self):
        """Its exit code, stdout and stderr."""
        stdout, stderr = self.process.communicate()
        return self.process.returncode, stdout, stderr

    def stop_at(self, pattern, signal_number):
        while not any(Path().glob(pattern)):
            assert self.process.poll() is None, self.finish()
            time.sleep(0.002)
        self.process.send_signal(signal_number)
        return self.finish()


def unbroken(sweep, monkeypatch):
    monkeypatch.setenv("ROBUSTMED_CACHE", "another cache")
    return robustmed(*sweep, "--out", "unbroken").stdout


@pytest.mark.slow
def test_a_sweep_killed_while_caching_and_interrupted_later_ends_the_same(sweep, monkeypatch):
    Command(*sweep, "--out", "run").stop_at("cache/images/*/.pixels.u8.partial", signal.SIGKILL)
    Command(*sweep, "--out", "run").stop_at("run/cells/*shot_noise-1*.parquet", signal.SIGKILL)
    code, _, said = Command(*sweep, "--out", "run").stop_at("run/cells/*shot_noise-4*.parquet", signal.SIGINT)
    assert "same command to resume" in said
    assert code == 130
    kept = len(RunFolder(Path("run")).cell_paths())
    finished = robustmed(*sweep, "--out", "run")
    assert 5 <= kept < 11
    assert f"{kept} reused" in finished.stderr
    assert finished.stdout == unbroken(sweep, monkeypatch)


@pytest.mark.slow
def test_two_processes_share_a_cache_and_never_corrupt_a_run(sweep, monkeypatch):
    commands = [Command(*sweep, "--out", "run") for _ in range(2)]
    outcomes = [command.finish() for command in commands]
    expected = unbroken(sweep, monkeypatch)
    assert any(code == 0 for code, _, _ in outcomes)
    for code, stdout, stderr in outcomes:
        assert (code, stdout) == (0, expected) or (code == 2 and "Another process" in stderr)


@pytest.mark.slow
def test_a_full_disk_is_a_clear_error_and_loses_nothing(sweep, folders, monkeypatch):
    def fails(*args, limit, naming):
        code, _, said = Command(*args, file_limit=limit).finish()
        last = said.splitlines()[-1]
        assert (code, last.startswith("Error:"), naming in last) == (2, True, True), said

    fails(*sweep, "--out", "run", limit=100_000, naming="pixels.u8")
    robustmed(*sweep[:3], "--size", 128, *ON_CPU, "--out", "run")
    fails(*sweep, "--out", "run", limit=2000, naming="run/")
    assert len(stored("run")) == 1
    assert robustmed(*sweep, "--out", "run").stdout == unbroken(sweep, monkeypatch)
    train = [
        "train",
        *TINY,
        "--size",
        128,
        "--input-size",
        32,
        "--data",
        folders,
        "--epochs",
        1,
        "--out",
        "model",
    ]
    fails(*train, limit=100_000, naming="model.resume")
    assert not list(Path().glob("model*"))


def short_of_memory(monkeypatch, most, training=False):
    inputs = NetworkClassifier.inputs

    def limited(self, images):
        if len(images) > most and self.network.training == training:
            raise torch.OutOfMemoryError
        return inputs(self, images)

    monkeypatch.setattr(NetworkClassifier, "inputs", limited)


def test_out_of_memory_halves_the_batch_of_a_sweep(checkpoint, monkeypatch):
    command = ["evaluate", "--model", checkpoint, "--sigma", 0.1, "--out"]
    robustmed(*command, "roomy")
    short_of_memory(monkeypatch, 20)
    assert robustmed(*command, "tight").stderr.count("Out of device memory") == 2
    for slot, probabilities in stored("roomy").items():
        np.testing.assert_allclose(stored("tight")[slot], probabilities, atol=1e-5)
    short_of_memory(monkeypatch, 0)
    assert "single image" in refusal(*command, "none")


def test_out_of_memory_halves_the_batch_of_an_adaptation(checkpoint, monkeypatch):
    short_of_memory(monkeypatch, 8)
    (row,) = results("evaluate", "--model", checkpoint, "--adapt", "batch-norm")
    assert row["adapted"]
    assert row["accuracy"] > 0.6


@pytest.mark.slow
def test_out_of_memory_splits_the_batch_of_a_training(folders, monkeypatch):
    short_of_memory(monkeypatch, 8, training=True)
    assert (
        "8 images at a time"
        in robustmed("train", *TINY, "--data", folders, "--epochs", 6, "--out", "model").stderr
    )
    assert results("evaluate", "--model", "model")[0]["accuracy"] > 0.8


def test_input_past_a_limit_is_refused(folders, monkeypatch):
    monkeypatch.setattr(limits, "MAX_IMAGES", 100)
    assert "the limit is 100" in refusal("audit", folders)
    with Path("huge.csv").open("wb") as file:
        file.truncate(tables.MAX_BYTES + 1)
    assert "limit for a table" in refusal("score", "huge.csv")
    pd.DataFrame(np.eye(1001)[:2]).add_prefix("prob_").assign(label=0).to_csv("wide.csv", index=False)
    assert "1,000 classes" in refusal("score", "wide.csv")
    assert "is 3-D" in refusal("audit", "organmnist3d")


def test_a_cache_that_would_not_fit_is_refused_before_decoding(folders, monkeypatch):
    monkeypatch.setattr(limits.shutil, "disk_usage", lambda _: type("Usage", (), {"free": 10**9}))
    assert "need 3.0 GB" in refusal("audit", folders, "--size", 2048)
