"""`--adapt tent` against a loop in plain torch."""

import copy
import math

import numpy as np
import pytest
import torch
from helpers import advice, dataset, make_masked, results, robustmed, stored, with_wrong_labels
from torch import nn

import robustbench_med as rm
from robustbench_med.evaluation import adaptation
from robustbench_med.evaluation.tent import mean_entropy
from robustbench_med.tasks import task_named

RAW = {"mean": [0.0], "std": [1.0], "name": "net", "device": "cpu", "size": 32}
CLASSES = {"classes": ["healthy", "mild", "severe"], "split": "test"}
pytestmark = pytest.mark.filterwarnings("ignore::robustbench_med.RobustmedWarning")


def small_network(normalisation=nn.BatchNorm2d):
    torch.manual_seed(0)
    layers = [nn.Conv2d(3, 8, 4, 4), normalisation(8), nn.ReLU(), nn.Conv2d(8, 8, 3), normalisation(8)]
    head = nn.Linear(8, 3)
    nn.init.normal_(head.weight, std=2)
    return nn.Sequential(*layers, nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), head).eval()


def plain_tent(network, batches, learning_rate):
    network = copy.deepcopy(network).train()
    layers = [layer for layer in network.modules() if isinstance(layer, nn.BatchNorm2d)]
    optimiser = torch.optim.Adam([weight for layer in layers for weight in layer.parameters()], learning_rate)
    for images in batches:
        logits = network(images)
        optimiser.zero_grad()
        (-logits.softmax(1) * logits.log_softmax(1)).sum(1).mean().backward()
        optimiser.step()
    torch.optim.swa_utils.update_bn(batches, network)
    return network.eval()


def test_it_is_a_plain_tent_loop_from_the_models_own_weights_for_each_condition(folders, monkeypatch):
    data, network = dataset(folders), small_network()
    monkeypatch.setattr(adaptation, "_MOST_IMAGES", 16)
    monkeypatch.setattr(adaptation, "_AT_A_TIME", 4)
    parts = adaptation._validation_parts(data, 4)
    rm.evaluate(
        network, folders, adapt="tent", corruption="contrast", severity=[1, 4], out="run", **RAW, **CLASSES
    )

    for (_, corruption, severity), ours in stored("run").items():
        pixels = torch.from_numpy(data.images(np.arange(len(data.ids))))
        images = (rm.corrupt(pixels, corruption, severity) if severity else pixels) / 255
        batches, test = [images[rows] for rows in parts], images[data.rows("test")]
        expected, statistics_only = (
            plain_tent(network, batches, rate)(test).softmax(1).detach().numpy() for rate in (1e-3, 0)
        )
        np.testing.assert_allclose(ours, expected, atol=5e-5, rtol=0)
        assert abs(ours - statistics_only).max() > 5e-3
    assert len(stored("run")) == 3


def test_the_model_is_as_it_was_afterwards(folders):
    network = small_network()
    network[1].requires_grad_(False)
    before = copy.deepcopy(network)
    with torch.no_grad():
        rm.evaluate(network, folders, adapt="tent", **RAW, **CLASSES)
    torch.testing.assert_close(network.state_dict(), before.state_dict(), atol=0, rtol=0)
    for weight, old in zip(network.parameters(), before.parameters(), strict=True):
        assert (weight.requires_grad, weight.grad) == (old.requires_grad, None)
    assert [(layer.training, layer.track_running_stats) for layer in network[1:5:3]] == [(False, True)] * 2


def test_its_cells_are_its_own_and_take_a_temperature(checkpoint):
    command = ["evaluate", "--model", checkpoint, "--data", with_wrong_labels("doubtful"), "--out", "run"]
    rows = [results(*command, "--adapt", way)[0] for way in ("batch-norm", "tent", "tent+temperature")]
    assert len({row["nll"] for row in rows}) == len(stored("run")) == 3
    assert all(row["adapted"] for row in rows)
    assert "1 reused" in robustmed(*command, "--adapt", "tent").stderr


def test_findings_have_an_entropy_each():
    probabilities = torch.tensor([[0.5, 0.5, 1.0, 0.0]], requires_grad=True)
    entropy = mean_entropy(probabilities, task_named("multi-label"))
    assert entropy.item() == pytest.approx(2 * math.log(2))
    assert torch.autograd.grad(entropy, probabilities)[0].isfinite().all()


@pytest.mark.slow
def test_a_segmenter_is_adapted():
    network = nn.Sequential(nn.BatchNorm2d(3), nn.Conv2d(3, 1, 1)).eval()
    nn.init.constant_(network[1].weight, 0.5)
    options = {"task": "segmentation", "split": "test", "outputs": "logits", **RAW}
    data = make_masked("data", 130)
    tables = [rm.evaluate(network, data, adapt=way, **options) for way in ("batch-norm", "tent")]
    assert 0 < abs(tables[0].nll[0] - tables[1].nll[0]) < 0.05


@pytest.mark.parametrize(
    ("normalisation", "cause"),
    [
        (lambda channels: nn.GroupNorm(1, channels), "no batch normalisation"),
        (lambda channels: nn.BatchNorm2d(channels, affine=False), "no scales or shifts"),
    ],
)
def test_a_network_with_nothing_to_adapt_is_refused(folders, normalisation, cause):
    with pytest.raises(rm.InputError, match=cause):
        rm.evaluate(small_network(normalisation), folders, adapt="tent", **RAW, **CLASSES)


def test_a_diffusion_model_is_refused(simplex):
    assert "samples its predictions" in advice("evaluate", "--model", simplex, "--adapt", "tent")
