"""How well masks overlap, how far their edges lie apart, and how honest the pixels' probabilities are."""

from dataclasses import replace
from functools import partial

import numpy as np

from robustbench_med.core.arrays import Flags, Floats, Indices
from robustbench_med.metrics.classification import mean_of_defined
from robustbench_med.metrics.confidence import OF_GAPS, ece
from robustbench_med.metrics.mask_sums import LARGEST_NLL, PixelSample
from robustbench_med.metrics.registry import metric
from robustbench_med.stats.bootstrap import group_share
from robustbench_med.stats.intervals import RARE_LARGE_ERRORS, SHARE

_metric = partial(metric, tasks=["segmentation"], interval=RARE_LARGE_ERRORS)


def _overlap(sample: PixelSample) -> Floats:
    return sample.sum("overlap")


def _union(sample: PixelSample) -> Floats:
    return sample.pixels + sample.predicted - _overlap(sample)


def _pixels(sample: PixelSample) -> Floats:
    return np.asarray(sample.pixels.sum(axis=1))


def _pixels_by_bin(sample: PixelSample) -> Floats:
    return np.asarray(sample.by_bin("predicted").sum(axis=1))


def _gap_by_bin(sample: PixelSample) -> Floats:
    return np.asarray((sample.by_bin("correct") - sample.by_bin("confidence")).sum(axis=1))


def _scored(sample: PixelSample) -> Flags:
    return sample.is_scored


def _groups_with_lesion(sample: PixelSample) -> Indices:
    return sample.count_groups(sample.has_lesion[:, None])


def _groups_with_empty_mask(sample: PixelSample) -> Indices:
    return sample.count_groups(~sample.has_lesion[:, None])


# What it would cost to miss the lesions of one more patient outright. See `worst_case` of `metric`.


def _share_of_one_group(sample: PixelSample) -> float:
    """The share of the images with a lesion that one typical group has."""
    return group_share(sample.has_lesion.astype(float), sample.groups)


def _share_of_one_group_by_class(sample: PixelSample) -> list[float]:
    return [group_share(has_class, sample.groups) for has_class in (sample.pixels > 0).T.astype(float)]


def _distance_of_one_miss(sample: PixelSample) -> float:
    """A miss counts as the diagonal, which is taken to be that of a square image."""
    return float(np.sqrt(2 * _pixels(sample).max())) * _share_of_one_group(sample)


def _pixels_of_one_miss(sample: PixelSample) -> float:
    """The share of all the pixels that the lesions of one typical group have."""
    return float(sample.pixels[:, sample.foreground].sum() / sample.pixels.sum()) * _share_of_one_group(
        sample
    )


_mean_over_lesions = partial(_metric, rests_on=_groups_with_lesion)


@_mean_over_lesions(
    "Dice",
    "Dice coefficient",
    higher_is_better=True,
    sums=[lambda sample: sample.dice, _scored],
    worst_case=_share_of_one_group,
    tolerance=0.01,
    explanation="How well the predicted and the true mask overlap, as the mean over the images in which "
    "either has a lesion. 1 is perfect.",
)
def dice(total: Floats, count: Floats) -> Floats:
    """2TP / (2TP + FP + FN) of each image, over the foreground classes in either mask, if there are any."""
    return total / count


@_metric(
    "Dice",
    "Dice coefficient",
    name="dice",
    higher_is_better=True,
    sums=[lambda sample: sample.dice_by_class, lambda sample: sample.involved],
    per_class=True,
    rests_on=lambda sample: sample.groups_by_class,
    worst_case=_share_of_one_group_by_class,
    tolerance=0.05,
)
def dice_of_class(total: Floats, count: Floats) -> Floats:
    """For each class, the mean Dice of the images that have it in either of their masks."""
    return total / count


@_mean_over_lesions(
    "IoU",
    "intersection over union",
    higher_is_better=True,
    sums=[lambda sample: sample.per_image(_overlap(sample) / _union(sample).clip(1)), _scored],
    worst_case=_share_of_one_group,
    explanation="The share of both masks' area that they have in common, over the same images as Dice.",
)
def iou(total: Floats, count: Floats) -> Floats:
    """TP / (TP + FP + FN) of each image, over the same classes as Dice."""
    return total / count


@_metric(
    "mIoU",
    "mean IoU of the pooled pixels",
    higher_is_better=True,
    sums=[_overlap, _union],
    worst_case=lambda sample: _share_of_one_group(sample) / 2,
)
def miou(overlap: Floats, union: Floats) -> Floats:
    """Each class's IoU over all the images' pixels, averaged over the classes and the background."""
    return mean_of_defined(overlap / union)


@_mean_over_lesions(
    "HD95",
    "95th percentile of the Hausdorff distance",
    higher_is_better=False,
    range=(0, None),
    sums=[lambda sample: sample.per_image(sample.sum("hd95")), _scored],
    worst_case=_distance_of_one_miss,
)
def hd95(total: Floats, count: Floats) -> Floats:
    """How far the masks' edges lie apart, in pixels. A miss or a false alarm counts as the diagonal."""
    return total / count


@_metric(
    "Empty",
    "specificity on empty masks",
    higher_is_better=True,
    sums=[lambda sample: ~sample.is_scored, lambda sample: ~sample.has_lesion],
    interval=SHARE,
    rests_on=_groups_with_empty_mask,
)
def empty_specificity(rightly_empty: Floats, empty_masks: Floats) -> Floats:
    """The share of the empty masks whose prediction is empty too. Undefined if no mask is empty."""
    return rightly_empty / empty_masks


@_metric(
    "ECE",
    "expected calibration error",
    name="ece",
    higher_is_better=False,
    sums=[_gap_by_bin, _pixels],
    interval=OF_GAPS,
    worst_case=_pixels_of_one_miss,
    tolerance=0.01,
)
def pixel_ece(gaps: Floats, count: Floats) -> Floats:
    """Top-label ECE over all the images' pixels."""
    return ece(gaps, count)


def _with_equal_weights(gaps: Floats, counts: Floats) -> tuple[Floats, Floats]:
    """Each filled bin's mean gap, and the number of those bins."""
    return gaps / counts.clip(1), (counts > 0).sum(axis=1)


@_metric(
    "ACE",
    "average calibration error",
    higher_is_better=False,
    sums=[_gap_by_bin, _pixels_by_bin],
    worst_case=lambda sample: _share_of_one_group(sample) / 2,  # its share of every bin, at a gap of a half
    interval=replace(OF_GAPS, further_rows=lambda *sums: OF_GAPS.further_rows(*_with_equal_weights(*sums))),
)
def ace(gaps: Floats, counts: Floats) -> Floats:
    """As ECE, but every filled bin counts alike, so that the many easy pixels hide nothing."""
    return ece(*_with_equal_weights(gaps, counts))


@_metric(
    "NLL",
    "negative log-likelihood",
    name="nll",
    higher_is_better=False,
    range=(0, None),
    sums=[lambda sample: sample.sum("nll").sum(axis=1), _pixels],
    worst_case=lambda sample: LARGEST_NLL * _pixels_of_one_miss(sample),
    tolerance=0.02,
)
def pixel_nll(total: Floats, count: Floats) -> Floats:
    """The mean of −ln p(label) over all the images' pixels."""
    return total / count


@_metric(
    "Brier",
    "Brier score",
    name="brier",
    higher_is_better=False,
    range=(0, 2),
    sums=[lambda sample: sample.sum("brier").sum(axis=1).clip(0), _pixels],
    worst_case=lambda sample: 2 * _pixels_of_one_miss(sample),
    tolerance=0.01,
)
def pixel_brier(total: Floats, count: Floats) -> Floats:
    """The mean of Σ (p − one-hot label)² over all the images' pixels."""
    return total / count
