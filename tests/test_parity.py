"""Every published corruption and severity against its own package, on real images and the same draws."""

import os
import sys
import zipfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from helpers import lacking, need_reference
from PIL import Image
from replay import ours, published, within_one_level

from robustbench_med import corrupt
from robustbench_med.corruptions.reference import Published
from robustbench_med.corruptions.registry import CORRUPTIONS, SEVERITIES

pytestmark = pytest.mark.slow

DATA = os.environ.get("ROBUSTMED_TEST_DATA")
NAMES = list(CORRUPTIONS)
IMAGENET_C = [name for name in NAMES if "/" not in name]
# Severities that are published like the next one: the same, or with a streak that differs only beyond 3σ.
TWINS = {
    ("bloodmnist/stain_deposit", 3),
    ("dermamnist/motion_blur", 1),
    ("pathmnist/motion_blur", 2),
    ("retinamnist/motion_blur", 1),
}


@pytest.fixture(scope="module")
def has_imagemagick():
    """Whether it loads. If not, medmnistc imports an empty wand, which only its motion blur would call."""
    try:
        import wand.image  # noqa: F401
    except ImportError:
        sys.modules.update(
            dict.fromkeys(("wand.image", "wand.api"), SimpleNamespace(Image=object, library=None))
        )
        yield False
        for module in [name for name in sys.modules if name.startswith(("wand.", "medmnistc"))]:
            del sys.modules[module]
    else:
        yield True


@pytest.fixture(autouse=True)
def _published_packages(request, has_imagemagick):
    need_reference()
    if not has_imagemagick and "mnist/motion_blur" in request.node.name:
        lacking("MedMNIST-C's motion blur needs ImageMagick")


def bound(name):
    """The share of pixels that must be within one level: all, for corruptions that touch few."""
    return 1 if name.endswith(("characters", "stain_deposit")) else 0.999


def medical_pictures(folder):
    """Skin, a fundus with its black surround, and a grey ultrasound. Then four of skin at 600×450."""
    with zipfile.ZipFile(folder / "ham10000" / "HAM10000_images_part_1.zip") as archive:
        skin = np.array(Image.open(archive.open("ISIC_0024310.jpg")))
    small = [np.load(folder / "medmnist" / f"{n}mnist.npz")["test_images"][0] for n in ("retina", "breast")]
    return [skin, *small], [np.array(Image.open(path)) for path in sorted(folder.glob("full-size/*.jpg"))]


def packaged_pictures():
    """The like among those that scikit-image installs: stained tissue, a fundus and a grey photograph."""
    from skimage import data

    tissue, fundus = data.immunohistochemistry(), data.retina()
    return [tissue, fundus, data.camera()], [tissue, fundus, data.coffee(), data.chelsea()]


@pytest.fixture(scope="session")
def pictures():
    """Three at 224 px, and four at 600×450."""

    def resized(images, size):
        return [np.array(Image.fromarray(image).convert("RGB").resize(size)) for image in images]

    square, wide = medical_pictures(Path(DATA)) if DATA else packaged_pictures()
    return resized(square, (224, 224)), resized(wide, (600, 450))


def test_the_registry_is_the_published_lists():
    import imagecorruptions
    from medmnistc.corruptions.registry import CORRUPTIONS_DS

    pairs = [f"{dataset}/{name}" for dataset, table in CORRUPTIONS_DS.items() for name in table]
    assert sorted(NAMES) == sorted(imagecorruptions.get_corruption_names("all") + pairs)
    assert (len(IMAGENET_C), len(pairs)) == (19, 131)


def without_rounding_error(monkeypatch):
    """Keep the published glass blur from truncating 233.99999999999997 to 233, which ours does not copy."""
    from imagecorruptions import corruptions

    blur = corruptions.gaussian
    monkeypatch.setattr(corruptions, "gaussian", lambda *args, **options: blur(*args, **options) + 1e-12)


def test_glass_blur_differs_on_a_flat_area_by_the_published_rounding_error_alone(monkeypatch, device):
    flat = np.full((64, 64, 3), 234, np.uint8)
    result, draws = ours(flat, "glass_blur", 4, device)
    assert (result == 234).all()
    assert (published(flat, "glass_blur", 4, draws) == 232).all()
    without_rounding_error(monkeypatch)
    assert (published(flat, "glass_blur", 4, draws) == 234).all()


@pytest.mark.parametrize("name", NAMES)
def test_each_severity_matches_the_published_one(name, pictures, device, monkeypatch):
    at_224, full_size = pictures
    if name == "glass_blur" and not DATA:  # the stained tissue has flat areas
        without_rounding_error(monkeypatch)
    for severity in SEVERITIES:
        turn = NAMES.index(name) + severity
        full = full_size[turn % 4]
        if name == "dermamnist/zoom_blur":  # the package takes squares only
            full = full[:, 75:525].copy()
        for picture in (at_224[turn % 3], full):
            result, draws = ours(picture, name, severity, device)
            share = within_one_level(result, expected := published(picture, name, severity, draws))
            assert share >= bound(name), (severity, picture.shape)
            assert abs(result.mean() - expected.mean()) < 0.3, "rounded where the reference truncates, or so"


@pytest.mark.parametrize("name", NAMES)
def test_a_neighbouring_severity_does_not_match(name, pictures, device):
    def matches(picture, severity, image_id):
        result, draws = ours(picture, name, severity, device, image_id)
        return within_one_level(result, published(picture, name, severity + 1, draws)) >= bound(name)

    for severity in SEVERITIES[:-1]:
        trials = (matches(pictures[0][turn % 3], severity, str(turn)) for turn in range(6))
        assert (name, severity) in TWINS or not all(trials), severity


@pytest.mark.parametrize("name", IMAGENET_C)
def test_small_odd_shapes_match_too(name, pictures, device):
    picture = pictures[0][0][90:123, 80:127].copy()
    for severity in SEVERITIES:
        result, draws = ours(picture, name, severity, device)
        assert within_one_level(result, published(picture, name, severity, draws)) >= bound(name), severity


@pytest.mark.parametrize("name", ["shot_noise", "impulse_noise", "pneumoniamnist/shot_noise"])
def test_noise_drawn_another_way_has_the_published_distribution(name, pictures, device):
    """Replaying these goes through a stand-in for the sampler, so compare them with the real one as well."""
    skin = pictures[0][0]

    def moments(result):
        change = result.astype(float) - skin
        return change.mean(), change.std(), np.corrcoef(change[1:].ravel(), change[:-1].ravel())[0, 1]

    images = torch.tensor(skin, device=device).permute(2, 0, 1)[None]
    for severity in SEVERITIES:
        theirs = np.array(
            [
                moments(
                    corrupt(images, name, severity, seed=s, backend="reference")[0]
                    .permute(1, 2, 0)
                    .cpu()
                    .numpy()
                )
                for s in range(20)
            ]
        )
        for tried in {severity, severity % 5 + 1}:
            mine = moments(corrupt(images, name, tried)[0].permute(1, 2, 0).cpu().numpy())
            agrees = (np.abs(mine - theirs.mean(0)) < 4 * theirs.std(0)).all()
            assert agrees == (tried == severity), (severity, tried)


def test_grey_is_corrupted_as_rgb_and_converted_back(pictures, device):
    grey = pictures[0][2]
    for name in ("saturate", "breastmnist/contrast_down", "jpeg_compression"):
        expected = Image.fromarray(Published(name, 5).run(grey, 0)).convert("L")
        result = corrupt(torch.tensor(grey[None, None, :, :, 0], device=device), name, 5)
        assert within_one_level(result[0, 0, ..., None].cpu().numpy(), np.array(expected)[..., None]) == 1
    noisy = corrupt(torch.full((1, 1, 224, 224), 128, dtype=torch.uint8, device=device), "gaussian_noise", 1)
    assert noisy.float().std().item() / 255 == pytest.approx(0.054, abs=0.001)
