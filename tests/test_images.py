import os
from pathlib import Path

import numpy as np
import pytest
from helpers import dataset, make_class_folders, save_image
from PIL import Image

from robustbench_med import InputError
from robustbench_med.data import images
from robustbench_med.storage import cache_dir, digest

PICTURE = np.random.default_rng(0).integers(256, size=(32, 48, 3), dtype=np.uint8)


def decoded(image, name="a.png", **options):
    image.save(name, **options)
    return next(images.ImageFiles(Path(), [name]).decode(32)).pixels.transpose(1, 2, 0)


@pytest.mark.parametrize("name", ["a.png", "a.TIF", "a.bmp", "a.webp"])
@pytest.mark.parametrize("mode", ["RGB", "RGBA"])
def test_the_centre_square_is_kept(name, mode):
    assert (decoded(Image.fromarray(PICTURE).convert(mode), name, lossless=True) == PICTURE[:, 8:40]).all()


def test_exif_orientation_is_applied():
    exif = Image.Exif()
    exif[0x0112] = 6
    assert (decoded(Image.fromarray(np.rot90(PICTURE)), exif=exif) == PICTURE[:, 8:40]).all()


def test_sixteen_bits_are_scaled_not_clipped():
    grey = PICTURE[:, :32, 0]
    assert (decoded(Image.fromarray(grey.astype(np.uint16) * 257))[..., 0] == grey).all()


def test_grey_data_has_one_channel_however_it_is_saved():
    for mode in ("L", "RGB"):
        for index in range(2):
            Path(mode, str(index)).mkdir(parents=True)
            Image.fromarray(PICTURE[..., index]).convert(mode).save(f"{mode}/{index}/a.png")
    assert dataset("L").pixels.shape == (2, 1, 32, 32)
    assert np.array_equal(dataset("L").pixels, dataset("RGB").pixels)


def test_unreadable_images_are_listed_together():
    make_class_folders("data", 2)
    Path("data/mild/0.png").write_text("<html>")
    os.truncate("data/severe/1.png", 200)
    Image.fromarray(PICTURE[..., 0].astype(np.float32)).save("data/severe/2.tif")
    with pytest.raises(InputError, match=r"3 image.*mild/0\.png.*severe/1\.png.*severe/2\.tif"):
        dataset("data")


def test_images_are_decoded_once(monkeypatch):
    first = dataset(make_class_folders("data", 2))
    monkeypatch.delattr(images, "open_image")
    second = dataset("data")
    assert isinstance(second.pixels, np.memmap)
    assert second.record == first.record


def test_an_edited_image_is_decoded_again():
    before = dataset(make_class_folders("data", 2))
    save_image("data/healthy/0.png", 123)
    after = dataset("data")
    assert after.record.fingerprint != before.record.fingerprint
    assert (after.pixels[0].transpose(1, 2, 0) == np.asarray(Image.open("data/healthy/0.png"))).all()


@pytest.mark.parametrize("name", ["pixels.u8", "index.npz"])
def test_a_damaged_cache_is_rebuilt(name):
    expected = np.array(dataset(make_class_folders("data", 2)).pixels)
    os.truncate(cache_dir() / "images" / digest(str(Path("data").resolve()), 32) / name, 50)
    assert np.array_equal(dataset("data").pixels, expected)
