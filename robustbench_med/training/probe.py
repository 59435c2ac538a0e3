"""Fits a probe: a logistic regression on a frozen encoder's standardised features.

Nothing here is drawn from the training seed, so every seed and fold finds its features in the cache.
"""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from numpy.typing import NDArray

from robustbench_med.compute.devices import inference, with_halving
from robustbench_med.core.arrays import Floats
from robustbench_med.core.console import format_value, note, progress
from robustbench_med.core.errors import InputError, listing
from robustbench_med.core.storage import digest
from robustbench_med.corruptions.corruptor import NO_CORRUPTION, Corruptor
from robustbench_med.data.dataset import Dataset
from robustbench_med.evaluation.batches import CorruptedBatches
from robustbench_med.formats.header import Epoch
from robustbench_med.metrics import DEFAULT_BINS, metric_named
from robustbench_med.metrics.scoring import values_of
from robustbench_med.models.checkpoint import Checkpoint
from robustbench_med.models.classifier import NetworkClassifier
from robustbench_med.models.foundation.classifier import Probe
from robustbench_med.training.batch_loader import BatchLoader, Rows, balanced_chances
from robustbench_med.training.logistic_regression import Coefficients, LogisticRegression
from robustbench_med.training.loop import best_epoch

INVERSE_PENALTIES = [10 ** (half_decades / 2) for half_decades in range(-10, 7)]  # C, from 1e-5 to 1,000
# Weak penalties are the slowest to fit. So the search ends once this many have done no better, and the
# validation loss is this many times its lowest.
_PATIENCE, _OVERFITTED = 2, 1.25
_CONSTANT = 1e-7  # a feature's deviation, as a share of its mean, that is only float32's rounding


def fit_probe(
    checkpoint: Checkpoint, probe: NetworkClassifier, loader: BatchLoader, weighted: bool
) -> Checkpoint:
    """The checkpoint with a fitted head, whose penalty is the best on the clean validation images.

    Args:
        checkpoint: has the header, and no weights yet.
        probe: the frozen encoder, with its preprocessing.
        loader: gives the data, the recipe and the device.
        weighted: weight each image inversely to the frequency of its class.
    """
    assert isinstance(probe, Probe)
    data, started = loader.data, time.monotonic()
    training, validation = _all_features(probe.to(loader.device), loader)
    mean, std = training.mean(axis=0), training.std(axis=0)
    std[std <= _CONSTANT * np.abs(mean)] = 1
    labels = data.labels[data.rows("train")]
    image_weights = balanced_chances(labels) * len(labels) if weighted else None
    regression = LogisticRegression((training - mean) / std, labels, len(data.classes), image_weights)
    inverse_penalty, coefficients, trial = _best_fit(regression, (validation - mean) / std, loader)

    head = {
        "weight": coefficients.weight,
        "bias": coefficients.bias,
        "feature_mean": mean,
        "feature_std": std,
    }
    epoch = trial.model_copy(update={"epoch": 1, "seconds": time.monotonic() - started})
    fitted = {"epoch": 1, "history": [epoch], "inverse_penalty": inverse_penalty}
    return replace(
        checkpoint,
        header=checkpoint.header.model_copy(update=fitted),
        weights={f"head.{name}": torch.tensor(values, dtype=torch.float32) for name, values in head.items()},
    )


def training_conditions(ids: Sequence[str], conditions: int, share: float) -> NDArray[np.int64]:
    """For each training image of a robust probe, the index of its condition, or −1 if it stays clean.

    An image's id alone decides, so it has the same condition in every seed and fold.

    Example:
        >>> chosen = training_conditions([str(index) for index in range(5000)], conditions=2, share=0.4)
        >>> [round(float((chosen == index).mean()), 1) for index in (-1, 0, 1)]
        [0.6, 0.2, 0.2]
    """
    uniform = np.array([int(digest("probe", image)[:12], 16) / 16**12 for image in ids])
    return np.where(uniform < share, (uniform / share * conditions).astype(np.int64), -1)


def _all_features(probe: Probe, loader: BatchLoader) -> tuple[Floats, Floats]:
    """The features of the training images, each under its condition, and of the clean validation images."""
    data, corruptors = loader.data, loader.corruptors
    rows, share = data.rows("train"), loader.recipe.robust_share if corruptors else 1.0
    conditions = training_conditions([data.ids[row] for row in rows], len(corruptors), share)
    with progress("Computing features", len(rows) + len(data.rows("val"))) as advance:
        features_of = partial(_features, probe, loader, advance)
        validation = features_of(NO_CORRUPTION, data.rows("val"))
        training = np.empty((len(rows), validation.shape[1]))
        for condition in np.unique(conditions):
            corruptor = corruptors[condition] if corruptors and condition >= 0 else NO_CORRUPTION
            training[conditions == condition] = features_of(corruptor, rows[conditions == condition])
    return training, validation


def _features(
    probe: Probe, loader: BatchLoader, advance: Callable[[int], None], corruptor: Corruptor, rows: Rows
) -> Floats:
    """Rows×width features under one condition, with the draws that an evaluation has by default."""
    batches = CorruptedBatches(loader.data, corruptor, seed=0, device=loader.device)

    def in_batches_of(size: int) -> Floats:
        parts = []
        for batch in batches.of([rows[start : start + size] for start in range(0, len(rows), size)]):
            with inference(loader.device, loader.precision):
                parts.append(probe.features([batch.images]))
            advance(len(batch.images))
        return np.concatenate(parts, dtype=np.float64)

    features = with_halving(in_batches_of, loader.recipe.batch_size)
    if not (is_finite := np.isfinite(features).all(axis=1)).all():
        images = listing([loader.data.ids[row] for row in rows[~is_finite]], 5)
        raise InputError(
            f"The encoder's features are not finite for {images}. Check its weights and --precision."
        )
    return features


def _best_fit(
    regression: LogisticRegression, validation: Floats, loader: BatchLoader
) -> tuple[float, Coefficients, Epoch]:
    """Weaken the penalty step by step, and give the best C with its coefficients and its validation."""
    task = loader.data.task
    loss = task.headlines(loader.data.ordinal).loss
    select = loader.recipe.select or loss
    fits: list[Coefficients] = []
    trials: list[Epoch] = []
    for inverse_penalty in INVERSE_PENALTIES:
        fits.append(fit := regression.fit(inverse_penalty))
        values = _validation_metrics(validation @ fit.weight.T + fit.bias, loader.data)
        record = {"stage": "probe", "epoch": len(fits), "loss": fit.loss, "precision": loader.precision}
        record |= {f"val_{name}": value for name, value in values.items()}
        trials.append(Epoch.model_validate(record | {"seconds": 0.0}))
        best = best_epoch(trials, select, loss, task.name) - 1
        losses = [trial.validation[loss] or 0.0 for trial in trials]
        if len(trials) - best > _PATIENCE and losses[-1] > _OVERFITTED * min(losses):
            break
    note(
        f"Keeping C = {INVERSE_PENALTIES[best]:.3g}, the best of {len(trials)} penalties by validation "
        f"{metric_named(task.name, select).title} ({format_value(trials[best].validation[select])})."
    )
    return INVERSE_PENALTIES[best], fits[best], trials[best]


def _validation_metrics(logits: Floats, data: Dataset) -> dict[str, float | None]:
    rows, task = data.rows("val"), data.task
    probabilities = task.output_rules().activate(torch.from_numpy(logits)).numpy()
    groups = [data.groups[row] for row in rows]
    sample = task.sample(data.labels[rows], probabilities, data.classes, groups, DEFAULT_BINS)
    return values_of(sample, [metric for metric in task.declared_metrics() if not metric.per_class])
