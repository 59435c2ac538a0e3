"""What is declared once works everywhere: a new metric, and every method and reader in its registry."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import (
    calibrated,
    dataset,
    make_class_folders,
    make_masked,
    make_run,
    page_data,
    page_difference,
    page_figure,
    results,
    robustmed,
    save_image,
)

from robustbench_med import calibrate, evaluate, load_model, score, train
from robustbench_med.data.layouts.registry import READERS
from robustbench_med.data.spec import Reading
from robustbench_med.metrics import METRICS, metric
from robustbench_med.metrics.classification import images
from robustbench_med.training.methods.registry import METHODS

pytestmark = pytest.mark.filterwarnings("ignore::robustbench_med.RobustmedWarning")


@pytest.fixture
def declared():
    @metric(
        "Doubt", "mean doubt", higher_is_better=False, sums=[lambda sample: 1 - sample.confidence, images]
    )
    def doubt(total, count):
        """One less the mean confidence."""
        return total / count

    yield
    del METRICS["doubt"]


def test_one_declaration_gives_a_metric_its_interval_everywhere(declared, checkpoint):
    (row,) = results("evaluate", "--model", checkpoint)
    assert row["doubt_low"] < row["doubt"] < row["doubt_high"]

    unsure = make_run("unsure", {("unsure", 1): lambda logits, _: logits * 0.9})
    sure = make_run("sure", {("sure", 1): calibrated})
    (compared,) = results("compare", sure, unsure, "--metric", "doubt")
    assert 0 < compared["difference_low"] < compared["difference"] < compared["difference_high"]
    assert compared["better"] == "sure"

    failed = robustmed("gate", unsure, "--baseline", sure, "--tolerance", "doubt=0.001", code=1).stdout
    assert "FAIL unsure, clean, doubt" in failed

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

    def test_it_can_be_calibrated_and_still_predicts_probabilities(self, trained, method):
        model = load_model(calibrate(trained(method), "calibrated"))
        before, after = evaluate([trained(method), model], split="val").nll
        assert after <= before
        assert model.predict(torch.zeros(2, 3, 32, 32, dtype=torch.uint8)).sum(1).tolist() == pytest.approx(
            [1, 1]
        )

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


TASKS = {"images and masks": "segmentation"}
EXAMPLES = {
    "synthetic": lambda: "synthetic",
    "medmnist": arrays,
    "ham10000": lambda: label_table("HAM10000_metadata.csv", "image_id,dx,lesion_id"),
    "aptos2019": lambda: label_table("train.csv", "id_code,diagnosis,description", "train_images"),
    "label table": lambda: label_table("labels.csv", "image,label,patient"),
    "images and masks": lambda: str(make_masked("data", 12)),
    "class folders": lambda: str(make_class_folders("data", 10)),
}


@pytest.mark.parametrize("reader", READERS)
class TestEveryReader:
    def test_it_is_the_first_to_take_its_layout(self, reader):
        spec = Reading(location=EXAMPLES[reader](), task=TASKS.get(reader))
        assert next(name for name, read in READERS.items() if read(spec)) == reader

    def test_it_leaves_an_empty_folder_to_the_others(self, reader):
        Path("empty").mkdir()
        assert READERS[reader](Reading(location="empty")) is None

    def test_its_data_can_be_scored_and_no_group_spans_splits(self, reader):
        data = dataset(EXAMPLES[reader](), task=TASKS.get(reader))
        assert data.pixels.shape[0::2] == (len(set(data.ids)), 32)
        assert data.task.classes_in(data.labels, data.classes).any(axis=1).all()
        if reader not in TASKS:
            assert score(np.eye(len(data.classes))[data.labels], data.labels)["accuracy"] == 1
        assert pd.Series(data.splits).groupby(list(data.groups)).nunique().max() == 1
        assert dataset(data.record.spec.location, task=TASKS.get(reader)).record == data.record
