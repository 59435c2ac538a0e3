import json
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import ROOT, TINY, altered, make_class_folders, refusal, results, robustmed, save_image, stored

from robustbench_med.core.storage import exclusive
from robustbench_med.corruptions.corruptor import Corruptor
from robustbench_med.models.classifier import NetworkClassifier
from robustbench_med.runs.folder import RunFolder

SEVEN = ["gaussian_noise", "shot", "motion", "defocus", "brightness", "contrast", "saturate"]


@pytest.fixture
def evaluate(checkpoint):
    return ["evaluate", "--model", checkpoint]


@pytest.fixture
def work(monkeypatch):
    """Counts the images that are corrupted and predicted."""
    counts = Counter()
    for owner, name in ((Corruptor, "apply_after_resizing"), (NetworkClassifier, "infer")):

        def counting(self, images, *args, _name=name, _real=getattr(owner, name)):  # noqa: B008
            counts[_name] += len(getattr(images, "images", images))
            return _real(self, images, *args)

        monkeypatch.setattr(owner, name, counting)
    return counts


def test_json_has_a_row_per_condition(evaluate):
    rows = results(*evaluate, "--corruption", "shot,shot_noise", "--severity", "1,5", "--sigma", "0.1")
    conditions = [(row["corruption"], row["severity"]) for row in rows]
    assert conditions == [("clean", 0), ("shot_noise", 1), ("shot_noise", 5), ("gaussian_sweep", 0.1)]
    assert {(row["model"], row["seed"], row["n"]) for row in rows} == {("tiny", 42, 72)}
    assert {"accuracy", "macro_f1", "kappa", "qwk", "ece", "nll", "brier", "recall_mild"} < set(rows[0])
    assert rows[2]["accuracy"] < rows[0]["accuracy"]


def test_severities_default_to_all_five(evaluate):
    assert [row["severity"] for row in results(*evaluate, "--corruption", "contrast")] == [0, 1, 2, 3, 4, 5]


def test_the_table_headlines_qwk_only_for_ordinal_data(evaluate):
    plain, graded = (
        robustmed(*evaluate).stdout.split(),
        robustmed(*evaluate, "--grades", "healthy,mild,severe").stdout.split(),
    )
    assert ("Kappa" in plain, "QWK" in plain, "Kappa" in graded, "QWK" in graded) == (
        True,
        False,
        False,
        True,
    )


@pytest.mark.slow
def test_predictions_do_not_depend_on_batch_size_or_order(evaluate):
    runs = []
    for size, names in ((64, SEVEN), (7, SEVEN[::-1]), (1, SEVEN[3:] + SEVEN[:3])):
        conditions = ["--corruption", ",".join(names), "--severity", 2, "--sigma", 0.05]
        robustmed(*evaluate, *conditions, "--batch-size", size, "--out", size)
        runs.append(stored(str(size)))
    assert len(runs[0]) == 9
    for run in runs[1:]:
        for slot, probabilities in runs[0].items():
            np.testing.assert_allclose(run[slot], probabilities, rtol=0, atol=1e-5)


def test_the_seed_changes_the_noise_alone(evaluate):
    first, second = (results(*evaluate, "--sigma", 0.05, "--seed", seed) for seed in (0, 1))
    assert first[0] == second[0]
    assert first[1]["nll"] != second[1]["nll"]


def test_only_new_cells_are_computed(evaluate, work):
    first = results(*evaluate, "--corruption", "shot", "--severity", "1,3")
    assert work["infer"] == 3 * 72
    assert results(*evaluate, "--corruption", "shot", "--severity", "1,3") == first
    assert work["infer"] == 3 * 72
    assert results(*evaluate, "--corruption", "shot", "--severity", "1,3,5")[:3] == first
    assert work["infer"] == 4 * 72


def test_models_share_each_corrupted_batch_and_match_classes_by_name(checkpoint, work):
    other = altered(checkpoint, "reversed", lambda w: w.flip(0), classes=("severe", "mild", "healthy"))
    robustmed("evaluate", "--model", checkpoint, other, "--sigma", 0.05, "--out", "run")
    assert work == {"apply_after_resizing": 2 * 72, "infer": 4 * 72}
    cells = stored("run")
    np.testing.assert_allclose(
        cells["reversed", "gaussian_sweep", 0.05], cells["tiny", "gaussian_sweep", 0.05], atol=1e-6
    )


def test_models_of_one_file_name_stay_apart(checkpoint):
    for folder, factor in (("a", 1), ("b", 2)):
        Path(folder).mkdir()
        altered(checkpoint, f"{folder}/model", lambda w, factor=factor: w * factor)
    assert [row["model"] for row in results("evaluate", "--model", "a/model", "b/model")] == [
        "a/model",
        "b/model",
    ]


def test_new_weights_never_meet_old_cells(checkpoint):
    command = ["evaluate", "--model", altered(checkpoint, "model", lambda w: w)]
    old = results(*command)
    robustmed(*command, "--sigma", 0.1, "--out", "run")
    altered(checkpoint, "model", lambda w: w * 3)
    new = results(*command)
    assert new[0]["nll"] != old[0]["nll"]
    assert [results("score", run) for run in sorted(Path("runs").iterdir())] == [old, new]
    assert "other weights" in refusal(*command, "--out", "run")
    assert len(stored("run")) == 2
    robustmed(*command, "--out", "run", "--overwrite")
    assert results("score", "run") == new


@pytest.mark.parametrize(
    ("option", "named"),
    [
        (["--seed", 1], "seed is 0 there and 1 here"),
        (["--split", "val"], "split is test there and val here"),
        (["--size", 48], "size is 64 there and 48 here"),
        (["--limit", 10], "n is 72 there and 10 here"),
        (["--precision", "bf16"], "precision is fp32 there and bf16 here"),
    ],
)
def test_another_protocol_is_not_mixed_in(evaluate, option, named):
    robustmed(*evaluate, "--out", "run")
    assert named in refusal(*evaluate, "--out", "run", *option)


def test_a_changed_corruption_is_not_reused(evaluate, monkeypatch):
    robustmed(*evaluate, "--sigma", 0.1, "--out", "run")
    monkeypatch.setattr("robustbench_med.corruptions.corruptor.REVISION", -1)
    assert "gaussian_sweep 0.1" in refusal(*evaluate, "--sigma", 0.1, "--out", "run")


def test_a_damaged_cell_is_computed_again(evaluate):
    expected = results(*evaluate, "--out", "run")
    (cell,) = RunFolder(Path("run")).cell_paths()
    data = bytearray(cell.read_bytes())
    data[data.index(stored("run")["tiny", "clean", 0][5, 1].tobytes())] ^= 1
    cell.write_bytes(data)
    assert "damaged" in refusal("score", "run")
    assert results(*evaluate, "--out", "run") == expected


def test_two_processes_do_not_share_a_run(evaluate):
    with exclusive(Path("run/.lock"), Path("run")):
        assert "Another process" in refusal(*evaluate, "--out", "run")


def test_a_newer_format_says_so(evaluate, checkpoint):
    robustmed(*evaluate, "--out", "run")
    manifest = Path("run/manifest.json")
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"format_version": 99}))
    assert "format version 99" in refusal(*evaluate, "--out", "run", "--overwrite")
    assert "format version 99" in refusal(
        "evaluate", "--model", altered(checkpoint, "new", torch.clone, format_version=99)
    )


def test_bf16_is_close_to_fp32_but_not_equal(evaluate):
    for precision in ("fp32", "bf16"):
        robustmed(*evaluate, "--precision", precision, "--out", precision)
    assert 1e-5 < np.abs(stored("fp32")["tiny", "clean", 0] - stored("bf16")["tiny", "clean", 0]).max() < 0.1


def test_nan_names_the_model_condition_and_image(evaluate, monkeypatch):
    predict, calls = NetworkClassifier.infer, []

    def failing(self, images):
        calls.append(predict(self, images))
        if len(calls) == 2:
            calls[-1].probabilities[3, 0] = torch.nan
        return calls[-1]

    monkeypatch.setattr(NetworkClassifier, "infer", failing)
    message = refusal(*evaluate, "--corruption", "shot", "--severity", 3, "--batch-size", 100, "--out", "run")
    (clean,) = RunFolder(Path("run")).cells()
    assert f"tiny (seed 42) under shot_noise 3 is NaN or infinite for image {clean.ids[3]}." in message


def test_collapse_is_flagged(checkpoint):
    result = robustmed("evaluate", "--model", altered(checkpoint, "flat", torch.zeros_like))
    assert "Collapse" in result.stderr
    assert "100% 'healthy'" in result.stderr
    assert "collapsed" in result.stdout


def test_a_blur_on_small_images_warns(evaluate):
    blur = [*evaluate, "--corruption", "motion", "--severity", 1]
    assert "sized for 224" in robustmed(*blur, "--size", 32).stderr
    assert "sized for 224" not in robustmed(*blur).stderr


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--corruption", "shot_nose"], "Did you mean 'shot_noise'?"),
        (["--corruption", "shot", "--severity", "1,6"], "not 6"),
        (["--corruption", "shot", "--severity", "one"], "'one'"),
        (["--corruption", "gaussian_sweep"], "--sigma"),
        (["--corruption", ""], "empty"),
        (["--sigma", "25"], "0–1 pixel scale"),
        (["--sigma", "nan"], "not nan"),
        (["--model", "gone"], "gone does not exist"),
        (["--model", ROOT / "README.md"], "not a model in a format"),
        (["--data", "gone"], "'gone' does not exist"),
        (["--data", "synthetic"], "Class mismatch"),
        (["--device", "cuda:99"], "not available"),
        (["--size", "100000"], "2048"),
    ],
)
def test_bad_input_is_refused_before_any_inference(evaluate, work, options, message):
    assert message in refusal(*evaluate, *options)
    assert not work
    assert not Path("runs").exists()


def test_models_with_different_classes_are_refused(evaluate, checkpoint):
    assert "Class mismatch" in refusal(
        *evaluate, altered(checkpoint, "other", torch.clone, classes=tuple("abc"))
    )


def test_other_data_may_lack_a_class(evaluate):
    make_class_folders("clinic", 10, (("mild", 2), ("severe", 4)), seed=5)
    (row,) = results(*evaluate, "--data", "clinic", "--split", "all")
    assert (row["n"], row["recall_healthy"]) == (20, None)
    assert row["accuracy"] > 0.7


def test_moved_and_changed_data_must_be_named(folders):
    shutil.copytree(folders, "data")
    robustmed("train", *TINY, "--data", "data", "--epochs", 1, "--out", "model")
    expected = results("evaluate", "--model", "model")
    Path("data").rename("moved")
    assert "no longer at" in refusal("evaluate", "--model", "model")
    assert results("evaluate", "--model", "model", "--data", "moved", "--out", "again") == expected
    Path("moved").rename("data")
    save_image("data/mild/0.png", 7)
    assert "have changed" in refusal("evaluate", "--model", "model")


def test_a_model_is_never_silently_tested_on_its_training_images(evaluate, folders):
    robustmed("train", *TINY, "--data", folders, "--epochs", 1, "--split-seed", 1, "--out", "resplit")
    assert "its split differs from this one" in refusal(*evaluate, "resplit")
    assert "Left out 150 of 240 images" in robustmed(*evaluate, "--split", "all").stderr
    assert "trained on" not in robustmed(*evaluate).stderr


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
def test_cuda_agrees_with_the_cpu(evaluate):
    for device in ("cpu", "cuda"):
        robustmed(*evaluate, "--corruption", "contrast,motion", "--device", device, "--out", device)
    for slot, probabilities in stored("cpu").items():
        np.testing.assert_allclose(stored("cuda")[slot], probabilities, atol=1e-3)


def test_a_models_order_of_classes_is_not_taken_for_an_order_of_grades(evaluate):
    assert "--grades" in refusal(*evaluate, "--ordinal")
    usual, other = (
        results(*evaluate, "--sigma", 0.1, "--grades", g)[1]
        for g in ("healthy,mild,severe", "mild,severe,healthy")
    )
    assert usual["nll"] == other["nll"]
    assert [key for key in other if key.startswith("recall") and key.count("_") == 1] == [
        "recall_mild",
        "recall_severe",
        "recall_healthy",
    ]


def test_another_table_is_never_matched_to_the_training_images(folders):
    rows = [f"{path.parent.name}/{path.name},{path.parent.name}" for path in folders.glob("*/*.png")]
    for folder in ("tables", "other"):
        Path(folder).mkdir()
        Path(folder, "labels.csv").write_text("\n".join(["image,label", *rows]))
    robustmed("train", *TINY, "--data", "tables", "--images", folders, "--epochs", 1, "--out", "model")
    assert "None of the images" in refusal("evaluate", "--model", "model", "--data", "other")


def test_models_are_never_paired_across_versions_of_a_corruption(evaluate, checkpoint, monkeypatch):
    robustmed(*evaluate, "--sigma", 0.1, "--out", "old")
    monkeypatch.setattr("robustbench_med.corruptions.corruptor.REVISION", -1)
    other = ["evaluate", "--model", altered(checkpoint, "other", lambda w: w * 2), "--sigma", 0.1, "--out"]
    assert "other predictions" in refusal(*other, "old")
    robustmed(*other, "new")
    assert "gaussian_sweep 0.1 has other code or parameters" in refusal("compare", "old", "new")
