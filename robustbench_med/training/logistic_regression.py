"""Logistic regression with an L2 penalty, for classes or for findings: functions of arrays."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import optimize, special

from robustbench_med.core.arrays import Floats

_MOST_ITERATIONS = 5000
_GRADIENT_TOLERANCE = 1e-7
_TYPICAL_CURVATURE = 0.05  # p·(1 − p) of a typical prediction. It changes the speed, and not the solution


class Coefficients(NamedTuple):
    """The solution for one penalty."""

    weight: Floats  # outputs×width
    bias: Floats  # for each output
    loss: float  # the mean over the training images, with the penalty


class LogisticRegression:
    """Minimises Σ loss + ‖weight‖² / (2·C), which is scikit-learn's objective. The bias is not penalised.

    L-BFGS works along the features' principal axes, each scaled by its curvature. That leaves the solution as
    it is, and takes far fewer steps on an encoder's correlated features. A fit starts from the one before.

    Args:
        features: N×width, standardised.
        labels: N indices of classes, for a softmax. Or N×findings, for a sigmoid each: 1, 0, or negative
            where the finding is unknown.
        outputs: the number of classes or findings.
        image_weights: N weights of the images' losses; 1 by default.

    Example:
        >>> regression = LogisticRegression(np.array([[-1.0], [1.0]]), np.array([0, 1]), outputs=2)
        >>> regression.fit(inverse_penalty=1.0).weight.round(2).tolist()
        [[-0.34], [0.34]]
    """

    def __init__(
        self, features: Floats, labels: NDArray[np.int64], outputs: int, image_weights: Floats | None = None
    ) -> None:
        count = len(features)
        variances, self._axes = np.linalg.eigh(features.T @ features / count)
        self._variances = np.append(variances.clip(min=0), 1.0)  # the last column is the bias's
        self._inputs = np.column_stack([features @ self._axes, np.ones(count)])
        self._has_softmax = labels.ndim == 1
        self._targets = np.eye(outputs)[labels] if self._has_softmax else (labels == 1).astype(float)
        self._loss_weights = (np.ones(count) if image_weights is None else image_weights)[:, None] / count
        if not self._has_softmax:
            self._loss_weights = self._loss_weights * (labels >= 0)
        self._solution = np.zeros((len(self._variances), outputs))

    def fit(self, inverse_penalty: float) -> Coefficients:
        """The coefficients for scikit-learn's `C`: the smaller it is, the stronger the penalty."""
        penalties = np.full((len(self._solution), 1), 1 / (inverse_penalty * len(self._inputs)))
        penalties[-1] = 0
        if self._has_softmax and self._solution.shape[1] == 2:
            penalties *= 2  # scikit-learn penalises one vector for two classes: the difference of these two
        scales = (_TYPICAL_CURVATURE * self._variances[:, None] + penalties) ** -0.5

        def objective(scaled: Floats) -> tuple[float, Floats]:
            solution = scaled.reshape(self._solution.shape) * scales
            loss, logits_gradient = self._loss(self._inputs @ solution)
            gradient = (logits_gradient.T @ self._inputs).T + penalties * solution
            return loss + float((penalties * solution**2).sum()) / 2, (gradient * scales).ravel()

        limits = {"maxiter": _MOST_ITERATIONS, "gtol": _GRADIENT_TOLERANCE, "ftol": 1e-12}
        start = (self._solution / scales).ravel()
        found = optimize.minimize(objective, start, jac=True, method="L-BFGS-B", options=limits)
        self._solution = found.x.reshape(self._solution.shape) * scales
        return Coefficients((self._axes @ self._solution[:-1]).T, self._solution[-1], float(found.fun))

    def _loss(self, logits: Floats) -> tuple[float, Floats]:
        """The mean cross-entropy of N×outputs logits, and its gradient by them."""
        if self._has_softmax:
            log_probabilities = special.log_softmax(logits, axis=1)
            losses, probabilities = -self._targets * log_probabilities, np.exp(log_probabilities)
        else:
            losses, probabilities = np.logaddexp(0, logits) - self._targets * logits, special.expit(logits)
        return float((self._loss_weights * losses).sum()), self._loss_weights * (
            probabilities - self._targets
        )
