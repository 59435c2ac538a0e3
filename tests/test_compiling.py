"""Compiled networks: when they are chosen, and that they never give another figure than the plain ones."""

import logging
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import TINY_STUDY, bright_or_dark, brightness_model, robustmed, stored
from torch import nn

import robustbench_med as rm
from robustbench_med.compute import compiling
from robustbench_med.compute.compiling import CompiledNetwork
from robustbench_med.compute.devices import inference
from robustbench_med.evaluation import when_to_compile

pytestmark = pytest.mark.filterwarnings("ignore")
CPU = torch.device("cpu")
SWEEP = {"corruption": "shot", "severity": 1, "limit": 10, "batch_size": 4, "device": "cpu"}


@pytest.fixture
def compiled_batches(monkeypatch):
    """Stands in for the compiler. For each compilation, it lists the sizes of the batches that it gets."""
    compilations = []

    def compile_frozen(network, device):
        sizes = []
        compilations.append(sizes)
        return lambda inputs: sizes.append(len(inputs)) or network(inputs)

    monkeypatch.setattr(compiling, "compile_frozen", compile_frozen)
    return compilations


@pytest.fixture
def notes(caplog):
    caplog.set_level(logging.INFO, "robustbench_med")
    return caplog


def small_network():
    torch.manual_seed(0)
    layers = nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten()
    return nn.Sequential(*layers, nn.Dropout(0.3), nn.Linear(4, 3)).eval()


def evaluated(model, data, out, **options):
    rm.evaluate(model, data, out=out, **SWEEP | options)
    return np.stack(list(stored(out).values()))


def test_it_compiles_once_and_a_last_short_batch_runs_plainly(checkpoint, compiled_batches):
    plain = evaluated(checkpoint, None, "plain")
    assert compiled_batches == []  # the sweep is short
    np.testing.assert_array_equal(evaluated(checkpoint, None, "compiled", compile=True), plain)
    assert compiled_batches == [[4, 4, 4, 4]]
    evaluated(checkpoint, None, "compiled", compile=True)
    assert len(compiled_batches) == 1  # every cell was stored


def test_by_default_the_work_decides(checkpoint, compiled_batches, monkeypatch, notes):
    monkeypatch.setattr(when_to_compile, "_FEWEST_PASSES", 0)
    evaluated(checkpoint, None, "little-work")
    monkeypatch.setattr(when_to_compile, "_FLOPS_OF_A_THREAD", 1)
    evaluated(checkpoint, None, "declined", compile=False)
    robustmed("evaluate", "--model", checkpoint, "--limit", 10, "--no-compile", "--device", "cpu")
    evaluated(checkpoint, None, "bf16", precision="bf16")
    assert compiled_batches == []
    assert "in bf16 that would round differently" in notes.text
    evaluated(checkpoint, None, "much-work")
    assert len(compiled_batches) == 1


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"adapt": "batch-norm"}, "--adapt changes"),
        ({"adapt": "tent"}, "--adapt changes"),
        ({"mc_dropout": 2}, "--mc-dropout draws"),
        ({}, "it has hooks"),
    ],
)
def test_a_network_that_changes_or_is_watched_runs_plainly(folders, compiled_batches, notes, options, reason):
    network = small_network()
    if not options:
        network[0].register_forward_hook(lambda *_: None)
    evaluated(network, folders, "run", size=32, compile=True, **options)
    assert compiled_batches == []
    assert f"runs without compiling: {reason}" in notes.text


class WithoutLength(nn.Module):
    """It has no truth value, like the wrapper that `torch.compile` puts around most modules."""

    def __init__(self):
        super().__init__()
        self._orig_mod = small_network()

    def __len__(self):
        raise TypeError("Net does not support len()")

    def forward(self, inputs):
        return self._orig_mod(inputs)


def test_a_module_that_its_user_has_compiled_runs_as_it_is(folders, compiled_batches, notes):
    plain = evaluated(small_network(), folders, "plain", size=32)
    np.testing.assert_array_equal(evaluated(WithoutLength(), folders, "own", size=32, compile=True), plain)
    assert compiled_batches == []
    assert "it has been through torch.compile already" in notes.text


def test_a_diffusion_model_runs_plainly_beside_one_that_compiles(checkpoint, simplex, compiled_batches):
    said = robustmed("evaluate", "--model", checkpoint, simplex, "--limit", 10, "--compile").stderr
    assert "Compiling tiny" in said
    assert "simplex runs without compiling" in said
    assert len(compiled_batches) == 1


def no_compiler(network, device):
    raise RuntimeError("No working C++ compiler found")


@pytest.mark.parametrize(
    ("compiler", "reason"),
    [
        (no_compiler, "it cannot be compiled here (No working C++ compiler found)"),
        (lambda network, device: lambda inputs: network(inputs) + 0.01, "not shown to equal"),
        (lambda network, device: lambda inputs: network(inputs) * torch.nan, "not shown to equal"),
    ],
)
def test_a_failed_compilation_leaves_the_plain_figures(checkpoint, monkeypatch, notes, compiler, reason):
    monkeypatch.setattr(compiling, "compile_frozen", compiler)
    plain = evaluated(checkpoint, None, "plain")
    np.testing.assert_array_equal(evaluated(checkpoint, None, "compiled", compile=True), plain)
    assert notes.text.count(reason) == 1


def test_weights_that_change_are_never_left_frozen(compiled_batches, notes):
    network, inputs = small_network(), torch.rand(2, 3, 8, 8)
    compiled = CompiledNetwork(network, "net", "fp32")
    with inference(CPU, "fp32"):
        compiled(inputs)
        network[1].running_mean.add_(1)
        compiled(inputs)
    assert compiled_batches == [[2]]
    assert "its weights have changed" in notes.text


@pytest.mark.slow
def test_a_module_whose_code_takes_another_path_later_is_not_compiled_again(monkeypatch):
    graphs, compile_with = [], torch.compile

    def backend(graph, inputs):
        graphs.append(graph)
        return graph.forward

    monkeypatch.setattr(
        torch, "compile", lambda *args, **kwargs: compile_with(*args, backend=backend, **kwargs)
    )
    model = brightness_model(
        forward="self.calls = getattr(self, 'calls', 0) + 1; return torch.stack([-bright, bright], 1)"
    )
    data = ["--data", bright_or_dark("data", 12), "--split", "all", "--batch-size", 4]
    assert "it changes as it predicts" in robustmed("evaluate", *model, *data, "--compile").stderr
    assert len(graphs) == 1


@pytest.mark.slow
def test_a_study_takes_the_option(folders, compiled_batches):
    Path("study.toml").write_text(f"seeds = [1]{TINY_STUDY}[methods.baseline]")
    robustmed("study", "study.toml", "--data", folders, "--device", "cpu", "--out", "out", "--compile")
    assert len(compiled_batches) == 1


@pytest.mark.slow
def test_the_real_compiler_gives_the_plain_figures_even_after_more_training(folders, notes):
    from torch._inductor import config

    def settings():
        return config.freezing, torch.distributions.Distribution._validate_args, torch.get_num_threads()

    network, options, before = small_network(), {"size": 32, "tta": "flips"}, settings()
    for name in ("first", "retrained"):
        plain = evaluated(network, folders, f"{name}-plain", **options)
        np.testing.assert_allclose(
            evaluated(network, folders, name, compile=True, **options), plain, atol=1e-6
        )
        network[0].weight.data.mul_(3)
    assert notes.text.count("Compiling") == 2
    assert "runs without compiling" not in notes.text
    assert settings() == before
