"""What is declared once works everywhere: a new metric or layout, and all that a registry has."""

import runpy
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import (
    TINY_STUDY,
    calibrated,
    dataset,
    make_class_folders,
    make_masked,
    make_run,
    page_data,
    page_difference,
    page_figure,
    refusal,
    results,
    robustmed,
    save_image,
)
from mask_layouts import make_coco, make_nnunet

from robustbench_med import InputError, calibrate, evaluate, gate, load_model, load_run, score, train
from robustbench_med.analysis.shifts import metrics_of_shift
from robustbench_med.data.layouts.registry import READERS
from robustbench_med.data.spec import Reading
from robustbench_med.metrics import meaning_of, metric, metric_named, metric_names, registry
from robustbench_med.tasks import TASKS
from robustbench_med.training.methods.registry import METHODS

pytestmark = pytest.mark.filterwarnings("ignore::robustbench_med.RobustmedWarning")


NEW_METRIC = """
from robustbench_med.metrics import metric
from robustbench_med.metrics.classification import images

@metric("Doubt", "mean doubt", higher_is_better=False, sums=[lambda sample: 1 - sample.confidence, images])
def doubt(total_doubt, n_images):
    "One less the mean confidence."
    return total_doubt / n_images
"""

NEW_LAYOUT = """
from pathlib import Path

from robustbench_med.data.images.files import ImageFiles
from robustbench_med.data.layouts.registry import READERS
from robustbench_med.data.source import Source

def read(spec):
    "One folder of files that are named LABEL--NUMBER.png."
    root = Path(spec.location).resolve()
    paths = sorted(path.name for path in root.glob("*--*.png"))
    if not paths:
        return None
    labels, images = [path.partition("--")[0] for path in paths], ImageFiles(root, paths)
    return Source(name=root.name, location=str(root), ids=paths, labels=labels, images=images)

READERS["labels in names"] = read
"""


def run_as_a_file(source):
    Path("addition.py").write_text(source)
    runpy.run_path("addition.py")


@pytest.fixture
def declared(monkeypatch):
    monkeypatch.setattr(registry, "_METRICS", dict(registry._METRICS))
    run_as_a_file(NEW_METRIC)


def test_one_declaration_gives_a_metric_its_interval_everywhere(declared, checkpoint):
    (row,) = results("evaluate", "--model", checkpoint)
    assert row["doubt_low"] < row["doubt"] < row["doubt_high"]
    assert "One less the mean confidence." in results("list", "metrics")["metrics"]["doubt"]
    assert score([[0.9, 0.1], [0.3, 0.7]], [0, 0])["doubt"] == pytest.approx(0.2)

    unsure = make_run("unsure", {("unsure", 1): lambda logits, _: logits * 0.9})
    sure = make_run("sure", {("sure", 1): calibrated})
    (compared,) = results("compare", sure, unsure, "--metric", "doubt")
    assert 0 < compared["difference_low"] < compared["difference"] < compared["difference_high"]
    assert compared["better"] == "sure"

    failed = robustmed("gate", unsure, "--baseline", sure, "--tolerance", "doubt=0.001", code=1).stdout
    assert "FAIL unsure, clean, doubt" in failed
    checks = gate(unsure, sure, tolerance={"doubt": 0.001}).checks
    assert [check.passed for check in checks if check.metric == "doubt"] == [False]
    assert load_run(sure).results().doubt_low[0] == results("score", "sure.parquet")[0]["doubt_low"]

    robustmed("report", sure, unsure, "--out", "report")
    data, table = page_data("report"), pd.read_csv("report/results.csv")
    mean, _, low, high = page_figure(data, "unsure", "clean", "doubt")
    assert [mean, low, high] == pytest.approx(
        table.loc[1, ["doubt", "doubt_low", "doubt_high"]].tolist(), abs=1e-6
    )
    assert page_difference(data, "unsure", "sure", "clean", "doubt")[1] == pytest.approx(
        compared["difference_low"], abs=1e-6
    )
    assert data["metrics"]["doubt"]["title"] == "Doubt"
    assert data["metrics"]["doubt"]["meaning"] == "One less the mean confidence."


def test_a_new_metric_can_lead_a_studys_report(declared):
    Path("study.toml").write_text(f'seeds = [1]{TINY_STUDY}[methods.baseline]\n[report]\nmetrics = ["doubt"]')
    robustmed("study", "study.toml", "--data", make_class_folders("eyes", 20), "--out", "study")
    assert "Doubt" in Path("study/report/tables/clean.tex").read_text()
    assert 0 < pd.read_csv("study/report/results.csv").doubt[0] < 1


def test_a_name_that_a_task_has_cannot_be_declared_again():
    with pytest.raises(InputError, match="has a metric 'ece' already"):
        metric("ECE", "another", higher_is_better=False, name="ece", tasks=["new", "segmentation"])(len)
    assert not registry.declared_for("new")


def test_the_listed_metrics_are_just_those_that_can_be_asked_for():
    listed = results("list", "metrics")["metrics"]
    assert list(listed) == metric_names()
    for task in TASKS.values():
        of_answers = {found.name: found for found in registry.declared_for(task.name, of_answers=True)}
        known = task.metrics(["a", "b"]) | of_answers | metrics_of_shift(task.name)
        of_task = [name for name, meanings in listed.items() if task.name in meanings]
        assert {found.family or found.name for found in registry.metrics_named(of_task, known, "metric")} == {
            info.family or info.name for info in known.values()
        }
    declared = {found.name for task in TASKS.values() for found in task.declared_metrics()}
    assert set(listed) == declared | {"answered", "coverage", "set_size", "shift_auroc"}


def test_the_page_defines_each_metric_as_its_own_task_does():
    risks = np.random.default_rng(0).random((40, 2))
    columns = {"prob_a": risks[:, 0], "prob_b": risks[:, 1], "label_a": [0, 1] * 20, "label_b": [1, 0] * 20}
    pd.DataFrame(columns).to_csv("findings.csv", index=False)
    robustmed("score", "findings.csv", "--out", "run")
    robustmed("report", "run", "--metric", "auroc,auroc_a", "--out", "report")
    meanings = {key: about["meaning"] for key, about in page_data("report")["metrics"].items()}
    assert all("finding" in meaning for meaning in meanings.values())
    assert "mean over the findings" in meanings["auroc"]
    assert "mean over the findings" not in meanings["auroc_a"]
    assert "pixel" in meaning_of("segmentation", metric_named("segmentation", "ece"))


def test_a_recall_has_a_paired_test_and_a_tolerance():
    old = make_run("old", {("old", 1): calibrated}, count=1200)
    new = make_run("new", {("new", 1): lambda logits, _: logits - 3 * np.eye(5)[3]}, count=1200)
    better = {row["metric"]: row["better"] for row in results("compare", old, new, "--metric", "recall")}
    assert (len(better), better["recall_3"]) == (5, "old")
    command = [
        "gate",
        new,
        "--baseline",
        old,
        *(f"--tolerance={key}=1" for key in ("ece", "nll", "brier", "balanced_accuracy")),
    ]
    assert "FAIL new, clean, recall_3" in robustmed(*command, code=1).stdout
    robustmed(*command, "--tolerance", "recall_3=0.99", "--tolerance", "recall=0.05")


@pytest.fixture(scope="module")
def trained(folders, sites, tmp_path_factory):
    small = {"pretrained": False, "batch_size": 32, "local_backbone": "test_resnet", "head_epochs": 1}
    small |= {"fusion_width": 16, "denoiser_width": 16}
    folder = tmp_path_factory.mktemp("methods")

    @cache
    def checkpoint(method):
        keys = {key: value for key, value in small.items() if key in METHODS[method].recipe_type.model_fields}
        keys |= (
            {"head_epochs": 10, "batch_size": 8} if method == "cl" else {}
        )  # or it has nothing to calibrate
        options = {"backbone": "test_resnet", "size": 32, "epochs": 1, "device": "cpu"}
        return train(
            method, folders, folder / method, set=keys, metadata=sites, group_column="none", **options
        )

    return checkpoint


@pytest.mark.parametrize("method", METHODS)
class TestEveryMethod:
    @pytest.mark.slow
    def test_its_history_agrees_with_an_evaluation_of_the_validation_split(self, trained, method):
        header = load_model(trained(method)).origin.header
        kept = [epoch for epoch in header.history if epoch.epoch == header.epoch][-1].validation
        assert evaluate(trained(method), split="val", device="cpu").nll[0] == pytest.approx(
            kept["nll"], abs=1e-5
        )

    def test_a_loaded_model_evaluates_as_its_file(self, trained, method):
        options = {"corruption": "shot", "severity": 2, "limit": 20, "out": "run"}
        expected = evaluate(trained(method), **options)
        pd.testing.assert_frame_equal(evaluate(load_model(trained(method)), **options), expected)

    @pytest.mark.slow
    def test_it_can_be_calibrated_and_still_predicts_probabilities(self, trained, method):
        model = load_model(calibrate(trained(method), "calibrated"))
        before, after = evaluate([trained(method), model], split="val").nll
        assert after <= before
        assert model.predict(torch.zeros(2, 3, 32, 32, dtype=torch.uint8)).sum(1).tolist() == pytest.approx(
            [1, 1]
        )

    @pytest.mark.slow
    def test_it_can_be_explained_and_profiled(self, trained, method):
        assert results("explain", "--model", trained(method), "--show", 1, "--out", "maps")[0]["n"] == 1
        assert (
            results("profile", "--model", trained(method), "--rounds", 1, "--batch-size", 1)[0]["gflops"] > 0
        )


def label_table(name, header, folder=""):
    for index in range(40):
        save_image(Path("data", folder, f"image{index}.png"), index)
    rows = [f"image{index},{index % 5},lesion{index // 10}-{index % 5}" for index in range(40)]
    Path("data", name).write_text("\n".join([header, *rows]))
    return "data"


def arrays():
    rng = np.random.default_rng(0)
    parts = {
        f"{split}_images": rng.integers(256, size=(8, 32, 32), dtype=np.uint8)
        for split in ("train", "val", "test")
    }
    np.savez("data.npz", **parts, **{key.replace("images", "labels"): np.arange(8) % 2 for key in parts})
    return "data.npz"


def own_dataset():
    Path("own.py").write_text(f"import numpy\n\ndata = numpy.load({arrays()!r})")
    return "own.py:data"


@pytest.fixture
def readers_restored():
    yield
    READERS.pop("labels in names", None)


def test_one_file_adds_a_layout_to_the_command_the_api_and_a_study(checkpoint, readers_restored):
    for index in range(60):
        save_image(f"named/{('healthy', 'mild', 'severe')[index % 3]}--{index}.png", index, 2 * (index % 3))
    command = ["evaluate", "--model", checkpoint, "--data", "named", "--split", "all"]
    assert "Found no labelled images" in refusal(*command)

    run_as_a_file(NEW_LAYOUT)
    (row,) = results(*command)
    assert row["n"] == 60
    assert evaluate(checkpoint, data="named", split="all").nll[0] == pytest.approx(row["nll"])
    Path("study.toml").write_text(f"seeds = [1]{TINY_STUDY}[methods.baseline]")
    steps = results("study", "study.toml", "--data", "named", "--dry-run")
    assert {"train", "evaluate"} <= {step["step"] for step in steps}


TASK_OF_READER = dict.fromkeys(["images and masks", "coco", "nnu-net"], "segmentation")
EXAMPLES = {
    "dataset of your own": own_dataset,
    "synthetic": lambda: "synthetic",
    "medmnist": arrays,
    "ham10000": lambda: label_table("HAM10000_metadata.csv", "image_id,dx,lesion_id"),
    "aptos2019": lambda: label_table("train.csv", "id_code,diagnosis,description", "train_images"),
    "label table": lambda: label_table("labels.csv", "image,label,patient"),
    "images and masks": lambda: str(make_masked("data", 12)),
    "coco": make_coco,
    "nnu-net": make_nnunet,
    "class folders": lambda: str(make_class_folders("data", 10)),
}


@pytest.mark.parametrize("reader", READERS)
class TestEveryReader:
    def test_it_is_the_first_to_take_its_layout(self, reader):
        spec = Reading(location=EXAMPLES[reader](), task=TASK_OF_READER.get(reader))
        assert next(name for name, read in READERS.items() if read(spec)) == reader

    def test_it_leaves_an_empty_folder_to_the_others(self, reader):
        Path("empty").mkdir()
        assert READERS[reader](Reading(location="empty")) is None

    def test_its_data_can_be_scored_and_no_group_spans_splits(self, reader):
        data = dataset(EXAMPLES[reader](), task=TASK_OF_READER.get(reader))
        assert data.pixels.shape[0::2] == (len(set(data.ids)), 32)
        assert data.task.classes_in(data.labels, data.classes).any(axis=1).all()
        if reader not in TASK_OF_READER:
            assert score(np.eye(len(data.classes))[data.labels], data.labels)["accuracy"] == 1
        assert pd.Series(data.splits).groupby(list(data.groups)).nunique().max() == 1
        assert dataset(data.record.spec.location, task=TASK_OF_READER.get(reader)).record == data.record
