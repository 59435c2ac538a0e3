"""No result depends on the order of classes, columns, rows or models."""

import itertools
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import ROOT, TINY, altered, refusal, results, robustmed
from scipy.special import softmax
from worlds import World

from robustbench_med import compare, load_run, summarise
from robustbench_med.views.calibration_fit import FITTERS

pytestmark = pytest.mark.filterwarnings("ignore::robustbench_med.RobustmedWarning")
CLASSES = ["nv", "Mel", "bkl", "df", "10"]


def predictions(seed, prefix):
    """Two models' probabilities in twentieths, so that there are ties between classes and between images."""
    world, parts = World(np.random.default_rng(seed), 200, grouped=True), []
    for model, (corruption, severity) in itertools.product("ab", [("clean", 0), ("fog", 1), ("snow", 2)]):
        exact = softmax(world.logits(0.7) / (1 + severity + (model == "a")), axis=1)
        part = pd.DataFrame(
            world.rng.multinomial(20, exact) / 20, columns=[f"prob_{name}" for name in CLASSES]
        )
        about = {"model": model, "corruption": corruption, "severity": severity, "group": world.groups}
        parts.append(
            part.assign(
                id=[f"{prefix}{i}" for i in range(200)], label=np.take(CLASSES, world.labels), **about
            )
        )
    return pd.concat(parts, ignore_index=True)


def shuffled(table, rng):
    return table.iloc[rng.permutation(len(table)), rng.permutation(table.shape[1])]


def assert_same(first, second):
    """But for QWK, whose meaning is the order of the classes."""

    def tidy(table):
        table = table.drop(columns=[key for key in table if key.startswith(("qwk", "conditions"))])
        keys = [key for key in ("model", "metric", "corruption", "severity") if key in table]
        return table.sort_values(keys).sort_index(axis=1).reset_index(drop=True)

    pd.testing.assert_frame_equal(tidy(first), tidy(second), atol=1e-9, rtol=0)


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("method", [None, *FITTERS])
def test_a_shuffled_file_gives_the_same_results(method, seed):
    rng, found = np.random.default_rng(seed), []
    test, validation = predictions(seed, "test"), predictions(seed + 100, "val")
    for name, change in (("plain", lambda table: table), ("mixed", lambda table: shuffled(table, rng))):
        change(test).to_csv(f"{name}.csv", index=False)
        change(validation).to_csv(f"{name}-val.csv", index=False)
        run, views = (
            load_run(f"{name}.csv"),
            {"calibrate": method, "fit_on": f"{name}-val.csv"} if method else {},
        )
        against = f"a+{method}" if method else "a"
        found.append([run.results(**views), summarise(run, **views), compare(run, against=against, **views)])
    for plain, mixed in zip(*found, strict=True):
        assert_same(plain, mixed)


def test_runs_whose_classes_stand_in_other_orders_compare_alike():
    table, rng = predictions(0, "test"), np.random.default_rng(0)
    for name, part in table.groupby("model"):
        shuffled(part, rng).to_csv(f"{name}.csv", index=False)
        robustmed("score", f"{name}.csv", "--out", name)
    table.to_csv("both.csv", index=False)
    for order in ("ab", "ba"):
        assert_same(compare(list(order), against="a"), compare(load_run("both.csv"), against="a"))


@pytest.mark.parametrize("method", FITTERS)
@pytest.mark.slow
def test_a_calibrated_checkpoint_scores_what_its_fit_printed_in_any_order_of_grades(method):
    model, scores = ROOT / "reports/gate/model.safetensors", []
    for grades in ("0,1,2,3,4", "4,3,2,1,0", "2,0,1,4,3"):
        said = robustmed(
            "calibrate", "--model", model, "--method", method, "--grades", grades, "--out", grades
        ).stderr
        scores.append(results("evaluate", "--model", grades, "--split", "val")[0]["nll"])
        assert f"{scores[-1]:.3f}" == re.search(r"NLL \S+ → ([\d.]+)", said)[1]
    assert scores == pytest.approx([scores[0]] * 3, abs=1e-9)


def test_the_order_of_models_does_not_choose_the_order_of_grades(checkpoint, folders):
    robustmed(
        "train", *TINY, "--data", folders, "--epochs", 1, "--grades", "mild,healthy,severe", "--out", "z"
    )
    first, second = (
        pd.DataFrame(results("evaluate", "--model", *pair))
        for pair in itertools.permutations([checkpoint, "z"])
    )
    pd.testing.assert_frame_equal(first, second[::-1].reset_index(drop=True))
    assert len(list(Path("runs").iterdir())) == 1
    other = altered(checkpoint, "other", lambda w: w, ordinal=True)
    assert "order their grades differently" in refusal("evaluate", "--model", other, "z")
