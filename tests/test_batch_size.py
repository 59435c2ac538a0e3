"""The default batch size, and the sums of a segmenter's pixels on its device."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from fake_cuda import CUDA, fake_cuda
from helpers import stored
from torch import nn

import robustbench_med as rm
from robustbench_med.evaluation.batch_size import default_batch_size
from robustbench_med.evaluation.pixel_outputs import kept_of, stated_by
from robustbench_med.formats.calibration import Calibration
from robustbench_med.metrics.mask_sums import IGNORED, pixel_sums
from robustbench_med.models.classifier import NetworkClassifier
from robustbench_med.tasks import SEGMENTATION
from robustbench_med.tasks.mask_rule import MaskRule

pytestmark = pytest.mark.filterwarnings("ignore")


def chosen(device, size, classes=2, masks=None, passes=1, graph=1, varies=False, input_size=None):
    base = SimpleNamespace(
        input_shape=(input_size or size,) * 2,
        classes=range(classes),
        batch_sizes=range(graph, 1000),
        varies_with_batch=varies,
    )
    data = SimpleNamespace(pixels=np.empty((0, 3, size, size)), masks=masks)
    return default_batch_size(
        [SimpleNamespace(base=base, passes_per_image=passes)], data, torch.device(device)
    )


def test_larger_images_and_outputs_get_smaller_batches():
    assert [chosen("cpu", size) for size in (28, 64, 224, 512, 2048)] == [64, 64, 16, 2, 1]
    assert [chosen("cuda", size) for size in (28, 224, 512)] == [64, 64, 8]
    assert chosen("cpu", 28, input_size=224) == chosen("cpu", 224)
    assert [chosen("cuda", 512, classes, masks=()) for classes in (2, 30, 65)] == [8, 4, 1]
    assert chosen("cuda", 512, 30, masks=(), passes=4) == 1


def test_graphs_and_models_that_vary_with_their_batch_keep_what_they_need():
    assert [chosen("cpu", 224, graph=size) for size in (3, 32)] == [15, 32]
    assert chosen("cpu", 224, varies=True) == 64


class Recording(nn.Module):
    def __init__(self, share_of_batch=0.0):
        super().__init__()
        self.sizes, self.share_of_batch = [], share_of_batch

    def forward(self, images):
        self.sizes.append(len(images))
        return images.mean((2, 3)) + self.share_of_batch * images.mean()


def test_the_users_size_wins_and_changes_no_prediction(folders):
    options = {"size": 32, "input_size": 224, "limit": 24, "device": "cpu", "outputs": "logits"}
    default, own, varying = Recording(), Recording(), Recording(0.005)
    rm.evaluate(default, folders, out="default", **options)
    rm.evaluate(own, folders, out="own", batch_size=20, **options)
    rm.evaluate(varying, folders, out="varying", **options)
    assert [max(model.sizes) for model in (default, own, varying)] == [16, 20, 24]
    np.testing.assert_allclose(*stored("default").values(), *stored("own").values(), atol=1e-6)


def segmenter(rule):
    model = NetworkClassifier(nn.Identity(), None, ["b", "background", "a"], task=SEGMENTATION)
    model.calibration = Calibration(method="temperature", scales=(0.5,) * 3, floors=(1e-3, 0, 1e-2))
    model.mask_rule = rule
    rng = np.random.default_rng(0)
    masks = rng.choice(np.array([0, 1, 2, IGNORED], np.uint8), (6, 12, 10))
    data = SimpleNamespace(task=SEGMENTATION, classes=("background", "a", "b"), masks=masks)
    return model, data, torch.from_numpy(4 * rng.normal(size=(6, 3, 12, 10))).float().softmax(1)


def test_the_devices_sums_are_those_of_numpy():
    model, data, probabilities = segmenter(MaskRule())
    stated = stated_by(model, data, probabilities.numpy())
    expected = [pixel_sums(image, mask, 0) for image, mask in zip(stated, data.masks, strict=True)]
    np.testing.assert_allclose(kept_of(probabilities, model, data, np.arange(6)), expected, rtol=1e-5)


@pytest.mark.parametrize("rule", [MaskRule(), MaskRule(0.3), MaskRule(0.3, ("b", "a"))])
def test_a_mask_rule_stays_on_the_device_and_decides_as_on_the_host(rule):
    model, data, probabilities = segmenter(rule)
    on_host = [rule(image, data.classes) for image in probabilities.numpy()]
    np.testing.assert_array_equal(rule(probabilities.movedim(1, 0), data.classes), on_host)
    with fake_cuda() as gpu:
        few, many = (
            gpu.count(
                lambda size=size: kept_of(
                    torch.empty(size, 3, 12, 10, device=CUDA), model, data, np.arange(size)
                )
            )
            for size in (2, 6)
        )
    assert few == many
