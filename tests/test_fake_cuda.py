"""The GPU path, on a device of shapes alone: no stray CPU tensor, no wait in a batch, no launch per image."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from fake_cuda import CUDA, StrayTensorError, fake_cuda
from helpers import TINY, TINY_HEAD, dataset, robustmed
from torch import nn

import robustbench_med as rm
from robustbench_med.compute.devices import inference, to_device
from robustbench_med.compute.randomness import PerImageRandom
from robustbench_med.corruptions.corruptor import Corruptor, create_corruptor
from robustbench_med.corruptions.registry import CORRUPTIONS
from robustbench_med.evaluation.batches import CorruptedBatches
from robustbench_med.models.checkpoint import Checkpoint
from robustbench_med.models.classifier import Batch
from robustbench_med.options.inference import Sampling
from robustbench_med.training.methods.registry import METHODS

pytestmark = pytest.mark.filterwarnings("ignore")
# One name for each function, whichever datasets list it.
OPERATIONS = sorted({each.operation: name for name, each in CORRUPTIONS.items()}.values())


@pytest.fixture
def gpu(checkpoint, simplex):
    with fake_cuda() as device:
        yield device


@pytest.fixture(scope="module")
def data(sites, folders):
    return dataset(folders, size=224, metadata=str(sites), group_column="none")


def check(gpu, work):
    """Hold the work on a batch of a given size to the three rules, and give its launches."""
    (few, waits), (many, more_waits) = (gpu.count(lambda size=size: work(size)) for size in (2, 6))
    assert waits == more_waits == 0, f"it waits for the device: {gpu.waits}"
    assert 0 < few == many, "its launches grow with the batch"
    return many


def corrupting(data, corruptor):
    def work(size):
        (batch,) = CorruptedBatches(data, corruptor, 0, CUDA).of([np.arange(size)])
        assert (batch.images.device, batch.images.dtype) == (CUDA, torch.uint8)
        assert batch.images.shape == (size, 3, 224, 224)

    return work


@pytest.mark.parametrize("severity", [1, 5])
@pytest.mark.parametrize("name", OPERATIONS)
def test_every_corruption(reference, data, gpu, name, severity):
    assert check(gpu, corrupting(data, create_corruptor(name, severity))) <= 170


@pytest.mark.parametrize(
    ("fault", "error", "message"),
    [
        (
            lambda images, _, draws: images + torch.ones(224, dtype=torch.uint8),
            StrayTensorError,
            "CPU tensor",
        ),
        (
            lambda images, _, draws: images + torch.ones(224, dtype=torch.uint8).to(CUDA),
            AssertionError,
            "waits",
        ),
        (lambda images, _, draws: images + int(images.max()), AssertionError, "waits"),
        (lambda images, _, draws: to_device(images.cpu().numpy(), CUDA), AssertionError, "waits"),
        (lambda images, _, draws: images[images > 0], AssertionError, "wait for the shape"),
        (lambda images, _, draws: torch.stack([image + 1 for image in images]), AssertionError, "grow"),
    ],
)
def test_the_check_can_fail(data, gpu, fault, error, message):
    with pytest.raises(error, match=message):
        check(gpu, corrupting(data, Corruptor(create_corruptor("fog", 1).condition, fault)))


def test_noise_takes_few_launches_whatever_the_batch(gpu):
    assert check(gpu, lambda size: PerImageRandom([], "abcdef"[:size], CUDA).normal(3, 8, 8)) <= 25


def inferring(classifier):
    def work(size):
        batch = Batch(to_device(np.zeros((size, 3, 64, 64), np.uint8), CUDA), list("abcdef"[:size]))
        with inference(CUDA, "fp32"):
            assert classifier.infer(batch).probabilities.device == CUDA

    return work


@pytest.mark.parametrize("method", METHODS)
def test_every_methods_inference(data, gpu, method):
    keys = {"backbone": "test_resnet", "local_backbone": "test_resnet", "pretrained": False, "input_size": 64}
    kind = METHODS[method].recipe_type
    recipe = kind(method=method, **{key: value for key, value in keys.items() if key in kind.model_fields})
    check(gpu, inferring(METHODS[method](recipe, data).classifier.to(CUDA)))


@pytest.mark.parametrize(
    "settings",
    [
        {"readout": "single"},
        {"readout": "logit-mean"},
        {"readout": "encoder"},
        {"sampler": "ddpm", "steps": 3},
    ],
)
def test_every_way_to_sample(simplex, gpu, settings):
    check(gpu, inferring(Checkpoint.load(simplex).classifier(Sampling(**settings)).to(CUDA)))


def test_a_whole_sweep_waits_only_at_the_end_of_a_cell(checkpoint, simplex, folders, reference):
    rm.calibrate(checkpoint, "cooled", device="cpu")
    counts = []
    with fake_cuda() as gpu:
        for batch_size in (24, 12):
            gpu.waits.clear()
            softmax = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Softmax(1))
            rm.evaluate(
                ["cooled", simplex, softmax],
                folders,
                corruption=["shot", "jpeg"],
                severity=1,
                limit=24,
                batch_size=batch_size,
                outputs="probabilities",
                device="cuda",
                out=f"run{batch_size}",
            )
            counts.append(len(gpu.waits))
    assert counts[0] == counts[1] > 0
    manifest = json.loads(Path("run12/manifest.json").read_text())
    assert (manifest["device"], manifest["protocol"]["rng"]) == ("Fake GPU", "portable")


@pytest.mark.slow
def test_a_diffusion_model_samples_for_many_batches_at_once(simplex, gpu):
    def launches(batches):
        gpu.launches.clear()
        rm.evaluate(simplex, limit=4 * batches, batch_size=4, device="cuda")
        return len(gpu.launches)

    per_batch = (launches(5) - launches(1)) / 4
    assert per_batch < check(gpu, inferring(Checkpoint.load(simplex).classifier().to(CUDA))) / 3


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.slow
def test_training_does_not_wait_at_every_step(folders, sites, gpu, method, monkeypatch):
    waits = []

    def end_epoch(self, state):
        waits.append((state.step, len(gpu.waits)))
        raise KeyboardInterrupt

    monkeypatch.setattr("robustbench_med.training.loop.Loop._end_epoch", end_epoch)
    for needs_a_card in ("torch.Tensor.backward", "torch.optim.AdamW.step"):
        monkeypatch.setattr(needs_a_card, lambda self: None)
    options = TINY_HEAD if "local_backbone" in METHODS[method].recipe_type.model_fields else TINY[1:]
    for size in (100, 50):
        gpu.waits.clear()
        command = ["train", method, *options, "--data", folders, "--set", "robust=true", "--out", size]
        command += ["--metadata", sites, "--group-column", "none"]
        robustmed(*command, "--set", f"batch_size={size}", "--device", "cuda", code=130)
    (few, first), (many, second) = waits
    assert few < many
    assert first == second


def test_a_cpu_baseline_gates_a_gpu_run(checkpoint):
    command = ["evaluate", "--model", checkpoint, "--sigma", 0.1, "--out"]
    robustmed(*command, "cpu", "--device", "cpu")
    with fake_cuda():
        robustmed(*command, "gpu", "--device", "cuda")
    verdict = robustmed("gate", "gpu", "--baseline", "cpu", code=1)
    assert "collapsed" in verdict.stdout  # the fake device's predictions are made up
    assert "random noise" not in verdict.output
