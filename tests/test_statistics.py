from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import ROOT, altered, calibrated, make_run, refusal, results, robustmed, sharpened
from scipy import stats
from scipy.special import softmax
from simulation import WITH_INTERVALS, coverage
from worlds import World

from robustbench_med import load_run, score
from robustbench_med.analysis.differences import difference
from robustbench_med.analysis.measure import measure_cell
from robustbench_med.analysis.methods import method_names
from robustbench_med.analysis.results import Figures
from robustbench_med.formats.run import ModelRecord, TrainedModel
from robustbench_med.metrics import metric_named
from robustbench_med.metrics.sample import checked_sample
from robustbench_med.metrics.scoring import compute
from robustbench_med.models.checkpoint import header_of
from robustbench_med.stats.bootstrap import resample_counts
from robustbench_med.stats.corrections import MaxT, holm, normal_draws
from robustbench_med.stats.intervals import UNEQUAL_ERRORS, Resampled


def simulated(count, grouped=True):
    world = World(np.random.default_rng(0), count, grouped)
    return softmax(world.logits(), axis=1), world.labels, world.groups


def resampled(probabilities, labels, groups=None):
    return compute(checked_sample(probabilities, labels, groups=groups), WITH_INTERVALS)


@pytest.mark.parametrize("row", [0, 1, 500])
def test_a_resample_is_the_metric_of_its_repeated_groups(row):
    probabilities, labels, groups = simulated(400)
    counts = resample_counts(groups.max() + 1)[row - 1][groups] if row else 1
    repeated = np.repeat(np.arange(400), counts)
    expected = score(probabilities[repeated], labels[repeated])
    for name, each in resampled(probabilities, labels, groups).items():
        linearised = name in ("auroc", "aurc", "augrc") and row > 0
        assert each.values[row] == pytest.approx(expected[name], abs=1.5e-3 if linearised else 1e-12), name


@pytest.mark.slow
@pytest.mark.parametrize(("count", "grouped"), [(400, True), (1200, False)])
def test_intervals_of_every_metric_and_difference_cover_the_truth(count, grouped):
    """benchmarks/simulation.py has the trials to hold each one to 93%; these hold all of them together."""
    hits = coverage(count, grouped, 2.0, 200)
    over_classes = {"balanced_accuracy", "macro_f1", "auroc"} if count == 400 else set()
    given = {key: own for key, own in hits.items() if own}
    assert {name for name, _ in given} == {each.name for each in WITH_INTERVALS} - over_classes
    assert min(map(np.mean, given.values())) >= 0.92
    assert 0.95 <= np.mean(np.concatenate(list(given.values()))) <= 0.985


def test_a_rare_class_withholds_the_intervals_that_rest_on_it_and_says_why():
    labels = np.repeat([0, 1, 2], [200, 200, 9])
    for name, seed in (("a", 0), ("b", 1)):
        logits = np.random.default_rng(seed).normal(size=(409, 3)) + (4 - 4 * seed) * np.eye(3)[labels]
        pd.DataFrame(logits, columns=["logit_x", "logit_y", "logit_df"]).assign(label=labels).to_csv(
            f"{name}.csv"
        )
    assert "fewer of df (9)" in robustmed("score", "a.csv", "b.csv", "--out", "run").stderr
    row = results("score", "a.csv")[0]
    withheld = {
        key.removesuffix("_low") for key, value in row.items() if value is None and key.endswith("_low")
    }
    assert withheld == {"balanced_accuracy", "macro_f1", "auroc", "recall_df"}
    (tested,) = results("compare", "run", "--metric", "macro_f1")
    assert (tested["difference_low"], tested["better"]) == (None, "a")
    robustmed("report", "run", "--out", "report")
    assert "fewer of df (9)" in Path("report/report.html").read_text(encoding="utf-8")


def test_one_image_of_a_rare_class_makes_no_winner():
    labels = np.repeat([0, 1, 2], [200, 200, 1])
    for name, last in (("a", 2), ("b", 0)):
        table = pd.DataFrame(np.eye(3)[[*labels[:-1], last]] * 3, columns=["logit_x", "logit_y", "logit_z"])
        table.assign(label=labels).to_csv(f"{name}.csv")
    robustmed("score", "a.csv", "b.csv", "--out", "run")
    assert (
        min(row["p"] for row in results("compare", "run", "--metric", "balanced_accuracy,macro_f1,auroc"))
        > 0.3
    )


def test_copies_of_an_image_do_not_narrow_an_interval():
    probabilities, labels, groups = simulated(300, grouped=False)
    copies = resampled(probabilities.repeat(4, 0), labels.repeat(4), groups.repeat(4))
    for name, each in resampled(probabilities, labels, groups).items():
        assert each.interval() is not None
        # AURC itself has a point for each image, so copies move it a little.
        assert copies[name].interval() == pytest.approx(each.interval(), rel=0.01 if name == "aurc" else 1e-6)


def test_too_little_data_never_gives_a_zero_error():
    def interval(count, name):
        labels = np.arange(count) % 2
        return resampled(np.eye(2)[labels] * 0.8 + 0.1, labels)[name].interval()

    assert interval(5, "accuracy") is None
    assert interval(40, "kappa") is None
    assert interval(40, "accuracy") == pytest.approx(stats.binomtest(40, 40).proportion_ci())
    assert interval(18, "recall_0") is None
    assert interval(40, "recall_0") == pytest.approx(stats.binomtest(20, 20).proportion_ci())


def test_a_recalls_interval_is_near_the_exact_one_of_its_class():
    probabilities, labels, _ = simulated(600, grouped=False)
    right = probabilities[labels == 3].argmax(1) == 3
    exact = stats.binomtest(right.sum(), len(right)).proportion_ci()
    assert resampled(probabilities, labels)["recall_3"].interval() == pytest.approx(exact, abs=0.015)


def test_the_floor_is_what_a_calibrated_model_scores():
    rng = np.random.default_rng(1)
    worlds = [World(rng, 733) for _ in range(100)]
    mean = np.mean([score(softmax(world.logits(), axis=1), world.labels)["ece"] for world in worlds])
    assert metric_named("classification", "ece").floor(
        checked_sample(*simulated(733, grouped=False)[:2])
    ) == pytest.approx(mean, rel=0.1)


def test_the_maximum_counts_copies_of_a_test_once_and_independent_tests_each():
    rng = np.random.default_rng(0)
    copies, independent = np.tile(rng.normal(size=1000), (20, 1)), rng.normal(size=(20, 1000))

    def adjusted(resamples):
        least = MaxT.least_of(normal_draws(resamples, slice(None)), np.full(20, 1 / 20))
        return MaxT(np.sort(least)).adjusted(0.02, 1 / 20)

    assert adjusted(copies) == pytest.approx(0.02, abs=0.006)
    assert adjusted(independent) == pytest.approx(1 - 0.98**20, abs=0.03)


def test_holm():
    assert holm([0.04, 0.01, 0.03, 0.5]) == pytest.approx([0.09, 0.04, 0.09, 0.5])


@pytest.mark.parametrize(
    ("seeds", "test"),
    [((1, 2, 3), stats.ttest_rel), ((4, 5, 6), lambda a, b: stats.ttest_ind(a, b, equal_var=False))],
)
def test_without_test_set_noise_a_difference_is_a_t_test_over_seeds(seeds, test):
    first, second = np.array([0.80, 0.83, 0.85]), np.array([0.79, 0.80, 0.81])

    def without_noise(values, seeds):
        return {
            seed: Figures(values={}, resamples={"x": Resampled(np.full(50, value), 100, UNEQUAL_ERRORS)})
            for seed, value in zip(seeds, values, strict=True)
        }

    found = difference(without_noise(first, (1, 2, 3)), without_noise(second, seeds), "x")
    assert found.p == pytest.approx(test(first, second).pvalue)
    exact = test(first, second).confidence_interval()
    assert found.value + found.uncertainty.margin() == pytest.approx(exact.high)
    assert found.interval[1] >= exact.high
    assert (found.interval[0] > 0) == (exact.low > 0)


def test_without_seeds_a_difference_is_a_paired_test_over_images():
    world = World(np.random.default_rng(0), 2000)
    cells = [world.cell(world.logits(0.9)) for _ in range(2)]
    first, second = (cell.probabilities.argmax(1) == world.labels for cell in cells)
    found = difference(*({0: measure_cell(cell, 15)} for cell in cells), "accuracy")
    assert found.uncertainty.error == pytest.approx(stats.sem(first * 1.0 - second), rel=0.07)


def test_compare_finds_what_differs_and_no_more():
    models = {
        (name, seed): change for name, change in (("a", calibrated), ("b", sharpened)) for seed in (1, 2, 3)
    }
    rows = results(
        "compare", make_run("run", models, [("clean", 0), ("fog", 1), ("fog", 2)]), "--against", "a"
    )
    assert {(row["metric"], row["better"]) for row in rows if row["metric"] in ("accuracy", "nll")} == {
        ("accuracy", None),
        ("nll", "a"),
    }
    nll = [row for row in rows if row["metric"] == "nll"]
    assert [row["corruption"] for row in nll] == ["clean", "fog", "fog", "mean"]
    assert nll[3]["difference"] == pytest.approx((nll[1]["difference"] + nll[2]["difference"]) / 2)
    assert [row["p_holm"] for row in nll[:3]] == pytest.approx(holm([row["p"] for row in nll[:3]]))
    assert all(
        0 < row["difference_low"] < row["difference"] < row["difference_high"] and row["counts_seeds"]
        for row in nll
    )
    assert "NLL: b − a" in robustmed("compare", "run", "--all").stdout


def test_seed_numbers_pair_nothing_and_too_few_seeds_is_said():
    def sharper(by):
        return lambda logits, _: by * logits

    old = make_run("old", {("a", 1): calibrated, ("a", 2): sharper(1.6)})
    table = pd.read_parquet(f"{make_run('new', {('b', 1): sharper(1.4), ('b', 2): sharper(2.2)})}.parquet")
    table.assign(seed=3 - table.seed).to_parquet("swapped.parquet")
    robustmed("score", "swapped.parquet", "--out", "swapped")
    (row,), (swapped,) = (results("compare", old, each, "--metric", "nll") for each in ("new", "swapped"))
    assert row | {"conditions": 0} == pytest.approx(swapped | {"conditions": 0})
    assert (row["better"], row["too_few_seeds"]) == (None, True)
    assert "too few seeds to tell in 1 of 1" in robustmed("compare", old, "new", "--metric", "nll").stderr


def test_seeds_are_paired_by_the_training_that_they_share(checkpoint):
    """Cooling changes every seed's NLL alike, which only a paired test can tell from the seeds' spread."""
    widths = {}
    for shared in (True, False):
        models = []
        for seed, scale in ((1, 0.1), (2, 0.3), (3, 0.5)):
            for name, factor in (("plain", 1), ("cool", 0.9)):
                job = f"{seed}" if shared else f"{seed} {name}"
                header = {"seed": seed, "job": job, "recipe": {"name": name}}
                models.append(
                    altered(checkpoint, f"{name}-{seed}", lambda w, by=scale * factor: w * by, **header)
                )
        robustmed("evaluate", "--model", *models, "--out", shared)
        (row,) = results("compare", shared, "--metric", "nll")
        widths[shared] = row["difference_high"] - row["difference_low"]
    assert widths[True] < widths[False] / 4


def test_group_columns_are_merged_in_any_order_and_under_any_names():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(120, 2)), columns=["logit_a", "logit_b"])
    table = table.assign(label=rng.choice(["a", "b"], 120), id=[f"i{row}" for row in range(120)])
    lesions = [f"L{row // 6}" if row % 6 < 4 else "" for row in range(120)]
    patients = [f"P{row // 6}" if row % 6 > 2 else "" for row in range(120)]
    files = {
        "first": table.assign(lesion_id=lesions, patient_id=patients),
        "second": table.assign(patient_id=patients, lesion_id=lesions).iloc[::-1, ::-1],
        "merged": table.assign(group=[-2 - row // 6 for row in range(120)]),
    }
    for name, each in files.items():
        each.to_csv(f"{name}.csv", index=False)
        robustmed("score", f"{name}.csv", "--out", name)
        assert load_run(name).predictions().group.nunique() == 20
    rows = results("compare", *files, "--metric", "nll")
    room = rows[0]["difference_high"]  # for unseen cases alone, which holds only if the resamples are paired
    assert [(row["difference"], row["p"]) for row in rows] == [(0, 1)] * 3
    assert [(-row["difference_low"], row["difference_high"]) for row in rows] == [(room, room)] * 3
    one = results("score", "first")[0]
    assert 0 < room < (one["nll_high"] - one["nll_low"]) / 4


def test_runs_that_differ_are_refused_with_the_difference(checkpoint):
    for name, options in {"a": [], "b": ["--split", "val"], "c": ["--seed", 1]}.items():
        robustmed("evaluate", "--model", checkpoint, *options, "--out", name)
    assert "split is test there and val here" in refusal("compare", "a", "b")
    assert "seed is 0 there and 1 here" in refusal("report", "a", "c", "--out", "report")
    assert "images, labels or groups differ" in refusal(
        "gate", "a", "--baseline", make_run("d", {("m", 0): calibrated})
    )
    assert "nothing to compare" in refusal("compare", "a")


def record(name, seed, **recipe):
    if not recipe:
        return ModelRecord(name=name, seed=seed)
    header = header_of(ROOT / "tests/fixtures/format1/baseline.safetensors")
    details = TrainedModel(**dict(header) | {"recipe": recipe, "seed": seed})
    return ModelRecord(name=name, seed=seed, weights=name, details=details)


@pytest.mark.parametrize(
    ("records", "expected"),
    [
        ([record("net-seed1", 1), record("net_s2", 2), record("other", 1)], ["net", "net", "other"]),
        ([record("resnet18", 1), record("resnet18", 8)], ["resnet18"] * 2),
        (
            [record("net-1", 1), record("net-1", 2), record("v1", 1), record("v2", 2)],
            ["net-1", "net-1", "v1", "v2"],
        ),
        ([record("a", 1, lr=1), record("b", 2, lr=1)], ["baseline"] * 2),
        ([record("m", 1, lr=1), record("m", 2, lr=2)], ["m (0)", "m (1)"]),
        ([record("old", 1, lr=1), record("new", 1, lr=1)], ["old", "new"]),
    ],
)
def test_seeds_of_one_method_are_gathered_and_nothing_else(records, expected):
    assert method_names(records, [Path(str(index)) for index in range(len(records))]) == expected
