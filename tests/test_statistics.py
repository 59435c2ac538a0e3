from pathlib import Path

import numpy as np
import pytest
from helpers import ROOT, calibrated, make_run, refusal, results, robustmed, sharpened
from scipy import stats
from scipy.special import softmax
from simulation import World, coverage

from robustbench_med import score
from robustbench_med.analysis.differences import difference, holm
from robustbench_med.analysis.measure import measure_cell
from robustbench_med.analysis.methods import method_names
from robustbench_med.analysis.results import Figures
from robustbench_med.metrics import METRICS
from robustbench_med.metrics.bootstrap import resample_counts
from robustbench_med.metrics.intervals import PERCENTILES, Resampled
from robustbench_med.metrics.sample import checked_sample
from robustbench_med.metrics.scoring import compute
from robustbench_med.models.checkpoint import header_of
from robustbench_med.runs.schema import ModelRecord

WITH_INTERVALS = [each for each in METRICS.values() if each.has_interval]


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
        linearised = name == "auroc" and row > 0
        assert each.values[row] == pytest.approx(expected[name], abs=1.5e-3 if linearised else 1e-12), name


@pytest.mark.parametrize(
    ("count", "grouped", "ece"), [(733, False, 0), (733, True, 0.05), (3005, True, 0.02)]
)
def test_intervals_cover_the_truth(count, grouped, ece):
    assert min(coverage(count, grouped, ece, 300).values()) >= 0.92


def test_copies_of_an_image_do_not_narrow_an_interval():
    probabilities, labels, groups = simulated(300, grouped=False)
    copies = resampled(probabilities.repeat(4, 0), labels.repeat(4), groups.repeat(4))
    for name, each in resampled(probabilities, labels, groups).items():
        assert each.interval() is not None
        assert copies[name].interval() == pytest.approx(each.interval())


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
    assert METRICS["ece"].floor(checked_sample(*simulated(733, grouped=False)[:2])) == pytest.approx(
        mean, rel=0.1
    )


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
            seed: Figures(values={}, resamples={"x": Resampled(np.full((1, 50), value), 100, PERCENTILES)})
            for seed, value in zip(seeds, values, strict=True)
        }

    found = difference(without_noise(first, (1, 2, 3)), without_noise(second, seeds), "x")
    assert found.p == pytest.approx(test(first, second).pvalue)
    assert found.interval[1] == pytest.approx(test(first, second).confidence_interval().high)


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
    assert "NLL: b − a" in robustmed("compare", "run").stdout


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
    return ModelRecord.of_checkpoint(
        name, header.model_copy(update={"recipe": recipe, "seed": seed}), name, {}
    )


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
