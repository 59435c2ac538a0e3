"""Probabilities of exactly 0, as a rounded file or a float32 sigmoid has, do not wreck a fit."""

import numpy as np
import pandas as pd
import pytest
from helpers import refusal, results
from scipy.special import expit, softmax

from robustbench_med import InputError
from robustbench_med.views.calibration_fit import fit_logistic, fit_temperature


def too_sure(classes, temperature=3, count=2000):
    """Logits that are too large by that temperature, and labels that are drawn from the true ones."""
    rng = np.random.default_rng(0)
    logits = 2 * rng.normal(size=(count, classes))
    labels = (softmax(logits, axis=1).cumsum(axis=1) > rng.random((count, 1))).argmax(axis=1)
    return temperature * logits, labels


def nll(probabilities, labels):
    return -np.log(probabilities[np.arange(len(labels)), labels]).mean()


@pytest.mark.parametrize("classes", [2, 4])
def test_four_decimals_give_nearly_the_true_temperature(classes):
    logits, labels = too_sure(classes)
    exact = softmax(logits, axis=1)
    assert (exact.round(4) == 0).any()
    expected = fit_temperature(exact, labels).temperature
    assert expected == pytest.approx(3, rel=0.1)
    assert fit_temperature(exact.round(4), labels).temperature == pytest.approx(expected, rel=0.15)


def test_a_float32_sigmoid_gives_nearly_the_true_temperature():
    logits, labels = too_sure(2, temperature=5)
    risks = expit((logits[:, 1] - logits[:, 0]).astype(np.float32)).astype(float)
    assert ((risks == 1) & (labels == 0)).any()
    assert fit_temperature(np.column_stack([1 - risks, risks]), labels).temperature == pytest.approx(
        5, rel=0.15
    )


@pytest.mark.parametrize("classes", [2, 4])
def test_a_logistic_calibration_is_applied_as_it_was_fitted(classes):
    logits, labels = too_sure(classes)
    rounded = softmax(logits, axis=1).round(4)
    best = nll(softmax(logits / 3, axis=1), labels)
    assert nll(fit_logistic(rounded, labels)(rounded), labels) == pytest.approx(best, abs=0.03)


def test_rounding_hardly_moves_the_calibration_slope():
    logits, labels = too_sure(2)
    pd.DataFrame({"label": labels, "prob": softmax(logits, axis=1)[:, 1].round(4)}).to_csv(
        "p.csv", index=False
    )
    assert results("score", "p.csv", "--positive", 1)[0]["calibration_slope"] == pytest.approx(1 / 3, rel=0.2)


def test_a_fit_with_no_best_value_is_an_error():
    logits, labels = too_sure(4)
    probabilities = softmax(logits, axis=1)
    with pytest.raises(InputError, match="ended at its bound, 50"):
        fit_temperature(probabilities, logits.argmin(axis=1))
    with pytest.raises(InputError, match="No validation prediction is wrong"):
        fit_temperature(probabilities, logits.argmax(axis=1))
    assert fit_temperature(probabilities, labels).floors == ()


def test_probabilities_under_the_name_of_logits_are_refused():
    pd.DataFrame({"label": [0, 1] * 20, "logit": np.linspace(0.1, 0.9, 40)}).to_csv("p.csv", index=False)
    assert "name the columns prob_" in refusal("score", "p.csv")
