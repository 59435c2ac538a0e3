"""The way of an image through a fault: decoded, faulty, windowed, resized, and then corrupted further."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from fake_cuda import CUDA, fake_cuda
from helpers import TINY, dataset, make_class_folders, make_masked, refusal, results, robustmed, stored
from PIL import Image
from test_public_pixels import dicom, item
from torch import nn

import robustbench_med as rm
from robustbench_med.compute.pixels import as_picture
from robustbench_med.corruptions.acquisition.fault import FAULTS, Fault
from robustbench_med.corruptions.before_resizing import faulty_images, fitted_on_device
from robustbench_med.corruptions.corruptor import NO_CORRUPTION, compose, create_corruptor, fault_at_level
from robustbench_med.corruptions.on_data import check_faults
from robustbench_med.data.images import files, originals
from robustbench_med.data.images.fit import BuiltInFit
from robustbench_med.evaluation.batches import CorruptedBatches
from robustbench_med.evaluation.pictures import corrupted
from robustbench_med.training.robust_batch import RobustBatch

pytestmark = pytest.mark.filterwarnings("ignore")
CPU = torch.device("cpu")
CT = {"Modality": "CT", "RescaleSlope": 1, "RescaleIntercept": -1024}
BRAIN = {**CT, "WindowCenter": 40, "WindowWidth": 81}


@pytest.fixture(autouse=True)
def _faults_restored():
    before = dict(FAULTS)
    yield
    FAULTS.clear()
    FAULTS.update(before)


def fault_of(operation, level=1.0, name="trial", **attributes):
    return fault_at_level(Fault(name, operation, "units", (1, 2, 3, 4, 5), **attributes), level)


def adding(amount, **attributes):
    return fault_of(lambda images, level, draws: images + amount, **attributes)


def under(corruptor, data, rows=None, seed=0):
    rows = np.arange(len(data.ids)) if rows is None else np.array(rows)
    (batch,) = CorruptedBatches(data, corruptor, seed, CPU).of([rows])
    return batch.images.numpy()


def folder_of(save, name="data", suffix="png", low=0, high=4096, dtype=np.uint16, channels=(), **options):
    """Six images of noise in two classes and three sizes, as `save(path, values)` writes them."""
    for index in range(6):
        shape = [(32, 32), (40, 57), (61, 36)][index % 3]
        path = Path(name, "ab"[index % 2], f"{index}.{suffix}")
        path.parent.mkdir(parents=True, exist_ok=True)
        save(path, np.random.default_rng(index).integers(low, high, (*shape, *channels)).astype(dtype))
    return dataset(name, **options)


def picture(path, values):
    Image.fromarray(values).save(path)


def scans(kind="MONOCHROME2", name="data", low=0, high=4096, options=None, **tags):
    def save(path, values):
        dicom(path, values, kind, **tags)

    return folder_of(save, name, "dcm", low, high, **(options or {}))


def voi_table(entries):
    return [item(LUTDescriptor=("US", [len(entries), 500, 12]), LUTData=("US", entries.astype(int).tolist()))]


def npz(shape):
    arrays = {}
    for number, split in enumerate(["train", "val", "test"]):
        arrays[f"{split}_images"] = np.random.default_rng(number).integers(
            256, size=(4, *shape), dtype=np.uint8
        )
        arrays[f"{split}_labels"] = np.arange(4)[:, None] % 2
    np.savez_compressed("own.npz", **arrays)
    return dataset("own.npz")


def users_items():
    Path("mine.py").write_text(
        "import numpy as np\n"
        "shapes = [(40, 50), (33, 33, 3)] * 3\n"
        "data = [(np.random.default_rng(i).integers(256, size=s, dtype='uint8'), i % 2)\n"
        "        for i, s in enumerate(shapes)]\n"
    )
    return dataset("mine.py:data")


def users_fit():
    Path("fit.py").write_text("def fit(image):\n    return image.resize((32, 32)).rotate(90)\n")
    return folder_of(picture, high=256, dtype=np.uint8, fit="fit.py:fit")


CURVE = np.linspace(0, 1, 2000) ** 0.5 * 4095
DEEP_SOURCES = {
    "12-bit PNG": lambda: folder_of(picture, bit_depth=12),
    "16-bit TIFF": lambda: folder_of(picture, suffix="tif", high=65536, fit="squash"),
    "DICOM without a window": scans,
    "MONOCHROME1": lambda: scans("MONOCHROME1", WindowCenter=2000, WindowWidth=1021),
    "CT": lambda: scans(low=1000, high=1150, **BRAIN),
    "exact window": lambda: scans(WindowCenter=2000, WindowWidth=2040, VOILUTFunction="LINEAR_EXACT"),
    "sigmoid": lambda: scans("MONOCHROME1", WindowCenter=2000, WindowWidth=900, VOILUTFunction="SIGMOID"),
    "VOI table": lambda: scans(VOILUTSequence=voi_table(CURVE)),
    "inverted VOI table": lambda: scans("MONOCHROME1", VOILUTSequence=voi_table(CURVE)),
}
SOURCES = DEEP_SOURCES | {
    "JPEG": lambda: folder_of(picture, suffix="jpg", high=256, dtype=np.uint8, channels=[3], fit="pad"),
    "grey PNG": lambda: folder_of(picture, high=256, dtype=np.uint8),
    "grey arrays": lambda: npz((28, 28)),
    "colour arrays": lambda: npz((28, 28, 3)),
    "a user's items": users_items,
    "a user's fit": users_fit,
}


@pytest.mark.parametrize("source", SOURCES)
def test_a_fault_that_changes_nothing_gives_the_clean_pixels(source):
    data = SOURCES[source]()
    np.testing.assert_array_equal(under(adding(0), data), data.pixels)
    np.testing.assert_array_equal(under(fault_at_level(FAULTS["camera/resolution"], 1), data), data.pixels)
    assert under(adding(0.1), data).mean() > data.pixels.mean() + 5, "more brightness is brighter"


@pytest.mark.parametrize("source", DEEP_SOURCES)
def test_the_window_after_a_fault_is_that_of_the_clean_file(source):
    data = DEEP_SOURCES[source]()
    barely_touched = under(adding(1e-5), data).astype(int)
    assert np.abs(barely_touched - data.pixels).max() <= 2  # a tie may round the other way
    assert np.abs(barely_touched - data.pixels).mean() < 0.2


def test_a_fault_gets_each_image_at_its_own_size_and_depth():
    data, seen = folder_of(picture, bit_depth=12), []
    under(fault_of(lambda images, level, draws: seen.append(images) or images), data)
    assert sorted(tuple(images.shape) for images in seen) == [(2, 1, 32, 32), (2, 1, 40, 57), (2, 1, 61, 36)]
    np.testing.assert_allclose(seen[0][0, 0] * 4095, np.asarray(Image.open(data.files[0])), atol=1e-3)


def test_what_lies_beyond_the_window_comes_into_view():
    data = scans(low=1224, high=1225, **BRAIN)  # 200 HU, which is white
    assert np.unique(data.pixels).tolist() == [255]
    assert np.unique(under(adding(-180.5, in_hounsfield=True), data)).tolist() == [64]
    assert np.unique(under(adding(-180.5 / 80), data)).tolist() == [64]


def test_an_images_own_range_is_not_stretched_again():
    data = scans()
    halved = under(fault_of(lambda images, level, draws: images / 2), data, [0])
    assert (data.pixels[0].max(), halved.max()) == (255, 128)


@pytest.mark.parametrize(
    "tags", [{}, {**CT, "Modality": "MR"}, {**CT, "ImageType": ["ORIGINAL", "LOCALIZER"]}]
)
def test_a_ct_fault_refuses_other_units_without_decoding(tags, monkeypatch):
    data, corruptor = scans(**tags), create_corruptor("ct/low_dose", 1)
    with pytest.raises(rm.InputError, match="needs Hounsfield units, which a/0"):
        under(corruptor, data)
    monkeypatch.delattr(files, "open_picture")
    with pytest.raises(rm.InputError, match="needs Hounsfield units, which a/0"):
        check_faults([corruptor], data.originals, range(6))


@pytest.mark.parametrize(
    ("tags", "spacing"),
    [
        ({"PixelSpacing": [0.75, 0.75]}, 0.75),
        ({"PixelSpacing": [0.5, 2]}, 1),
        ({"SharedFunctionalGroupsSequence": [item(PixelMeasuresSequence=[item(PixelSpacing=[2, 2])])]}, 2),
        ({"PixelSpacing": [0, 0]}, None),
        ({"PixelSpacing": ""}, None),
        ({}, None),
    ],
)
@pytest.mark.filterwarnings("ignore:There is no pixel spacing")
def test_a_slices_spacing_is_believed_or_else_assumed_with_a_caveat(tags, spacing):
    data = scans(**BRAIN, **tags)
    (first,) = data.originals.read([0])
    assert first.deep.spacing == spacing
    caveats = check_faults([create_corruptor("ct/low_dose", 1)], data.originals, range(6))
    assert ["no pixel spacing in 6 of the 6" in caveat for caveat in caveats] == ([] if spacing else [True])
    assert not check_faults([create_corruptor("ct/sparse_views", 1)], data.originals, range(6))


def test_each_slice_of_a_batch_has_the_noise_of_its_own_size():
    water = np.full((32, 32), 1064, np.uint16)
    for index, side_mm in enumerate([260, 420, None]):
        tags = {"PixelSpacing": [side_mm / 32] * 2} if side_mm else {}
        dicom(f"data/{'ab'[index % 2]}/{index}.dcm", water, **BRAIN, **tags)
    data, corruptor = dataset("data", size=32), create_corruptor("ct/low_dose", 5)
    rows = [data.ids.index(name) for name in ("a/0.dcm", "b/1.dcm", "a/2.dcm")]
    images = faulty_images(data.originals, rows, corruptor.before_resizing, 0, CPU, ids=["alike"] * 3)
    head, abdomen, unstated = images.float()
    assert torch.equal(head, unstated)
    assert abdomen.std() > 2 * head.std() > 2


def test_unsuitable_data_is_refused_before_any_cell(checkpoint, folders):
    assert "Hounsfield" in refusal(
        "evaluate", "--model", checkpoint, "--corruption", "ct/low_dose", "--out", "run"
    )
    assert not Path("run").exists()
    assert "Hounsfield" in refusal(
        "train", *TINY, "--data", folders, "--set", "robust=ct/low_dose", "--out", "a"
    )
    with pytest.raises(rm.InputError, match="changes colours, but the images are grey"):
        check_faults([create_corruptor("camera/white_balance", 1)], npz((28, 28)).originals, [0])
    with pytest.raises(rm.InputError, match="Name it first"):
        create_corruptor("fog+ct/low_dose", 1)


def test_a_level_has_the_same_effect_at_any_size():
    for index in range(4):
        Path("data", "ab"[index % 2]).mkdir(parents=True, exist_ok=True)
        blocks = np.random.default_rng(index).integers(40, 216, (24, 24), dtype=np.uint8)
        picture(f"data/{'ab'[index % 2]}/{index}.png", blocks.repeat(16, 0).repeat(16, 1))
    small, large = dataset("data", size=64), dataset("data", size=256)

    def gap(name):
        """How far the two sizes' pictures differ, as a share of what the corruption does."""
        at_64, at_256 = (under(create_corruptor(name, 4), data) for data in (small, large))
        reduced = np.stack([BuiltInFit(64)(as_picture(image)) for image in at_256]).astype(int)
        return np.abs(reduced - at_64).mean() / np.abs(small.pixels - at_64.astype(int)).mean()

    assert max(map(gap, ["camera/defocus", "camera/sensor_noise", "camera/rotation"])) < 0.15
    assert gap("defocus_blur") > 0.5


def test_a_transform_and_a_size_give_the_same_predictions():
    from torchvision import transforms

    make_class_folders("data", 4)
    torch.manual_seed(0)
    network = nn.Sequential(nn.Flatten(), nn.Linear(3 * 32 * 32, 3))
    bicubic = transforms.InterpolationMode.BICUBIC
    pipeline = transforms.Compose([transforms.Resize(32, bicubic), transforms.ToTensor()])
    common = {"corruption": "camera/defocus", "level": [0, 4], "split": "all", "device": "cpu"}
    common["classes"] = ["healthy", "mild", "severe"]
    rm.evaluate(network, "data", transform=pipeline, out="own", **common)
    rm.evaluate(network, "data", size=32, mean=0, std=1, out="ours", **common)
    own, ours = ({key[-2:]: value for key, value in stored(run).items()} for run in ("own", "ours"))
    np.testing.assert_allclose(own["camera/defocus", 4], ours["camera/defocus", 4], atol=1e-6)
    np.testing.assert_array_equal(own["camera/defocus", 0], own["clean", 0])
    assert np.abs(own["camera/defocus", 4] - own["clean", 0]).max() > 1e-3


def test_draws_belong_to_the_image_and_not_to_the_batch_or_the_level():
    data, drawn = SOURCES["JPEG"](), []
    noisy = create_corruptor("camera/sensor_noise", 3)
    alone = np.concatenate([under(noisy, data, [row]) for row in range(6)])
    np.testing.assert_array_equal(under(noisy, data), alone)
    assert (under(noisy, data, seed=1) != alone).any()
    for level in (1, 2):
        under(
            fault_of(lambda images, _, draws: (drawn.append(draws.uniform(3)), images)[1], level), data, [0]
        )
    assert torch.equal(*drawn)


def test_a_model_that_samples_has_its_clean_draws_under_any_fault():
    data, rows, shot = npz((28, 28)), np.arange(2), create_corruptor("shot", 2)

    def key(corruptor):
        return CorruptedBatches(data, corruptor, 5, CPU).named(rows).key

    assert key(adding(0)) == key(NO_CORRUPTION) == (5, "clean", 0)
    assert key(compose([adding(0), shot], 2)) == key(shot) == (5, "shot_noise", 2)


class TestDecodingOnce:
    @pytest.fixture
    def decoded(self, monkeypatch):
        calls, open_picture = [], files.open_picture
        monkeypatch.setattr(files, "open_picture", lambda *given: calls.append(1) or open_picture(*given))
        return calls

    def test_for_many_conditions(self, decoded):
        data = SOURCES["CT"]()
        decoded.clear()
        first = under(adding(0.1), data)
        under(adding(0.2), data.without(np.array([0])))
        np.testing.assert_array_equal(under(adding(0.1), data), first)
        assert len(decoded) == 6

    def test_images_beyond_the_limit_are_decoded_again(self, decoded, monkeypatch):
        data = SOURCES["grey PNG"]()
        monkeypatch.setattr(originals, "MOST_BYTES_KEPT", 5000)
        decoded.clear()
        np.testing.assert_array_equal(under(adding(0.1), data), under(adding(0.1), data))
        assert 6 < len(decoded) < 12

    def test_a_file_that_has_changed_is_refused(self):
        data = SOURCES["grey PNG"]()
        picture(data.files[0], np.zeros((32, 32), np.uint8))
        with pytest.raises(rm.InputError, match="has changed"):
            under(adding(0.1), data)


@pytest.mark.parametrize("key", ["crop", "squash", "pad"])
@pytest.mark.parametrize("shape", [(28, 28), (450, 600), (97, 33), (64, 201)])
def test_resizing_on_a_device_gives_pillows_pixels(key, shape, device):
    images, fit = (
        np.random.default_rng(0).integers(256, size=(2, 3, *shape), dtype=np.uint8),
        BuiltInFit(64, key),
    )
    expected = np.stack([fit(as_picture(image)) for image in images])
    np.testing.assert_array_equal(fitted_on_device(torch.tensor(images).to(device), fit).cpu(), expected)


@pytest.mark.parametrize(
    "name", ["camera/rotation", "ct/low_dose+shot", "shot+camera/defocus", "xray/window+jpeg"]
)
def test_a_gpu_is_never_waited_for(name):
    for index in range(6):
        values = np.random.default_rng(index).integers(2000, size=(40, 40), dtype=np.uint16)
        dicom(f"data/{'ab'[index % 2]}/{index}.dcm", values, **BRAIN)
    batches = CorruptedBatches(dataset("data"), create_corruptor(name, 3), 0, CUDA)
    with fake_cuda() as gpu:
        few, many = (gpu.count(lambda size=size: list(batches.of([np.arange(size)]))) for size in (2, 6))
    assert few == many
    assert (few[0] > 0, few[1]) == (True, 0)


class TestComposing:
    def test_each_part_draws_what_it_draws_alone(self):
        data = SOURCES["JPEG"]()
        fault, shot = create_corruptor("camera/sensor_noise", 2), create_corruptor("shot", 2)
        both = create_corruptor("camera/sensor + shot", 2)
        assert tuple(both.condition) == ("camera/sensor_noise+shot_noise", 2)
        np.testing.assert_array_equal(
            under(both, data), shot.apply(torch.tensor(under(fault, data)), data.ids, 0)
        )
        later = fault.apply(torch.tensor(under(shot, data)), data.ids, 0)
        np.testing.assert_array_equal(under(create_corruptor("shot+camera/sensor", 2), data), later)

    @pytest.mark.parametrize("name", ["shot", "jpeg", "camera/sensor_noise"])
    def test_a_harmless_part_changes_nothing(self, name):
        data, harmful = SOURCES["CT"](), create_corruptor(name, 3)
        for parts in ([adding(0), harmful], [harmful, adding(0)]):
            np.testing.assert_array_equal(under(compose(parts, 3), data), under(harmful, data))

    @pytest.mark.parametrize("name", ["gaussian_noise", "xray/quantum_noise"])
    def test_the_same_noise_twice_is_drawn_twice(self, name):
        grey = torch.full((1, 3, 96, 96), 128, dtype=torch.uint8)
        once, twice = (rm.corrupt(grey, names, 1).float().std() for names in (name, f"{name}+{name}"))
        assert twice / once == pytest.approx(2**0.5, rel=0.05)

    def test_two_faults_have_no_8_bits_between_them(self):
        data = SOURCES["grey PNG"]()
        there_and_back = compose([adding(0.5), adding(-0.5, name="back")], 1)
        np.testing.assert_array_equal(under(there_and_back, data), data.pixels)

    @pytest.mark.parametrize(
        ("name", "severity", "message"),
        [
            ("fog+", 1, "lacks"),
            ("fog+gaussian_sweep", 1, "no severities"),
            ("fog+snow", 0.5, "Severity must"),
        ],
    )
    def test_refusals(self, name, severity, message):
        with pytest.raises(rm.InputError, match=message):
            create_corruptor(name, severity)


class Bright(nn.Module):
    """Segments what is brighter than mid-grey."""

    def forward(self, images):
        return 50 * torch.cat([0.5 - images[:, :1], images[:, :1] - 0.5], dim=1)


@pytest.fixture
def bars():
    """Oblong images of a bright bar that leaves the central square when it turns, and their masks."""
    for folder in ("images", "masks"):
        Path("bars", folder).mkdir(parents=True)
        for index in range(8):
            values = np.zeros((90, 150), np.uint8)
            values[10 + index : 30 + index, 60:140] = 255
            picture(f"bars/{folder}/{index}.png", values)
    return "bars"


class TestMovedMasks:
    @pytest.mark.parametrize("fit", ["squash", "crop", "pad"])
    def test_a_perfect_segmenter_stays_perfect(self, bars, fit):
        conditions = {"corruption": ["camera/rotation", "jpeg+camera/rotation"], "severity": 5}
        network = {"classes": ["background", "foreground"], "mean": 0, "std": 1, "device": "cpu"}
        rows = rm.evaluate(
            Bright(), bars, task="segmentation", size=96, fit=fit, split="all", **conditions, **network
        )
        assert len(rows) == 3
        assert rows["dice"].between(0.96, 1).all()

    def test_the_cells_counts_are_of_the_moved_masks(self, bars):
        data = dataset(bars, task="segmentation", fit="crop")
        batches, rows = CorruptedBatches(data, create_corruptor("camera/rotation", 5), 0, CPU), np.arange(8)
        assert (
            batches.labels(rows)[:, 1].tolist() == (batches.moved_masks(rows) == 1).sum(axis=(1, 2)).tolist()
        )
        assert (batches.labels(rows) != data.labels).any()

    @pytest.mark.parametrize("name", ["camera/rotation", "jpeg+camera/rotation"])
    def test_in_training(self, bars, name):
        data, rows = dataset(bars, task="segmentation", size=48), np.arange(8)
        batch = RobustBatch(data, rows, [create_corruptor(name, 5)], 0.6, np.random.default_rng(0))
        images, masks = (
            batch.corrupted(torch.tensor(batch.images(CPU))),
            batch.moved(torch.tensor(batch.masks())),
        )
        assert ((images[:, 0] > 127) == (masks == 1)).float().mean() > 0.995
        assert 0 < (masks.numpy() != data.masks[rows]).any(axis=(1, 2)).sum() < 8


WINDOW = """
import numpy as np
from torchvision import transforms
from robustbench_med import full_depth

@full_depth
def bone(hounsfield):
    return ((hounsfield - 1000).clip(0, 255)).round().astype(np.uint8)

pipeline = transforms.Compose([bone, transforms.Resize((32, 32)), transforms.ToTensor()])
first_half = transforms.Compose(pipeline.transforms[:2])
late = transforms.Compose([transforms.Resize((32, 32)), bone, transforms.ToTensor()])
floats = full_depth(lambda values: values / 4000)
"""


class Recording(nn.Module):
    def __init__(self):
        super().__init__()
        self.greys = set()

    def forward(self, images):
        if len(images) == 6:
            self.greys.update((255 * images).round().unique().tolist())
        return torch.zeros(len(images), 2)


class TestFullDepth:
    @pytest.fixture(autouse=True)
    def _pipelines(self):
        Path("own.py").write_text(WINDOW)

    def evaluate(self, network, **options):
        return rm.evaluate(network, "data", classes=["a", "b"], outputs="logits", split="all", **options)

    def test_a_pipeline_gets_the_files_units_after_the_fault(self):
        scans(low=2124, high=2125, **BRAIN)  # 1,100 HU, which the file's own window shows as white

        @rm.register_fault("HU", [10, 20, 30, 40, 50], in_hounsfield=True)
        def drift(images, level, draws):
            return images + level

        self.evaluate(network := Recording(), transform="own.py:pipeline", corruption="drift", severity=3)
        assert network.greys == {100, 130}

    def test_a_fault_that_changes_nothing_gives_the_clean_pixels(self):
        data = scans(low=2000, high=2300, options={"fit": "own.py:first_half"}, **BRAIN)
        assert len(np.unique(data.pixels)) > 200
        np.testing.assert_array_equal(under(adding(0), data), data.pixels)

    @pytest.mark.parametrize(
        ("options", "message"),
        [
            ({"transform": "own.py:late"}, "Only the first step"),
            ({"transform": "own.py:floats"}, "must give an 8-bit picture"),
            ({"transform": "own.py:pipeline", "fit": "crop", "size": 32}, "Leave out --fit"),
        ],
    )
    def test_refusals(self, options, message):
        scans(**BRAIN)
        with pytest.raises(rm.InputError, match=message):
            self.evaluate(Recording(), **options)

    def test_colour_is_refused(self):
        with pytest.raises(rm.InputError, match="for grey images"):
            folder_of(picture, high=256, dtype=np.uint8, channels=[3], fit="own.py:first_half")


PLUGIN = """
from robustbench_med import register_fault

@register_fault("% of the light", levels=[10, 20, 40, 60, 80], highest=100)
def worn_lamp(images, percent, draws):
    return images * (1 - percent / {})
"""


class TestUsersFaults:
    def test_a_plugins_cells_are_reused_until_its_code_changes(self, checkpoint):
        command = ["evaluate", "--model", checkpoint, "--plugin", "lamp.py", "--corruption", "worn_lamp"]
        command += ["--level", "0,35", "--limit", 6, "--out", "run"]
        Path("lamp.py").write_text(PLUGIN.format(100))
        clean, harmless, worn = results(*command)
        assert (worn["severity"], worn["unit"]) == (35, "% of the light")
        assert clean["nll"] == harmless["nll"] != worn["nll"]
        assert "Computing 0 of 3" in robustmed(*command).stderr
        Path("lamp.py").write_text(PLUGIN.format(200))
        assert "--overwrite" in refusal(*command)

    @pytest.mark.parametrize(
        ("before", "after"),
        [("worn_lamp", "worn_lamp"), ("worn_lamp+shot", "worn_lamp"), ("worn_lamp", "fog+worn_lamp")],
    )
    def test_an_edit_leaves_no_cell_of_the_old_code_at_another_level(self, checkpoint, before, after):
        command = ["evaluate", "--model", checkpoint, "--plugin", "lamp.py", "--limit", 6, "--out", "run"]
        Path("lamp.py").write_text(PLUGIN.format(100))
        robustmed(*command, "--corruption", f"{before},shot", "--severity", 1)
        robustmed(*command, "--corruption", after, "--severity", 2)
        Path("lamp.py").write_text(PLUGIN.format(200))
        command += ["--corruption", after, "--severity", 3]
        assert "an earlier version of your code" in refusal(*command)
        robustmed(*command, "--overwrite")
        manifest = rm.load_run("run").manifest
        assert [slot.corruption for slot in manifest.planned] == ["clean", "shot_noise", after]
        assert (len(manifest.conditions), len(list(Path("run/cells").iterdir()))) == (3, 3)

    def test_runs_of_an_edited_part_are_not_compared(self, checkpoint):
        command = ["evaluate", "--model", checkpoint, "--plugin", "lamp.py", "--limit", 6, "--severity", 1]
        for divisor in (100, 200):
            Path("lamp.py").write_text(PLUGIN.format(divisor))
            robustmed(*command, "--corruption", "worn_lamp+shot", "--out", f"run{divisor}")
        assert "has other code" in refusal("gate", "run200", "--baseline", "run100")

    @pytest.mark.parametrize(
        ("function", "levels", "message"),
        [
            (lambda images, level, draws: images, [1, 2, 3], "five levels"),
            (lambda images, level, draws: images, [5, 4, 3, 2, 1], "that rise"),
            (lambda images, level, draws: images**level, [2, 3, 4, 5, 6], "harmless=1"),
            (lambda images, level, draws: images.byte(), [1, 2, 3, 4, 5], "float tensor"),
            (lambda images, level, draws: (images**2 - level).sqrt(), [1, 2, 3, 4, 5], "NaN at level 2"),
        ],
    )
    def test_refusals(self, function, levels, message):
        def register_and_use():
            function.__name__ = "mine"
            rm.register_fault("units", levels)(function)
            rm.corrupt(torch.zeros(1, 1, 8, 8, dtype=torch.uint8), "mine", 2)

        with pytest.raises(rm.InputError, match=message):
            register_and_use()


def test_pythons_corrupt_takes_a_level():
    white = torch.full((1, 1, 8, 8), 255, dtype=torch.uint8)
    assert rm.corrupt(white, "camera/underexposure", None, level=1).unique().tolist() == [
        188
    ]  # half the light
    for name, keywords, message in [
        ("fog", {"level": 1}, "Only a single acquisition fault"),
        ("camera/haze", {"level": 2}, "from 0 to 1"),
        ("camera/haze", {"level": float("nan")}, "from 0 to 1"),
        ("camera/haze", {}, "either a severity"),
        ("ct/low_dose", {"severity": 1}, "Hounsfield"),
    ]:
        with pytest.raises(rm.InputError, match=message):
            rm.corrupt(white, name, **{"severity": None} | keywords)


def test_the_sheet_and_the_export_have_the_sweeps_pixels(monkeypatch):
    data, captions = SOURCES["CT"](), []
    monkeypatch.setattr(corrupted, "_write", lambda pen, corner, caption, width: captions.append(caption))
    chosen = ["--corruption", "camera/defocus", "--level", 2.5, "--size", 32]
    robustmed("corrupt", data.files[3], *chosen, "--out", "sheet.png")
    robustmed("corrupt", "--data", "data", "--split", "all", *chosen, "--out", "export")
    (expected,) = under(fault_at_level(FAULTS["camera/defocus"], 2.5), data, [3])
    assert captions == ["clean", "camera/defocus 2.5% of the side"]
    np.testing.assert_array_equal(np.asarray(Image.open("sheet.png"))[30:190:5, 176:336:5, 0], expected[0])
    np.testing.assert_array_equal(Image.open("export/camera/defocus/2.5/000003.png"), expected[0])


def test_an_export_has_the_moved_masks_and_their_classes():
    make_masked("data", 6)
    reading = {"task": "segmentation", "size": 32, "fit": "pad"}
    options = ["--task", "segmentation", "--size", 32, "--fit", "pad", "--map-labels", "255=lesion"]
    chosen = ["--corruption", "camera/rotation", "--severity", 5]
    robustmed("corrupt", "--data", "data", "--split", "all", *options, *chosen, "--out", "export")
    data, exported = dataset("data", **reading), dataset("export/camera/rotation/45", **reading)
    rows, exported_rows = data.rows("all"), exported.rows("all")
    moved = CorruptedBatches(data, create_corruptor("camera/rotation", 5), 0, CPU).moved_masks(rows)
    assert exported.classes == ("background", "lesion")
    np.testing.assert_array_equal(exported.masks[exported_rows], moved)
    assert (moved != data.masks[rows]).any()
    np.testing.assert_array_equal(dataset("export/clean/0", **reading).masks[exported_rows], data.masks[rows])


@pytest.mark.slow
def test_the_other_commands_take_faults(checkpoint, folders):
    fault = ["--corruption", "camera/underexposure,camera/rotation+jpeg", "--severity", 5]
    model = ["--model", checkpoint, *fault]
    plain = results("evaluate", *model, "--limit", 24, "--out", "run")
    adapted = results("evaluate", *model, "--limit", 24, "--adapt", "batch-norm")
    assert adapted[1]["nll"] < plain[1]["nll"]
    assert "No sheet" not in robustmed("errors", "run", "--out", "errors").stderr
    assert len(list(Path("errors").glob("*camera_underexposure*.png"))) == 1
    robustmed("calibrate", *model, "--out", "cooled.json")
    assert "camera/underexposure" in Path("cooled.json").read_text()
    robustmed("explain", *model, "--show", 1, "--out", "maps")
    assert len(json.loads(Path("maps/explain.json").read_text())) == 3


@pytest.mark.slow
def test_a_segmenter_is_trained_calibrated_and_drawn_under_a_moving_fault():
    make_masked("data", 40)
    robust = ["--set", "robust=camera/rotation+shot,camera/haze", "--set", "robust_severities=5"]
    robustmed(
        "train", *TINY, "--data", "data", "--task", "segmentation", "--epochs", 1, *robust, "--out", "model"
    )
    assert rm.load_model("model").origin.header.augmented_with == (
        "camera/haze",
        "camera/rotation+shot_noise",
    )
    robustmed(
        "outlines", "--model", "model", "--corruption", "camera/rotation", "--level", 30, "--out", "drawn"
    )
    assert len(list(Path("drawn").glob("*.png"))) == 2
