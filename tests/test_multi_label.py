"""Several findings per image: the layouts, the measures against their oracles, and the task end to end."""

import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import TINY, advice, dataset, page_data, refusal, results, robustmed, save_image, table_rows
from scipy.special import expit, logit
from sklearn import metrics as sk
from task_intervals import coverage, findings
from torch import nn

import robustbench_med as rm
from robustbench_med.tasks import MULTI_LABEL

pytestmark = pytest.mark.filterwarnings("ignore::robustbench_med.RobustmedWarning")
NAMES = ["Edema", "Mass", "Pleural Effusion", "hernia"]


def write_predictions(path, labels, outputs, kind="prob", **more):
    columns = {f"label_{name}": own for name, own in zip(NAMES, labels.T, strict=True)}
    columns |= {f"{kind}_{name}": own for name, own in zip(NAMES, outputs.T, strict=True)}
    pd.DataFrame(columns | more).to_csv(path, index=False)


@pytest.mark.parametrize("kind", ["prob", "logit"])
def test_the_measures_equal_scikit_learns_on_the_known_labels(kind):
    labels, (outputs, _) = findings(600)
    outputs = outputs.round(2).clip(0.01, 0.99)
    write_predictions("p.csv", labels, logit(outputs) if kind == "logit" else outputs, kind)
    outputs = expit(logit(outputs)) if kind == "logit" else outputs
    (row,) = results("score", "p.csv", "--out", "run")
    pairs = [(y[y >= 0], p[y >= 0]) for y, p in zip(labels.T, outputs.T, strict=True)]
    oracles = {
        "auroc": sk.roc_auc_score,
        "average_precision": sk.average_precision_score,
        "ece": lambda y, p: (
            pd.Series(y - p).groupby(pd.cut(p, np.arange(16) / 15), observed=True).sum().abs().sum() / len(y)
        ),
    }
    for key, oracle in oracles.items():
        expected = [oracle(*pair) for pair in pairs]
        assert [row[f"{key}_{name}"] for name in NAMES] == pytest.approx(expected)
        assert row[f"{key}_low"] < row[key] == pytest.approx(np.mean(expected))
    assert row["nll"] == pytest.approx(np.mean([sk.log_loss(*pair) for pair in pairs]))
    assert results("score", "run") == [pytest.approx(row)]


def test_a_finding_has_its_threshold_subgroups_calibration_and_gate():
    labels, (good, sure) = findings(1200)
    sex = np.where(np.arange(1200) % 3, "f", "m")
    for name, outputs in (("good", good), ("sure", sure)):
        for split, rows in (("", slice(600)), ("-val", slice(600, None))):
            write_predictions(f"{name}{split}.csv", labels[rows], outputs[rows], sex=sex[rows], model=name)
        robustmed("score", f"{name}.csv", "--keep", "sex", "--out", name)
    whole, women, _ = results("score", "good", "--positive", "mass", "--threshold", 0.1, "--by", "sex")
    y, p = labels[:600, 1], good[:600, 1]
    assert (whole["n"], women["n"]) == ((y >= 0).sum(), ((y >= 0) & (sex[:600] == "f")).sum())
    assert women["specificity"] == pytest.approx((p[(y == 0) & (sex[:600] == "f")] < 0.1).mean())
    assert results("score", "good", "--by", "sex")[1]["auroc_Mass"] == pytest.approx(women["auroc"])
    plain, cooled = (
        results("score", "sure", *view)[0]
        for view in ([], ["--calibrate", "temperature", "--fit-on", "sure-val.csv"])
    )
    assert cooled["nll"] < plain["nll"]
    assert cooled["auroc"] == pytest.approx(plain["auroc"])
    assert "FAIL sure, clean, auroc:" in robustmed("gate", "sure", "--baseline", "good", code=1).stdout
    assert len(results("gate", "good", "--min", "auroc=0.7")["checks"]) == 1
    assert results("compare", "good", "sure.csv", "--metric", "nll")[0]["better"] == "good"
    assert "--positive" in advice("errors", "good", "--out", "errors")
    assert "one at a time" in advice("score", "good", "--positive", "Mass,Edema")


@pytest.mark.slow
def test_the_intervals_cover():
    """benchmarks/task_intervals.py has the trials to hold each one to 93%; these hold all together."""
    hits = coverage(MULTI_LABEL, 500, 60, 30_000)
    assert len(hits) == 8 * 3
    assert min(map(np.mean, hits.values())) >= 0.88
    assert np.mean(np.concatenate(list(hits.values()))) >= 0.95


@pytest.fixture
def images():
    for index in range(6):
        save_image(f"data/p{index}.png", index)
    return [f"p{index}.png" for index in range(6)]


def test_bars_columns_and_arrays_give_the_same_labels(images):
    expected = [[1, 0], [1, 1], [0, 0], [0, 1], [0, 0], [1, 0]]
    joined = ["Edema", "Mass | Edema", "No Finding", "Mass", "No Finding", "Edema"]
    pd.DataFrame({"Image Index": images, "Finding Labels": joined}).to_csv("data/t.csv", index=False)
    data = dataset("data")
    assert (data.task.name, data.classes, data.labels.tolist()) == (
        "multi-label",
        ("Edema", "Mass"),
        expected,
    )
    assert dataset("data", task="multi-label", map_labels="Mass=Edema").labels.ravel().tolist() == [
        1,
        1,
        0,
        1,
        0,
        1,
    ]
    pd.DataFrame(expected, columns=["Edema", "Mass"]).assign(image=images).to_csv("data/t.csv", index=False)
    assert "--task multi-label" in advice("audit", "data")
    assert dataset("data", task="multi-label").labels.tolist() == expected
    assert dataset("data", task="multi-label", label_column="mass").classes == ("Mass",)
    robustmed("audit", "data", "--task", "multi-label", "--label-column", "Mass,Edema", "--out", "split.csv")
    assert dataset("split.csv", task="multi-label").labels[:, ::-1].tolist() == expected
    np.savez("own.npz", test_images=np.zeros((6, 28, 28), np.uint8), test_labels=expected)
    assert dataset("own.npz").labels.tolist() == expected


@pytest.mark.parametrize(("uncertain", "mark"), [("ignore", -1), ("absent", 0), ("present", 1)])
def test_blanks_can_be_absent_and_minus_ones_are_left_out(images, uncertain, mark):
    table = pd.DataFrame({"Path": images, "Sex": "Male", "Age": 60, "No Finding": [None] * 5 + [1.0]})
    table = table.assign(Edema=[1.0, -1.0, None, 0.0, 1.0, None], Mass=[None, 1.0, 1.0, -1.0, 0.0, None])
    table.to_csv("data/t.csv", index=False)
    data = dataset("data", task="multi-label", uncertain=uncertain, blank="absent")
    assert data.labels.T.tolist() == [[1, mark, 0, 0, 1, 0], [0, 1, 1, mark, 0, 0]]
    assert {"sex", "age"} <= data.attributes.keys()
    assert "blank labels" in robustmed("audit", "data", "--task", "multi-label", "--blank", "absent").stderr


def test_marks_count_in_any_notation(images):
    marks = ["1.00E+00", "−1", "-1.0e0", "0,0", "TRUE", "−1,0"]
    pd.DataFrame({"image": images, "Edema": marks, "Mass": [0, 1] * 3}).to_csv("data/t.csv", index=False)
    assert dataset("data", task="multi-label").labels[:, 0].tolist() == [1, -1, -1, 0, 1, -1]


def test_unknown_labels_have_no_gradient():
    logits = torch.zeros(2, 2, requires_grad=True)
    (loss := MULTI_LABEL.loss()(logits, torch.tensor([[1, -1], [0, -1]]))).backward()
    assert loss.item() == pytest.approx(np.log(2))
    assert logits.grad.tolist() == [[-0.25, 0], [0.25, 0]]


@pytest.mark.parametrize("last", [nn.Identity(), nn.Sigmoid()])
def test_a_model_from_elsewhere_may_know_more_findings(images, last):
    pd.DataFrame({"image": images, "label": ["Edema|Mass", "Mass", "none"] * 2}).to_csv(
        "data/t.csv", index=False
    )
    torch.manual_seed(0)
    network = nn.Sequential(nn.AdaptiveAvgPool2d(2), nn.Flatten(), nn.Linear(12, 3))
    own = network(torch.tensor(dataset("data").images(np.arange(6))) / 255).sigmoid().detach().numpy()
    pd.DataFrame(own, columns=["prob_mass", "prob_Hernia", "prob_edema"]).assign(id=images).to_csv(
        "own.csv", index=False
    )
    options = {"split": "all", "size": 32, "mean": [0], "std": [1], "check_against": "own.csv"}
    table = rm.evaluate(
        nn.Sequential(network, last), "data", classes=["mass", "Hernia", "edema"], out="run", **options
    )
    np.testing.assert_allclose(
        rm.load_run("run").predictions()[["prob_Mass", "prob_Edema"]], own[:, [0, 2]], atol=1e-6
    )
    assert table.largest_difference[0] < 1e-6
    assert "auroc_Hernia" not in table


@pytest.mark.slow
def test_be_of_chestmnist_equals_medmnist_cs_own(reference, monkeypatch):
    from medmnistc.eval import Evaluator

    from robustbench_med.analysis.measure import measure
    from robustbench_med.analysis.summaries import summarise
    from robustbench_med.core.names import medmnist_c_lists
    from robustbench_med.runs.sources import open_runs

    rng, parts = np.random.default_rng(0), []
    labels = (rng.random((60, 14)) < 0.3).astype(int)
    theirs = Evaluator(
        "chestmnist",
        labels,
        corruption_types=[each.partition("/")[2] for each in medmnist_c_lists()["chestmnist"]],
        output_folder=".",
        architecture="m",
        task="multi-label, binary-class",
    )
    for name, severities in [
        ("clean", [0]),
        *((each, range(1, 6)) for each in medmnist_c_lists()["chestmnist"]),
    ]:
        outputs = [expit(2 * labels - 1 + rng.normal(0, 1 + step, labels.shape)) for step in severities]
        if name == "clean":
            theirs.evaluate_clean(outputs[0], [0.5] * 14)
        else:
            theirs.evaluate(np.concatenate(outputs), name.partition("/")[2], [0.5] * 14)
        for step, own in zip(severities, outputs, strict=True):
            both = pd.concat(
                [pd.DataFrame(labels).add_prefix("label_"), pd.DataFrame(own).add_prefix("prob_")], axis=1
            )
            parts.append(both.assign(corruption=name, severity=step))
    theirs.dump_summary()
    pd.concat(parts).to_parquet("p.parquet")
    found = measure(open_runs(["p.parquet"]))
    official = found.model_copy(update={"basis": found.basis.model_copy(update={"official": "chestmnist"})})
    ours = summarise(official)[-1].relative
    assert (ours.be, ours.rbe) == pytest.approx([theirs.output_log["metrics"][key] for key in ("be", "rbe")])


@pytest.mark.slow
def test_the_chest_x_rays_go_from_their_download_to_a_report(real_data):
    with zipfile.ZipFile(real_data / "chestxray14-sample.zip") as archive:
        archive.extractall("data")
    robustmed("train", *TINY, "--data", "data", "--epochs", 1, "--out", "net")
    assert "is for classification" in refusal(
        "train", "bgdb", "--data", "data", "--size", 64, "--out", "other"
    )
    clean, _ = results(
        "evaluate", "--model", "net", "--corruption", "chestmnist/pixelate", "--severity", 5, "--out", "run"
    )
    table = pd.read_csv("data/Data_Entry_2017.csv").set_index("Image Index")["Finding Labels"]
    stored = rm.load_run("run").predictions().query("corruption == 'clean'")
    truth = table[stored.id + ".jpg"].str.contains("Effusion")
    assert clean["auroc_Effusion"] == pytest.approx(sk.roc_auc_score(truth, stored.prob_Effusion))
    assert len(stored.filter(like="prob_").columns) == 14
    assert "Effusion" in robustmed("score", "run").stdout
    robustmed("report", "run", "--out", "report")
    assert len(page_data("report")["sections"]["by_class"]["names"]) == 14
    robustmed("report", "report/results.csv", "--out", "again")
    assert table_rows("again/tables/clean.tex") == table_rows("report/tables/clean.tex")
    robustmed("errors", "run", "--positive", "Effusion", "--out", "errors")
    assert list(Path("errors").glob("*.png"))


def table_with_blanks(names):
    """Twelve images whose first finding is 1, 0 and blank in turns."""
    for number in range(12):
        save_image(f"blanks/{number}.png", number)
    marks = dict.fromkeys(names, ["1", "0"] * 6) | {names[0]: ["1", "0", ""] * 4}
    pd.DataFrame({"image": range(12), "view": "PA", **marks}).to_csv("blanks/labels.csv", index=False)
    return "blanks"


def test_blanks_beside_zeros_are_asked_about_and_columns_that_are_left_out_are_named():
    folder = table_with_blanks(["Edema", "Mass"])
    command = ["audit", folder, "--task", "multi-label", "--size", 32]
    assert "--blank absent or --blank unknown" in advice(*command)
    assert "not taken for findings: view" in robustmed(*command, "--blank", "absent").stderr
    for blank, mark in (("absent", 0), ("unknown", -1)):
        data = dataset(folder, task="multi-label", blank=blank, uncertain="present")
        assert data.labels[data.ids.index("2"), data.classes.index("Edema")] == mark


def test_chexperts_own_blanks_are_absent_findings():
    names = [
        "Edema",
        "No Finding",
        "Enlarged Cardiomediastinum",
        "Cardiomegaly",
        "Lung Opacity",
        "Lung Lesion",
    ]
    names += [
        "Consolidation",
        "Pneumonia",
        "Atelectasis",
        "Pneumothorax",
        "Pleural Effusion",
        "Pleural Other",
    ]
    data = dataset(table_with_blanks([*names, "Fracture", "Support Devices"]), task="multi-label")
    assert data.labels[data.ids.index("2"), data.classes.index("Edema")] == 0
    assert any("4 blank labels" in caveat for caveat in data.caveats)


def test_disagreement_counts_images_and_score_takes_files_of_two_tasks():
    labels, (outputs, _) = findings(200)
    changed = outputs.copy()
    changed[:50, 0] = 1 - changed[:50, 0]
    write_predictions("a.csv", labels, outputs, id=range(200))
    write_predictions("b.csv", labels, changed, id=range(200))
    assert {row["disagreement"] for row in results("compare", "a.csv", "b.csv")} == {0.25}
    pd.DataFrame({"label": [0, 1, 1], "prob": [0.2, 0.7, 0.4]}).to_csv("classes.csv", index=False)
    assert [row["model"] for row in results("score", "a.csv", "classes.csv")] == ["a", "classes"]
    assert "Kappa" in robustmed("score", "a.csv", "classes.csv").stdout
