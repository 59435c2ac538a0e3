import os
from pathlib import Path

import numpy as np
import pydicom
import pytest
from helpers import dataset, make_class_folders, save_image
from PIL import Image

from robustbench_med import InputError
from robustbench_med.data.cache import cache_folder
from robustbench_med.data.images import files
from robustbench_med.data.images.fit import BuiltInFit

PICTURE = np.random.default_rng(0).integers(256, size=(32, 48, 3), dtype=np.uint8)


def decoded(image, name="a.png", **options):
    image.save(name, **options)
    return next(files.ImageFiles(Path(), [name]).decode(BuiltInFit(32))).pixels.transpose(1, 2, 0)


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
    with pytest.raises(InputError, match=r"(?s)3 of the 7 images.*mild/0\.png.*severe/1\.png.*severe/2\.tif"):
        dataset("data")


def test_images_are_decoded_once(monkeypatch):
    first = dataset(make_class_folders("data", 2))
    monkeypatch.delattr(files, "open_picture")
    second = dataset("data")
    assert isinstance(second.pixels, np.memmap)
    assert second.record == first.record


def test_an_edited_image_is_decoded_again():
    before = dataset(make_class_folders("data", 2))
    save_image("data/healthy/0.png", 123)
    after = dataset("data")
    assert after.record.fingerprint != before.record.fingerprint
    assert (after.pixels[0].transpose(1, 2, 0) == np.asarray(Image.open("data/healthy/0.png"))).all()


@pytest.mark.parametrize("name", ["pixels.u8", "index.json"])
def test_a_damaged_cache_is_rebuilt(name):
    expected = np.array(dataset(make_class_folders("data", 2)).pixels)
    os.truncate(cache_folder("images", str(Path("data").resolve()), "crop", (32, 32), None) / name, 50)
    assert np.array_equal(dataset("data").pixels, expected)


@pytest.mark.parametrize(
    ("mode", "name"), [("P", "a.png"), ("CMYK", "a.tiff"), ("LA", "a.png"), ("1", "a.bmp")]
)
def test_other_colour_modes_give_their_colours(mode, name):
    image = Image.fromarray(PICTURE[:, :32]).convert(mode)
    assert (decoded(image, name) == np.asarray(image.convert("RGB"))).all()


def test_a_huge_image_is_refused_from_its_header():
    Image.new("1", (9000, 9000)).save("a.png")
    assert "limit is 80,000,000" in next(files.ImageFiles(Path(), ["a.png"]).decode(BuiltInFit(32)))


RAMP = np.arange(32 * 32).reshape(32, 32) * 4


@pytest.mark.parametrize(
    ("tags", "expected"),
    [
        ({}, RAMP / RAMP.max()),
        ({"PhotometricInterpretation": "MONOCHROME1"}, 1 - RAMP / RAMP.max()),
        ({"WindowCenter": 1000, "WindowWidth": 1001}, (RAMP - 999.5) / 1000 + 0.5),
        (
            {
                "RescaleSlope": 2,
                "RescaleIntercept": -1024,
                "WindowCenter": [40, 500],
                "WindowWidth": [401, 2000],
            },
            (2 * RAMP - 1024 - 39.5) / 400 + 0.5,
        ),
        (
            {"VOILUTSequence": [{"LUTDescriptor": [4096, 0, 12], "LUTData": list(range(4095, -1, -1))}]},
            1 - RAMP / 4095,
        ),
    ],
)
def test_dicom_is_shown_as_its_tags_say(tags, expected):
    def header(values):
        made = pydicom.Dataset()
        for key, value in values.items():
            setattr(made, key, [header(item) for item in value] if key.endswith("Sequence") else value)
        return made

    file = header({"SOPClassUID": pydicom.uid.SecondaryCaptureImageStorage})
    file.set_pixel_data(RAMP.astype(np.uint16), "MONOCHROME2", 12)
    file.update(header(tags))
    for table in file.get("VOILUTSequence", []):
        table["LUTDescriptor"].VR = table["LUTData"].VR = "US"
    file.save_as("a.DCM", enforce_file_format=True)
    assert list(files.find_images(Path())) == ["a.DCM"]
    np.testing.assert_allclose(
        files.decode_file(Path("a.DCM"), BuiltInFit(32))[0], 255 * expected.clip(0, 1), atol=0.51
    )
