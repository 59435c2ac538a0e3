"""Images as hospitals store them, and checkpoints that release 0.1.0 trained on its misreadings."""

from pathlib import Path

import numpy as np
import pandas as pd
import pydicom
import pytest
from helpers import TINY, advice, dataset, results, robustmed, save_image, stored
from PIL import Image

from robustbench_med.data.dataset import open_dataset
from robustbench_med.data.images.decode import PixelRules, open_picture
from robustbench_med.data.spec import Reading
from robustbench_med.runs.folder import RunFolder

AUDIT = ["audit", "data", "--size", 32]
COLUMNS = np.tile(np.array([0, 1024, 1064, 3000], np.uint16), (4, 1))
GREYS = np.tile(np.array([0, 64, 128, 255], np.uint8), (4, 1))


def item(**fields):
    made = pydicom.Dataset()
    for name, value in fields.items():
        made.add_new(name, *value) if isinstance(value, tuple) else setattr(made, name, value)
    return made


def dicom(path, pixels=COLUMNS, kind="MONOCHROME2", **fields):
    scan = item(SOPClassUID=pydicom.uid.SecondaryCaptureImageStorage)
    scan.set_pixel_data(pixels, kind, 12 if pixels.itemsize == 2 else 8)
    scan.update(item(**fields))
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    scan.save_as(path, enforce_file_format=True)
    return scan


def noise(seed, most=4096):
    return np.random.default_rng(seed).integers(most, size=(32, 32), dtype=np.uint16)


def sixteen_bit_folders(most):
    for index in range(40):
        Path("data", "ab"[index % 2]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(noise(index, most)).save(f"data/{'ab'[index % 2]}/{index}.png")


def palette(entries):
    descriptor, data = ("US", [256, 0, 8]), ("OW", entries.astype("<u2").tobytes())
    return {
        f"{colour}PaletteColorLookupTable{part}": value
        for colour in ("Red", "Green", "Blue")
        for part, value in (("Descriptor", descriptor), ("Data", data))
    }


GROUPS = item(
    PixelValueTransformationSequence=[item(RescaleSlope=1, RescaleIntercept=-1024, RescaleType="HU")],
    FrameVOILUTSequence=[item(WindowCenter=40, WindowWidth=400)],
)
ENTRIES, WINDOW = np.arange(4096) // 16, {"WindowCenter": 1500, "WindowWidth": 3000}


def voi(*entries):
    return {"VOILUTSequence": [item(LUTDescriptor=("US", [4096, 0, 8]), LUTData=entries)]}


@pytest.mark.parametrize(
    ("fields", "right", "released"),
    [
        ({"SharedFunctionalGroupsSequence": [GROUPS]}, [0, 102, 128, 255], [0, 87, 90, 255]),
        ({"PerFrameFunctionalGroupsSequence": [GROUPS]}, [0, 102, 128, 255], [0, 87, 90, 255]),
        (voi("US", ENTRIES.tolist()), [0, 64, 66, 187], [0, 0, 2, 11]),
        (voi("OW", ENTRIES.astype("<u2").tobytes()), [0, 64, 66, 187], None),
        (voi("OW", ENTRIES.astype("u1").tobytes()), [0, 64, 66, 187], None),
        ({"PresentationLUTShape": "INVERSE", **WINDOW}, [255, 168, 165, 0], [0, 87, 90, 255]),
        ({"PresentationLUTShape": "INVERSE", "kind": "MONOCHROME1", **WINDOW}, *[[255, 168, 165, 0]] * 2),
        (
            {"pixels": GREYS, "kind": "PALETTE COLOR", **palette(np.arange(256))},
            [0, 64, 128, 255],
            [0, 0, 0, 1],
        ),
        (
            {"pixels": GREYS, "kind": "PALETTE COLOR", **palette(np.arange(256) * 257)},
            *[[0, 64, 128, 255]] * 2,
        ),
    ],
)
def test_dicom_gives_a_viewers_greys_and_can_still_give_the_releases(fields, right, released):
    dicom("a.dcm", **fields)
    now, then = (
        open_picture(Path("a.dcm").read_bytes(), PixelRules(as_released=each)) for each in (False, True)
    )
    assert np.asarray(now.image)[0, :, 0].tolist() == right
    if released:
        assert (np.asarray(then.image)[0, :, 0].tolist(), now.changed) == (released, right != released)


@pytest.mark.parametrize("depth", [12, 16])
def test_a_tiff_in_which_zero_is_white_is_inverted(depth):
    Image.fromarray(np.rint(GREYS / 255 * (2**depth - 1)).astype(np.uint16)).save("a.tif", tiffinfo={262: 0})
    image = open_picture(Path("a.tif").read_bytes(), PixelRules(depth)).image
    assert np.asarray(image)[0, :, 0].tolist() == [255, 191, 127, 0]


@pytest.mark.parametrize("depth", [10, 12, 14])
def test_fewer_bits_in_a_16_bit_file_must_be_stated(depth):
    sixteen_bit_folders(2**depth)
    assert advice(*AUDIT).endswith(f"--bit-depth {depth}")
    assert f"no pixel passes {2**depth - 1:,}" in advice(
        "corrupt", "data/a/0.png", "--sigma", 0.1, "--out", "a.png"
    )
    assert advice(*AUDIT, "--bit-depth", depth - 1).endswith(f"--bit-depth {depth}")
    right, dark = (dataset("data", bit_depth=each) for each in (depth, 16))
    assert np.array_equal(right.pixels[0, 0], np.rint(noise(0, 2**depth) / (2**depth - 1) * 255))
    assert (right.decoder, dark.decoder) == (2, 1)
    assert right.record.identity() != dark.record.identity()


def test_images_that_were_right_keep_the_releases_decoder_revision(checkpoint):
    sixteen_bit_folders(2**16)
    dicom("data/a/scan.dcm", **WINDOW)
    assert dataset("data").decoder == 1
    dicom("data/a/scan.dcm", PresentationLUTShape="INVERSE", **WINDOW)
    assert dataset("data").decoder == 2
    robustmed("evaluate", "--model", checkpoint, "--limit", 4, "--out", "run")
    assert RunFolder(Path("run")).manifest().protocol.decoder == 1


def test_dicom_is_found_without_a_suffix_and_other_files_are_counted():
    for index, name in enumerate(["0.dcm", "IM0001", "1.2.840.5", "2.IMA"]):
        dicom(f"data/{'ab'[index % 2]}/{name}", noise(index))
    dicom("data/a/DICOMDIR")
    Path("data/a/README").write_text("These are scans.")
    assert results(*AUDIT)["images"] == 4
    assert "Left out 2 file(s)" in robustmed(*AUDIT).stderr


def test_lossless_jpeg_is_read_as_soon_as_its_decoder_is_there(monkeypatch):
    dicom("data/b/1.dcm")
    scan = dicom("data/a/0.dcm", np.zeros((8, 8), np.uint8), WindowCenter=128, WindowWidth=256)
    flat = (
        "ffd8 ffc3000b080008000801011100 ffc400140001"
        + "00" * 16
        + "ffda0008010100010000"
        + "00" * 8
        + "ffd9"
    )
    scan.PixelData = pydicom.encaps.encapsulate([bytes.fromhex(flat)])
    scan["PixelData"].is_undefined_length = True
    scan.file_meta.TransferSyntaxUID = pydicom.uid.JPEGLosslessSV1
    scan.save_as("data/a/0.dcm", enforce_file_format=True)
    with monkeypatch.context() as patch:
        patch.setattr(pydicom.pixels.get_decoder(pydicom.uid.JPEGLosslessSV1), "_available", {})
        assert "pip install python-gdcm" in results(*AUDIT)["unreadable"]["a/0.dcm"]
    assert (dataset("data").pixels[0] == 128).all()


def inverted_and_bare_dicom():
    for index in range(44):
        name = f"{index}.dcm" if index < 40 else f"IM{index}"
        dicom(f"data/{'ab'[index % 2]}/{name}", noise(index), PresentationLUTShape="INVERSE")


def reused_lesions_and_joined_findings():
    for index in range(40):
        save_image(f"data/{index}.png", index)
    columns = {
        "image": range(40),
        "label": ["a", "a|b"] * 20,
        "patient_id": range(40),
        "lesion_id": [*range(20)] * 2,
    }
    pd.DataFrame(columns).to_csv("data/labels.csv", index=False)


@pytest.mark.parametrize(
    ("make", "reasons"),
    [
        (lambda: sixteen_bit_folders(4096), ["nearly black"]),
        (inverted_and_bare_dicom, ["without a suffix", "40 DICOM or TIFF images"]),
        (reused_lesions_and_joined_findings, ["joined findings", "one lesion"]),
    ],
)
def test_a_released_checkpoint_is_tested_on_its_own_data_as_it_was_trained(make, reasons, monkeypatch):
    make()
    with monkeypatch.context() as patch:
        patch.setattr(
            "robustbench_med.training.trainer.open_dataset",
            lambda spec: open_dataset(Reading(**dict(spec), as_released=True, trained=spec)),
        )
        robustmed("train", *TINY, "--data", "data", "--epochs", 1, "--out", "model")
    said = robustmed("evaluate", "--model", "model", "--out", "own").stderr
    assert all(each in said for each in ("as release 0.1.0 read it", *reasons))
    Path("data").rename("moved")
    assert (
        "is the data that"
        in robustmed("evaluate", "--model", "model", "--data", "moved", "--out", "again").stderr
    )
    assert np.array_equal(*(stored(run)["model", "clean", 0] for run in ("own", "again")))


def test_a_hot_pixel_does_not_hide_twelve_bits():
    for index in range(4):
        values = np.full((64, 64), 2000 + index, np.uint16)
        values[0, 0] = 65535
        Path("data", "ab"[index % 2]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(values).save(f"data/{'ab'[index % 2]}/{index}.png")
    assert advice("audit", "data").endswith("--bit-depth 12")
    pixels = dataset("data", size=64, bit_depth=12).pixels
    assert (pixels[0, 0, 0, 0], np.median(pixels)) == (255, 125)
