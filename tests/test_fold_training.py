"""Folds and shares of the training images, in `train` and in a study."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import (
    TINY,
    TINY_STUDY,
    bright_or_dark,
    brightness_model,
    dataset,
    make_class_folders,
    make_masked,
    page_data,
    refusal,
    results,
    robustmed,
    table_rows,
)

from robustbench_med import gate, load_run, plot
from robustbench_med.analysis.analysis import Analysis
from robustbench_med.corruptions.registry import CORRUPTIONS
from robustbench_med.models.checkpoint import Checkpoint

pytestmark = pytest.mark.filterwarnings("ignore::robustbench_med.RobustmedWarning")
QUICK = [*TINY, "--size", 32, "--epochs", 1]
STUDY = """
[evaluate]
corruptions = ["shot"]
severities = [5]
[views]
positive = "severe"
at_sensitivity = 0.8
[external.other]
location = "other"
[report]
latex_name = { diffmic = '$D$' }
formats = ["html", "latex"]
[methods.baseline]
vary.train_fraction = [0.5, 1.0]
[methods.simplex]
[methods.diffmic]
[methods.both]
ensemble = ["simplex", "diffmic"]
"""


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """The command of a study with two folds and two seeds, which has been run."""
    folder = tmp_path_factory.mktemp("folds")
    make_class_folders(folder / "eyes", 20)
    make_class_folders(folder / "other", 6, seed=1)
    (folder / "study.toml").write_text("seeds = [1, 2]\nfolds = 2\nencoder_seed = 1" + TINY_STUDY + STUDY)
    command = ["study", folder / "study.toml", "--data", folder / "eyes", "--device", "cpu", "--out"]
    assert "no report yet" in robustmed(*command, folder / "out", "--fold", "2/2", "--seeds", 2).stderr
    assert "fold 1 is missing" in refusal("summary", folder / "out")
    robustmed(*command, folder / "out")
    return [*command, folder / "out"]


@pytest.mark.slow
class TestStudy:
    def test_each_image_is_tested_once_by_a_model_that_never_met_it(self, study):
        predictions = load_run(study[-1]).predictions()
        assert set(predictions.groupby(["model", "seed", "corruption"], dropna=False).id.agg("nunique")) == {
            60
        }
        assert len(predictions) == 60 * 2 * (4 * 2 + 1)
        data = dataset(study[3], size=64)
        content = dict(zip(data.ids, data.content, strict=True))
        for fold, rows in predictions.groupby("fold"):
            paths = list(study[-1].glob(f"seed-*/fold-{fold[0]}/models/*.safetensors"))
            assert len(paths) == 8
            for path in paths:
                assert not np.isin(Checkpoint.load(path).trained_on, rows.id.map(content)).any()

    def test_its_folder_opens_as_the_run_of_its_report(self, study):
        out, views = study[-1], ["--positive", "severe", "--at-sensitivity", 0.8]
        robustmed("report", out, *views, "--out", "again", "--formats", "latex")
        own, again = (Analysis.load(Path(folder, "analysis.json")) for folder in (out / "report", "again"))
        assert again.method_cells == own.method_cells
        assert again.external[0].cells == own.external[0].cells
        assert (own.results.basis.n, own.external[0].n) == (60, 18)
        assert not [text for text in own.external[0].caveats if "differ between" in text]
        assert [len(models) for models in own.results.methods.values()] == [2, 2, 2, 2, 1]
        assert "{$D$}" in [row[0] for row in table_rows(out / "report/tables/folds.tex")]
        assert all(row["counts_seeds"] for row in results("compare", out) if row["model"] != "both")
        assert {row["folds"] for row in results("summary", out)} == {2}
        assert results("errors", out, "--out", "errors", "--top", 1)
        assert [data.cases for data in gate(out, out, corruption="clean").data] == [60]

    def test_it_is_done_and_refuses_to_mix_with_a_study_without_folds(self, study):
        rows = results(*study, "--dry-run")
        assert {(row["fold"], row["state"]) for row in rows} == {("1/2", "done"), ("2/2", "done")}
        Path("plain.toml").write_text(TINY_STUDY + "[methods.baseline]")
        assert "holds a study with folds" in refusal("study", "plain.toml", *study[2:])

    def test_a_seed_that_lacks_a_fold_is_an_error(self, study):
        shutil.copytree(study[-1], "out", ignore=shutil.ignore_patterns("models"))
        shutil.rmtree("out/seed-2/fold-2")
        assert "fold 2 is missing" in refusal("compare", "out")

    def test_varied_shares_give_a_learning_curve(self, study):
        out = study[-1]
        half, whole = (
            Checkpoint.load(
                next(out.glob(f"seed-1/fold-1/models/baseline_train_fraction={share}*"))
            ).trained_on
            for share in (0.5, 1.0)
        )
        assert set(half) < set(whole)
        assert len(half) / len(whole) == pytest.approx(0.5, abs=0.06)
        (curve,) = page_data(out / "report")["sections"]["learning_curve"]["curves"]
        assert curve == {"name": "baseline", "shares": [0.5, 1], "methods": [0, 1]}
        table = pd.read_csv(out / "report/results.csv").query("corruption == 'clean'")
        line = plot(out / "report", "learning-curve", metric="auroc").axes[0].lines[0]
        assert line.get_ydata() == pytest.approx(table.groupby("method").auroc.mean()[:2].tolist())


def with_findings(folder):
    table = pd.read_csv(Path(bright_or_dark(folder, 40), "labels.csv"))
    findings = table[["image"]].assign(light=(table.label == "light") * 1, third=(table.index % 3 == 0) * 1)
    findings.to_csv(Path(folder, "labels.csv"), index=False)
    return [folder, "--task", "multi-label"]


@pytest.mark.slow
@pytest.mark.parametrize(
    "make",
    [with_findings, lambda folder: [make_masked(folder, 40), "--task", "segmentation"]],
    ids=["multi-label", "segmentation"],
)
def test_a_checkpoint_of_any_task_is_tested_on_its_own_fold(make):
    data = make("data")
    for fold in (1, 2):
        robustmed("train", *QUICK, "--data", *data, "--fold", f"{fold}/2", "--out", f"model{fold}")
    robustmed("evaluate", "--model", "model1", "--out", "a")
    robustmed("evaluate", "--model", "model2", "--data", data[0], "--out", "b")
    (row,) = results("score", "a", "b")
    assert (row["model"], row["n"], row["folds"]) == ("baseline", 40, 2)
    assert "trained for fold 1/2" in refusal("evaluate", "--model", "model1", "--fold", "2/2")
    assert "trained for fold 2/2" in refusal("evaluate", "--model", "model1", "--model", "model2")


@pytest.mark.slow
def test_unnamed_folds_are_never_taken_for_external_data():
    for fold, name in enumerate("abc"):
        folder = bright_or_dark(name, 20 + 2 * fold)
        model = brightness_model(f"{name}.py", f"return torch.stack([-bright, bright + {fold}], 1)")
        options = "--classes", "dark,light", "--outputs", "logits", "--name", "net"
        robustmed("evaluate", *model, *options, "--data", folder, "--out", f"run-{name}")
    assert "as the folds of a cross-validation do" in refusal(
        "report", "run-a", "run-b", "run-c", "--out", "r"
    )


@pytest.mark.slow
def test_runs_on_a_users_own_split_tables_are_pooled_by_their_names():
    table = pd.read_csv(Path(bright_or_dark("data"), "labels.csv"))
    for fold in range(3):
        split = np.where(table.index // 20 == fold, "test", "train")
        table.assign(split=split).to_csv(f"data/split{fold}.csv", index=False)
        model = brightness_model(f"fold{fold}.py", f"return torch.stack([-bright, bright + {fold / 10}], 1)")
        options = "--classes", "dark,light", "--outputs", "logits", "--data", f"data/split{fold}.csv"
        robustmed("evaluate", *model, *options, "--out", f"runs/fold{fold}")
    robustmed("report", *sorted(Path("runs").iterdir()), "--out", "report", "--formats", "latex")
    analysis = Analysis.load(Path("report/analysis.json"))
    assert (analysis.results.basis.n, analysis.results.models[0].folds, analysis.external) == (60, 3, ())


@pytest.mark.slow
def test_a_study_takes_a_users_fold_models_on_the_datas_own_folds():
    bright_or_dark("data", fold=[number // 30 for number in range(60)])
    for fold in (0, 1):
        brightness_model(f"net{fold}.py", f"return torch.stack([-bright, bright + {100 * fold}], 1)")
    Path("study.toml").write_text(
        'seeds = [1]\nfolds = 2\n[data]\nlocation = "data"\nsize = 32\n[report]\nformats = ["latex"]\n'
        '[methods.ours]\nmodels = "net{fold}.py:Net"\nmean = 0\nstd = 1\n'
        'classes = "dark,light"\noutputs = "logits"'
    )
    robustmed("study", "study.toml", "--out", "out", "--device", "cpu")
    rows = results("score", "out", "--by", "fold")
    assert {row["subgroup"]: row["accuracy"] for row in rows} == {None: 0.75, "fold=0/2": 1, "fold=1/2": 0.5}


def test_a_study_file_names_its_plugins_for_training_and_evaluation(monkeypatch):
    monkeypatch.setitem(CORRUPTIONS, "dimming", None)  # so that it is forgotten afterwards
    del CORRUPTIONS["dimming"]
    Path("lab").mkdir()
    Path("lab/mine.py").write_text(
        "from robustbench_med import register_corruption\n\n"
        "@register_corruption(levels=[2, 3, 4, 5, 6])\n"
        "def dimming(images, level, draws):\n    return images // level\n"
    )
    methods = '[evaluate]\ncorruptions = ["dimming"]\n[methods.baseline]\nset.robust = ["dimming"]'
    Path("lab/study.toml").write_text(f'seeds = [1]\nplugins = ["mine.py"]\n{methods}')
    rows = results("study", "lab/study.toml", "--data", bright_or_dark("data", 20), "--size", 32, "--dry-run")
    assert rows[-1]["detail"] == "0 of 6 cells"


@pytest.mark.slow
def test_folds_of_different_recipes_are_refused_by_the_key_that_differs():
    folder = bright_or_dark("data")
    for fold in (1, 2):
        robustmed(
            "train", *TINY, "--data", folder, "--fold", f"{fold}/2", "--epochs", fold, "--out", f"{fold}/net"
        )
        robustmed("evaluate", "--model", f"{fold}/net", "--out", f"run{fold}")
    assert "in its epochs" in refusal("score", "run1", "run2")


def test_a_study_refuses_an_adaptation_before_it_trains():
    methods = '[methods.tent]\nrecipe = "baseline"\nadapt = "tent"'
    Path("study.toml").write_text("folds = 2" + TINY_STUDY + methods)
    said = refusal("study", "study.toml", "--data", bright_or_dark("data"), "--out", "out", "--device", "cpu")
    assert "needs 8 validation images" in said
    assert not list(Path().glob("out/**/*.safetensors"))
