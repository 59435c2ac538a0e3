"""Where a foreign model's pipeline and network put the parts of an image."""

from itertools import product
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image, ImageOps
from segmenters import SIDE, Net, above, blocks, scored, write
from torch import nn
from torch.nn import functional
from torchvision import transforms as T

import robustbench_med as rm
from robustbench_med.data.images.fit import BuiltInFit
from robustbench_med.evaluation.pictures.grad_cam import grad_cam
from robustbench_med.models.foreign.alignment import check_network, check_pipeline
from robustbench_med.models.foreign.classifier import ForeignClassifier
from robustbench_med.models.foreign.geometry import UPRIGHT, Turn
from robustbench_med.models.foreign.spec import Facts, Foreign
from robustbench_med.tasks import DEFAULT_TASK

pytestmark = pytest.mark.filterwarnings("ignore::robustbench_med.RobustmedWarning")


def lesion(images):
    return above(images, 1)


@pytest.mark.parametrize("shape", [(32, 32), (48, 80)])
@pytest.mark.parametrize(("quarters", "mirrored"), list(product(range(4), (False, True))))
def test_each_of_the_eight_turns_is_found_and_undone(shape, quarters, mirrored):
    def turn(pictures):
        return (pictures.flip(3) if mirrored else pictures).rot90(quarters, (2, 3))

    pictures = torch.rand(1, 1, *shape)
    assert torch.equal(check_pipeline(turn, shape, "net").undo(turn(pictures)), pictures)


@pytest.mark.parametrize("side", [28, 64, 100])
@pytest.mark.parametrize("factor", [0.5, 0.73, 1.3, 2])
@pytest.mark.parametrize("mode", ["nearest", "bilinear"])
def test_resizing_and_normalising_move_nothing(side, factor, mode):
    def resized(pictures):
        values = functional.interpolate(pictures.float(), round(side * factor), mode=mode)
        return (values - values.mean((2, 3), keepdim=True)) / values.std((2, 3), keepdim=True)

    assert check_pipeline(resized, (side, side), "net") == UPRIGHT


@pytest.mark.parametrize(
    "move",
    [
        lambda pictures: pictures[..., 2:-2, 2:-2],
        lambda pictures: pictures[..., :32, :],
        lambda pictures: functional.pad(pictures, (0, 4, 0, 4)),
        lambda pictures: pictures.roll(2, 3),
        lambda pictures: T.functional.rotate(pictures, 10),
    ],
)
def test_a_pipeline_that_moves_pixels_is_refused_whatever_its_name(move):
    with pytest.raises(rm.InputError, match="off their masks"):
        check_pipeline(move, (64, 64), "net")


@pytest.mark.parametrize(
    ("network", "message"),
    [
        (lambda values: values.transpose(2, 3), "is transposed against"),
        (lambda values: values.flip(2), "flipped top to bottom"),
        (lambda values: functional.avg_pool2d(values, 7, 1), "do not cover"),  # convolutions without padding
        (lambda values: values[..., 16:48, 16:48], "do not cover"),
        (lambda values: functional.interpolate(values[..., 6:58, 6:58], 64), "do not cover"),
    ],
)
def test_a_network_that_turns_or_crops_is_refused(network, message):
    given_back = network(torch.zeros(1, 1, 64, 64)).shape[2:]
    with pytest.raises(rm.InputError, match=message):
        check_network(lambda pictures: network(pictures.float()), (64, 64), (64, 64), given_back, "net")


@pytest.mark.parametrize("seed", range(10))
def test_a_network_with_a_coarse_output_is_not_taken_to_crop(seed):
    torch.manual_seed(seed)
    network = nn.Sequential(*(nn.Conv2d(3, 3, 3, 2, 1) for _ in range(3))).requires_grad_(False)
    assert check_network(lambda pictures: network(pictures / 255), (64, 64), (64, 64), (8, 8), "net") is None


def test_a_flip_in_a_pipeline_is_undone_and_a_name_alone_is_no_fault():
    class FlipOfColours:
        def __call__(self, tensor):
            return tensor.flip(0)

    mirroring = T.Compose([ImageOps.mirror, T.ToTensor(), FlipOfColours()])
    assert scored(lesion, write(blocks()), transform=mirroring)["dice"] == 1


def upright_bars(images):
    """Finds only the bars that run along the first of its two axes."""
    along = {"kernel_size": (7, 1), "stride": 1, "padding": (3, 0)}
    return functional.max_pool2d(-functional.max_pool2d(-lesion(images), **along), **along)


@pytest.fixture
def level_bars():
    """Each image has a level bar, which is its mask, and an upright one."""
    wanted, other = np.zeros((2, 6, SIDE, SIDE), int)
    for number in range(6):
        wanted[number, 4 + number : 6 + number, 4:18] = other[number, 14:28, 20 + number : 22 + number] = 1
    return write(wanted + other, wanted)


def test_a_network_that_was_trained_transposed_stops_until_that_is_settled(level_bars):
    with pytest.raises(rm.InputError, match=r"WRONG ORIENTATION\?.* 0.00, but of 1.00.*--transpose$"):
        scored(upright_bars)
    assert scored(upright_bars, transpose=True)["dice"] == 1
    assert scored(upright_bars, no_transpose=True)["dice"] == 0


def test_grad_cam_of_a_transposing_network_lies_on_the_image():
    network = nn.Sequential(nn.Conv2d(3, 2, 1, bias=False), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten())
    nn.init.ones_(network[0].weight)
    foreign = Foreign(network, Facts(mean=(0,), std=(1,), outputs="logits"), transposes=True)
    model = ForeignClassifier("net", foreign, BuiltInFit(SIDE), ["a", "b"], DEFAULT_TASK, torch.device("cpu"))
    images = torch.tensor(255 * blocks()[:1, None]).byte()
    assert torch.equal(grad_cam(model, images, torch.tensor([0])).values > 0, images[:, 0] > 0)
    assert str(Turn(transposes=True, flips_columns=True)) == "transposed and flipped left to right"


@pytest.mark.slow
def test_monais_own_loader_is_run_on_8_bit_files_only(level_bars):
    monai = pytest.importorskip("monai.transforms")
    steps = [monai.LoadImage(), monai.EnsureChannelFirst(), monai.ScaleIntensityRange(0, 255, 0.0, 1.0)]
    assert scored(upright_bars, transform=monai.Compose(steps))["dice"] == 1
    resizing = monai.Compose([*steps, monai.Resize((SIDE, SIDE))])
    assert scored(upright_bars, transform=resizing, fit="squash")["dice"] == 1
    with pytest.raises(rm.InputError, match="Leave out --transpose"):
        scored(upright_bars, transform=monai.Compose(steps), transpose=True)
    with pytest.raises(rm.InputError, match="draws random numbers"):
        scored(upright_bars, transform=monai.Compose([*steps, monai.RandFlip(0.01)]))
    for number, path in enumerate(sorted(Path("data/images").iterdir())):
        Image.fromarray(np.asarray(Image.open(path)).astype(np.uint16) * 256 + number).save(path)
    with pytest.raises(rm.InputError, match="no such file"):
        scored(upright_bars, transform=monai.Compose(steps))


@pytest.mark.slow
def test_monai_and_smp_networks_with_several_outputs_give_their_own_numbers():
    nets, smp = pytest.importorskip("monai.networks.nets"), pytest.importorskip("segmentation_models_pytorch")
    write(blocks())
    torch.manual_seed(0)
    listing = nets.BasicUNetPlusPlus(2, in_channels=3, out_channels=2, features=(4,) * 6).eval()
    with pytest.warns(rm.RobustmedWarning, match="MONAI's LoadImage transposes"):
        nll = scored(listing, accept_class_order=True)["nll"]
    assert nll == scored(Net(lambda images: listing(images)[0]), accept_class_order=True)["nll"]
    with_aux = smp.Unet("mobilenet_v2", encoder_weights=None, classes=1, aux_params={"classes": 1}).eval()
    assert scored(with_aux)["nll"] == scored(Net(lambda images: with_aux(images)[0]))["nll"]
