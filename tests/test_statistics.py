from pathlib import Path

import numpy as np
import pytest
from helpers import calibrated, make_run, refusal, results, robustmed, sharpened
from scipy import stats
from scipy.special import softmax
from simulation import World, coverage

from robustbench_med import score
from robustbench_med.metrics import Sample
from robustbench_med.runs.schema import ModelRecord
from robustbench_med.stats import bootstrap
from robustbench_med.stats.collection import method_names
from robustbench_med.stats.differences import Estimates, difference, holm


def simulated(count, grouped=True):
    world = World(np.random.default_rng(0), count, grouped)
    return Sample(softmax(world.logits(), axis=1), world.labels), world.groups


@pytest.mark.parametrize("row", [0, 1, 500])
def test_a_resample_is_the_metric_of_its_repeated_groups(row):
    sample, groups = simulated(400)
    resampled = bootstrap.resample(sample, groups)
    repeated = np.repeat(np.arange(400), bootstrap._counts(resampled.groups)[row][groups])
    expected = score(sample.probabilities[repeated], sample.labels[repeated])
    for name, values in resampled.metrics.items():
        linearised = name == "auroc" and row > 0
        assert values[row] == pytest.approx(expected[name], abs=1.5e-3 if linearised else 1e-12), name


@pytest.mark.parametrize(
    ("count", "grouped", "ece"), [(733, False, 0), (733, True, 0.05), (3005, True, 0.02)]
)
def test_intervals_cover_the_truth(count, grouped, ece):
    assert min(coverage(count, grouped, ece, 300).values()) >= 0.92


def test_copies_of_an_image_do_not_narrow_an_interval():
    sample, groups = simulated(300, grouped=False)
    copies = Sample(sample.probabilities.repeat(4, 0), sample.labels.repeat(4))
    for name in bootstrap.RESAMPLED:
        expected = bootstrap.interval(bootstrap.resample(sample, groups), name)
        assert bootstrap.interval(bootstrap.resample(copies, groups.repeat(4)), name) == pytest.approx(
            expected
        )


def test_too_little_data_never_gives_a_zero_error():
    def interval(count, name):
        labels = np.arange(count) % 2
        return bootstrap.interval(
            bootstrap.resample(Sample(np.eye(2)[labels] * 0.8 + 0.1, labels), range(count)), name
        )

    assert interval(5, "accuracy") is None
    assert interval(40, "kappa") is None
    assert interval(40, "accuracy") == pytest.approx(stats.binomtest(40, 40).proportion_ci())


def test_the_floor_is_what_a_calibrated_model_scores():
    rng = np.random.default_rng(1)
    worlds = [World(rng, 733) for _ in range(100)]
    mean = np.mean([score(softmax(world.logits(), axis=1), world.labels)["ece"] for world in worlds])
    assert bootstrap.ece_floor(simulated(733, grouped=False)[0]) == pytest.approx(mean, rel=0.1)


def test_holm():
    assert holm([0.04, 0.01, 0.03, 0.5]) == pytest.approx([0.09, 0.04, 0.09, 0.5])


@pytest.mark.parametrize(
    ("seeds", "test"),
    [((1, 2, 3), stats.ttest_rel), ((4, 5, 6), lambda a, b: stats.ttest_ind(a, b, equal_var=False))],
)
def test_without_test_set_noise_a_difference_is_a_t_test_over_seeds(seeds, test):
    first, second = np.array([0.80, 0.83, 0.85]), np.array([0.79, 0.80, 0.81])
    found = difference(
        *(Estimates(v[:, None].repeat(50, 1), s, 100) for v, s in ((first, (1, 2, 3)), (second, seeds)))
    )
    assert found.p == pytest.approx(test(first, second).pvalue)
    assert found.value + found.margin() == pytest.approx(test(first, second).confidence_interval().high)


def test_without_seeds_a_difference_is_a_paired_test_over_images():
    world = World(np.random.default_rng(0), 2000)
    samples = [Sample(softmax(world.logits(0.9), axis=1), world.labels) for _ in range(2)]
    sides = [
        Estimates(bootstrap.resample(s, world.groups).metrics["accuracy"][None], (0,), 2000) for s in samples
    ]
    assert difference(*sides).error == pytest.approx(
        stats.sem(samples[0].correct * 1.0 - samples[1].correct), rel=0.07
    )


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
    details = {"recipe": recipe, "method": "baseline", "architecture": {"backbone": "r", "input_size": 8}}
    return ModelRecord(
        name=name,
        seed=seed,
        details=details | {"data": {"fingerprint": "", "split_digest": ""}} if recipe else {},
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
