"""Data, modules and losses of the user's own: from FILE.py:NAME, and as objects in Python."""

import doctest
import gc
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import ROOT, TINY, TINY_STUDY, altered, bright_or_dark, dataset, refusal, results, robustmed
from PIL import Image
from torch import nn
from torch.utils.data import DataLoader, Subset, SubsetRandomSampler, TensorDataset, WeightedRandomSampler

import robustbench_med as rm
from robustbench_med import InputError
from robustbench_med.core import in_memory
from robustbench_med.core.in_memory import held_meanwhile

pytestmark = pytest.mark.filterwarnings("ignore::robustbench_med.RobustmedWarning")

LABELS = np.arange(40) % 2
IMAGES = (
    np.random.default_rng(0).integers(40, 100, (40, 32, 32, 3)) + 100 * LABELS[:, None, None, None]
).astype(np.uint8)
TENSORS = torch.from_numpy(IMAGES).permute(0, 3, 1, 2)
MASKS = (IMAGES[..., 0] % 3).astype(np.int64)
AS_THEY_ARE = {"mean": 0, "std": 1, "split": "all", "device": "cpu"}


class Brightness(nn.Module):
    def __init__(self, middle=0.47):
        super().__init__()
        self.middle = nn.Parameter(torch.tensor(middle))

    def forward(self, images):
        bright = 10 * (images.mean((1, 2, 3)) - self.middle)
        return torch.stack([-bright, bright], 1)


def opened(data, **options):
    with held_meanwhile(data, "data") as location:
        return dataset(location, **{"size": None, **options})


def saved(arrays, folder="images"):
    Path(folder).mkdir(exist_ok=True)
    for number, array in enumerate(arrays):
        Image.fromarray(array.astype(np.uint8)).save(f"{folder}/{number:02}.png")
    return [f"{folder}/{number:02}.png" for number in range(len(arrays))]


FORMS = {
    "arrays": lambda: (IMAGES, LABELS),
    "labels in a column": lambda: (IMAGES, LABELS[:, None]),
    "tensors": lambda: TensorDataset(TENSORS, torch.from_numpy(LABELS)),
    "ToTensor's floats": lambda: TensorDataset(TENSORS / 255, torch.from_numpy(LABELS).float()),
    "a shuffling loader": lambda: DataLoader(FORMS["tensors"](), 7, shuffle=True, drop_last=True),
    "PIL images": lambda: list(zip(map(Image.fromarray, IMAGES), LABELS, strict=True)),
    "dicts of paths": lambda: [
        {"image": path, "label": label} for path, label in zip(saved(IMAGES), LABELS, strict=True)
    ],
    "a DataFrame of paths": lambda: pd.DataFrame({"path": saved(IMAGES), "dx": LABELS}, index=range(50, 90)),
    "a DataFrame of arrays": lambda: pd.DataFrame({"image": list(IMAGES), "label": LABELS}),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_pixels_and_labels(form):
    data = opened(FORMS[form](), size=32)
    rows = data.rows("all")
    np.testing.assert_array_equal(data.images(rows), TENSORS)
    assert (data.classes, data.labels[rows].tolist()) == (("0", "1"), LABELS.tolist())


def test_a_dict_gives_ids_patients_a_split_and_attributes():
    items = [
        {"image": IMAGES[row], "label": "ab"[row % 2], "id": f"x{row}", "patient": row // 2}
        | {"split": ["train", "validate", "test"][row // 2], "attributes": {"Sex": "FM"[row % 2]}}
        for row in range(6)
    ]
    data = opened(items)
    assert (data.ids[5], data.patients, data.attributes["sex"]) == ("x5", list("001122"), list("FMFMFM"))
    assert (data.splits.tolist(), data.size) == (["train", "train", "val", "val", "test", "test"], 32)


def test_a_loaders_choice_of_images_is_kept():
    whole = FORMS["tensors"]()
    data = opened(DataLoader(whole, 4, sampler=SubsetRandomSampler([9, 2, 5])))
    np.testing.assert_array_equal(data.pixels, TENSORS[[2, 5, 9]])


class Named(list):
    def __init__(self, items, classes):
        super().__init__(items)
        self.classes = classes


def test_each_splits_indices_are_named_by_its_own_classes():
    train = Named([(IMAGES[row], row) for row in range(3)], ["c", "a", "b"])
    assert opened(Subset(train, [2, 0])).label_texts == ["b", "c"]
    assert opened(train).classes == ("c", "a", "b")
    assert opened({"train": train, "test": Named([(IMAGES[4], 0)], ["b"])}).label_texts == list("cabb")


@pytest.mark.parametrize(
    "labels",
    [
        np.array([[1, 1], [0, -1], [0, 0]]),
        torch.tensor([[1, 1], [0, torch.nan], [0, 0]]),
        pd.DataFrame({"0": [True, False, False], "1": [1, -1, 0]}),
    ],
)
def test_findings(labels):
    data = opened((IMAGES[:3], labels))
    assert (data.task.name, data.labels.tolist()) == ("multi-label", [[1, 1], [0, -1], [0, 0]])


def test_findings_by_name_and_one_hot_classes():
    names = [["mass", "edema"], [], ["mass"]]
    assert opened((IMAGES[:3], names)).labels.tolist() == [[1, 1], [0, 0], [0, 1]]
    frame = pd.DataFrame({"image": saved(IMAGES[:3]), "labels": names})
    assert opened(frame).labels.tolist() == [[1, 1], [0, 0], [0, 1]]
    assert opened((IMAGES[:3], np.eye(3)[[2, 0, 1]]), task="classification").labels.tolist() == [2, 0, 1]


@pytest.mark.parametrize(
    "form",
    [
        lambda: (IMAGES[:6], MASKS[:6]),
        lambda: (TENSORS[:6], torch.from_numpy(MASKS[:6, None]).float()),
        lambda: (saved(IMAGES[:6]), saved(MASKS[:6], "masks")),
        lambda: [{"image": path, "mask": mask} for path, mask in zip(saved(IMAGES[:6]), MASKS, strict=False)],
    ],
)
def test_masks_make_a_segmentation(form):
    data = opened(form(), size=32)
    assert (data.task.name, data.fit.key) == ("segmentation", "squash")
    np.testing.assert_array_equal(data.masks[data.rows("all")], MASKS[:6])


class Flipping(list):
    """It flips one image at every second reading, as a rare augmentation would."""

    def __init__(self, index):
        super().__init__(zip(IMAGES[::-1], LABELS, strict=True))
        self.flipped, self.readings = index, 0

    def __getitem__(self, index):
        image, label = super().__getitem__(index)
        self.readings += index == self.flipped
        return image[::-1] if index == self.flipped and self.readings % 2 else image, label


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (lambda: (TENSORS / 127.5 - 1, LABELS), "has been normalised.*--transform"),
        (lambda: (TENSORS / 256, LABELS), "normalised or resampled"),
        (lambda: (TENSORS.float(), LABELS), "normalised or resampled"),
        (lambda: (IMAGES[..., 0].astype(np.uint16), LABELS), "black and its white are not known"),
        (lambda: [(Image.fromarray(IMAGES[0, ..., 0].astype(np.uint16)), 0)], "black and its white"),
        (lambda: Flipping(0), "Item 0 .* random augmentation"),
        (lambda: Flipping(39), "Item 39 .* random augmentation"),
        (lambda: (np.zeros((3, 8, 8, 8), np.uint8), [0, 1, 0]), "3-D is not supported yet"),
        (lambda: [("scan.nii.gz", 0)], "3-D is not supported yet"),
        (lambda: (IMAGES, LABELS[:5]), "40 images, but 5 labels"),
        (lambda: (IMAGES, LABELS / 2), "label 0.5"),
        (lambda: (IMAGES, np.eye(2)[LABELS]), "one-hot.*--task"),
        (lambda: (IMAGES, MASKS / 2), "no map of classes"),
        (lambda: (IMAGES, np.eye(3)[MASKS]), "a channel for each class"),
        (lambda: (IMAGES, MASKS[:, :16]), "mask is 32×16"),
        (lambda: [(IMAGES[0], 0, 0)], "not 3 values"),
        (lambda: [{"img": IMAGES[0]}], "needs the key image"),
        (lambda: [{"image": image, "label": 0, "id": 1} for image in IMAGES], "several items for 1"),
        (lambda: [{"image": IMAGES[0]}], "has no label"),
        (lambda: IMAGES, "Give a pair"),
        (lambda: {"images": IMAGES}, "keys train, val or test"),
        (lambda: iter(IMAGES), "has a length"),
        (lambda: 3, "not int"),
        (list, "no items"),
        (lambda: DataLoader(FORMS["tensors"](), collate_fn=list), "collate_fn"),
        (lambda: DataLoader(FORMS["tensors"](), sampler=WeightedRandomSampler([1] * 40, 40)), "sampler"),
    ],
)
def test_what_would_give_a_wrong_number_is_refused(data, message):
    with pytest.raises(InputError, match=message):
        opened(data())


OWN = """
from pathlib import Path
import numpy as np

Path("ran").touch()

def data():
    return np.load("images.npy"), np.arange(40) % 2
"""


@pytest.fixture
def own():
    Path("own.py").write_text(OWN)
    np.save("images.npy", IMAGES)
    return "own.py:data"


def test_the_cache_follows_the_pixels_though_the_code_is_the_same(own):
    before = dataset(own).record
    changed = IMAGES.copy()
    changed[37, 5, 5] += 1
    np.save("images.npy", changed)
    data = dataset(own)
    np.testing.assert_array_equal(data.pixels, changed.transpose(0, 3, 1, 2))
    assert data.record.fingerprint != before.fingerprint


def test_floats_give_the_figure_of_the_users_own_loop_or_none():
    floats, network = FORMS["ToTensor's floats"](), Brightness()
    with pytest.raises(InputError, match="--mean 0 --std 1"):
        rm.evaluate(network, floats)
    expected = nn.functional.cross_entropy(network(TENSORS / 255), torch.from_numpy(LABELS))
    assert rm.evaluate(network, floats, **AS_THEY_ARE).nll[0] == pytest.approx(expected.item(), abs=1e-6)


def test_a_table_stands_for_its_run():
    good, bad = (
        rm.evaluate(
            {name: Brightness(middle)}, (IMAGES, LABELS), corruption="shot", severity=1, **AS_THEY_ARE
        )
        for name, middle in (("good", 0.47), ("bad", 0.9))
    )
    assert rm.summarise(good).nll[0] == pytest.approx(good.nll[1])
    assert abs(rm.compare([good, bad], metric="accuracy", corruption="clean").difference[0]) == 0.5
    assert not rm.gate(bad, good).passed
    assert set(rm.errors(bad).label) == {"1"}
    for other in (good.copy(), good[:1], pd.concat([good, bad])):
        with pytest.raises(InputError, match="very DataFrame"):
            rm.summarise(other)
    bad.loc[1, "model"] = "edited"
    with pytest.raises(InputError, match="very DataFrame"):
        rm.summarise(bad)

    run = rm.load_run(good)
    del good, other
    gc.collect()
    folder = run.path
    assert len(run.predictions()) == 80
    del run
    gc.collect()
    assert not folder.exists()


def test_a_tables_views_hold_in_later_calls():
    options = {"corruption": "shot", "severity": 1, **AS_THEY_ARE}
    strict = rm.evaluate(Brightness(), (IMAGES, LABELS), positive="1", threshold=0.999, out="run", **options)
    assert strict.sensitivity[0] == rm.summarise(strict).sensitivity[0] == 0
    assert rm.summarise(strict, positive="1", threshold=0.5).sensitivity[0] == 1
    plain = rm.evaluate({"other": Brightness(0.5)}, (IMAGES, LABELS), **options)
    with pytest.raises(InputError, match="different views"):
        rm.compare([strict, plain])


@pytest.mark.slow
def test_a_checkpoint_or_a_run_runs_the_datas_code_only_with_leave(own):
    robustmed("train", *TINY, "--data", own, "--epochs", 1, "--out", "net")
    altered(Path("net"), "net", lambda weights: 0 * weights)  # so that there are mistakes to draw
    Path("ran").unlink()
    assert "--trust" in refusal("evaluate", "--model", "net")
    robustmed(
        "evaluate", "--model", "net", "--data", bright_or_dark("other"), "--map-labels", "dark=0,light=1"
    )
    assert not Path("ran").exists()
    trusted = results("evaluate", "--model", "net", "--trust", "--out", "run")
    assert trusted == results("evaluate", "--model", "net", "--data", own)
    assert trusted[0]["n"] == 12
    Path("ran").unlink()
    assert "--data FILE.py:NAME" in robustmed("errors", "run", "--out", "sheets").stderr
    assert not Path("ran").exists()
    robustmed("errors", "run", "--data", own, "--out", "drawn")
    assert Path("ran").exists()


@pytest.mark.slow
def test_a_study_takes_a_file_beside_it(own):
    Path("lab").mkdir()
    Path("own.py").rename("lab/own.py")
    study = TINY_STUDY.replace("[data]", f'[data]\nlocation = "{own}"')
    Path("lab/study.toml").write_text(f"seeds = [1]{study}[methods.baseline]")
    robustmed("study", "lab/study.toml", "--out", "study")
    assert results("score", "study")[0]["n"] == 12


@pytest.mark.slow
def test_a_module_is_trained_with_a_loss_object(monkeypatch):
    network, data = Brightness(3.0), {"train": (IMAGES[:30], LABELS[:30]), "test": (IMAGES[30:], LABELS[30:])}
    options = {"epochs": 6, "device": "cpu", "set": {"learning_rate": 0.3, "batch_size": 8}}
    path = rm.train(network, data, "net", loss=nn.CrossEntropyLoss(label_smoothing=0.1), **options)
    assert (network.middle.item(), network.training) == (3.0, True)
    table = rm.evaluate(path, data)
    assert (table.n[0], table.accuracy[0]) == (10, 1)
    assert Path(rm.report(table, "report")).is_file()

    rm.train(
        "baseline",
        data,
        "other",
        backbone=network,
        loss=lambda logits, labels: logits[:, 1].mean(),
        **options,
    )
    assert rm.load_model("other").network.middle > 3 > rm.load_model(path).network.middle
    with pytest.raises(InputError, match="--overwrite"):
        rm.train(network, data, "net", loss=nn.CrossEntropyLoss(label_smoothing=0.1), **options)
    with pytest.raises(InputError, match="data in memory"):
        rm.evaluate(path)

    monkeypatch.setattr(in_memory, "_held", {})  # as in another process
    with pytest.raises(InputError, match="arch=module"):
        rm.evaluate(path, data, trust=True)
    assert rm.evaluate(rm.load_model(path, arch=Brightness()), data).nll[0] == table.nll[0]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("targets", "layers", "loss", "metric"),
    [
        (
            np.stack([LABELS, LABELS], 1),
            [nn.AdaptiveAvgPool2d(1), nn.Flatten()],
            nn.BCEWithLogitsLoss(),
            "auroc",
        ),
        (np.broadcast_to(LABELS[:, None, None], (40, 32, 32)), [], nn.CrossEntropyLoss(), "dice"),
    ],
)
def test_a_module_learns_findings_and_masks(targets, layers, loss, metric):
    torch.manual_seed(0)
    network, data = nn.Sequential(nn.Conv2d(3, 2, 1), *layers), (IMAGES, targets)
    keys = {"learning_rate": 0.2, "batch_size": 8, "rotation": 0.0}
    path = rm.train(network, data, "net", loss=loss, epochs=5, device="cpu", set=keys)
    assert rm.evaluate(path, data)[metric][0] == 1


@pytest.mark.parametrize("arguments", [{"recipe": 3}, {"loss": 3}, {"backbone": 3}, {"data": 3}])
def test_train_refuses_anything_else(arguments):
    with pytest.raises(InputError, match="not int"):
        rm.train(
            **{"recipe": Brightness(), "data": "synthetic", "out": "net"}
            | arguments
            | ({"recipe": "baseline"} if "backbone" in arguments else {})
        )


@pytest.mark.slow
def test_the_notebook_path_of_the_docs():
    for name, label in (("benign", 0), ("malignant", 1)):
        Path("held_out").mkdir(exist_ok=True)
        saved(IMAGES[label == LABELS], f"held_out/{name}")
    text = (ROOT / "docs/python.md").read_text(encoding="utf-8")
    test = doctest.DocTestParser().get_doctest(text, {"network": Brightness(-0.06)}, "python.md", None, 0)
    assert doctest.DocTestRunner().run(test, clear_globs=False).failed == 0
    assert 0 < len(test.examples) <= 10
    assert test.globs["table"].accuracy[0] == 1
    assert Path("accuracy.png").stat().st_size > 5000


def test_retinamnist_from_memory_gives_the_figures_of_its_file(real_data):
    path = real_data / "medmnist/retinamnist.npz"
    arrays = dict(np.load(path))
    pictures = list(zip(map(Image.fromarray, arrays["test_images"]), arrays["test_labels"], strict=True))
    torch.manual_seed(0)
    network = nn.Sequential(nn.Flatten(), nn.Linear(3 * 28 * 28, 5))
    options = {
        "mean": 0.5,
        "std": 0.5,
        "ordinal": True,
        "size": 32,
        "input_size": 28,
        "corruption": "shot",
        "severity": 3,
    }
    of_file = rm.evaluate(network, path, **options)
    assert of_file.n.tolist() == [400, 400]
    pd.testing.assert_frame_equal(rm.evaluate(network, arrays, **options), of_file, check_exact=True)
    for data in ({"test": pictures}, {"test": DataLoader(pictures, 64, shuffle=True)}):
        figures = ["accuracy", "qwk", "nll", "ece", "auroc"]
        pd.testing.assert_frame_equal(
            rm.evaluate(network, data, **options)[figures], of_file[figures], check_exact=True
        )
