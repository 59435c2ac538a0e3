"""Chooses the images to score: all those that the models have not learnt from, and none that they have."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from robustbench_med.core.caveats import OTHER_DATA, TRAINING_IMAGES, VALIDATION_FROM_TRAINING, caveat
from robustbench_med.core.console import note
from robustbench_med.core.errors import InputError
from robustbench_med.data.dataset import Dataset
from robustbench_med.data.learnt import learnt_images
from robustbench_med.evaluation.model_sources import ModelSource
from robustbench_med.models.checkpoint import Checkpoint

Hashes = NDArray[np.uint64]


def is_own_data(checkpoint: Checkpoint, data: Dataset) -> bool:
    """Whether this is the data that a model was trained with, though it may have grown or been relabelled."""
    trained = checkpoint.header.data
    is_same = data.has_files_of(trained) or trained.spec.location == data.record.spec.location
    return is_same or bool(np.isin(checkpoint.trained_on, data.content).all())


def _is_own_source(source: ModelSource, data: Dataset) -> bool:
    """Whether a model is a checkpoint of this data, with no calibration file that could be of other data."""
    return (
        isinstance(source.model, Checkpoint) and is_own_data(source.model, data) and not source.calibrations
    )


def _are_learnt(learnt: Hashes, data: Dataset, rows: NDArray[np.int64]) -> NDArray[np.bool_]:
    """Which of these images a model has met. A blank one, such as a black slice, is nobody's copy."""
    is_learnt = np.isin(data.content[rows], learnt)
    is_learnt[is_learnt] = [np.ptp(data.pixels[row]) > 0 for row in rows[is_learnt]]
    return is_learnt


def default_split(sources: Sequence[ModelSource], data: Dataset) -> str:
    """`test` where the rest of the data is some model's to learn from, and else `all`."""
    checkpoints = [source.model for source in sources if isinstance(source.model, Checkpoint)]
    calibrated_on = [file.fitted_on() for source in sources for file in source.calibrations.values()]
    if (
        data.own_split
        or data.record.spec.fold
        or any(is_own_data(checkpoint, data) for checkpoint in checkpoints)
        or any(np.isin(hashes, data.content).all() for hashes in calibrated_on)
        or any(source.settings.adapt for source in sources)
    ):
        return "test"
    note(f"{data.record.name} brings no split, so it is tested whole. --split chooses a part.")
    return "all"


def say_if_training_is_unknown(sources: Sequence[ModelSource], data: Dataset) -> None:
    """Of a model from elsewhere, only the data's own split can tell which images it has learnt from."""
    for name in dict.fromkeys(source.name for source in sources if not isinstance(source.model, Checkpoint)):
        if not data.own_split:
            caveat(
                f"{data.record.name} brings no split, so {name} may have been trained on some of these "
                "images.",
                "Give the data a `split` column or, if it was all held out, say so: --split all",
            )


def may_have_learnt_validation(source: ModelSource, data: Dataset) -> bool:
    """Whether a model is from elsewhere, and validation is a part of what the data gives for training."""
    return data.own_split and not data.own_validation and not isinstance(source.model, Checkpoint)


def say_if_validation_was_learnt(sources: Sequence[ModelSource], data: Dataset, split: str) -> None:
    """Raise a caveat if such validation images are scored, or if a model is calibrated on them."""
    doubtful = [source for source in sources if may_have_learnt_validation(source, data)]
    calibrated_on = [file.fitted_on() for source in doubtful for file in source.calibrations.values()]
    if (
        (doubtful and split == "val")
        or any(source.settings.fits_temperature for source in doubtful)
        or any(np.isin(hashes, data.content[data.splits == "val"]).any() for hashes in calibrated_on)
    ):
        caveat(VALIDATION_FROM_TRAINING, "Mark the model's own validation images in a `split` column.")


def held_out_from(sources: Sequence[ModelSource], data: Dataset, split: str) -> Dataset:
    """The data without the images of a split that any of the models was trained or calibrated on.

    A calibrated model has met its validation images, so those stay where they are asked for, with a caveat.
    """
    if split == "train":
        return data.with_caveat(TRAINING_IMAGES)
    in_split, learnt = data.content[data.rows(split)], [np.array([], np.uint64)]
    for source in sources:
        hashes = [file.fitted_on() for file in source.calibrations.values()]
        is_calibrated = bool(hashes)
        if isinstance(checkpoint := source.model, Checkpoint):
            trained, calibrated = checkpoint.header.data, bool(checkpoint.header.calibration)
            hashes.append(
                learnt_images(source.name, trained, checkpoint.trained_on, data, calibrated=calibrated)
            )
            _check_same_split(source.name, checkpoint, data, split)
            is_calibrated |= calibrated
            if split == "all" and is_own_data(checkpoint, data):
                data = data.with_caveat(
                    f"{source.name}'s epoch was chosen on some of these images, which flatters it."
                )
        has_met_other_images = any(not np.isin(met, data.content).all() for met in hashes)
        if has_met_other_images and not _is_own_source(source, data):
            data = data.with_caveat(OTHER_DATA)
        if not (is_calibrated and split == "val"):
            learnt += hashes
        elif count := int(np.isin(in_split, np.concatenate(hashes)).sum()):
            data = data.with_caveat(
                f"{source.name} was trained or calibrated on {count:,} of these {len(in_split):,} images. "
                "That flatters its results."
            )
    return without_images(np.concatenate(learnt), data, split)


def without_images(learnt: Hashes, data: Dataset, split: str) -> Dataset:
    """The data without those images of a split whose pixels a model has learnt from."""
    rows = data.rows(split)
    if not (is_learnt := _are_learnt(learnt, data, rows)).any():
        return data
    if is_learnt.all():
        raise InputError(
            f"A model was trained or calibrated on all {len(rows):,} of these images, or on identical ones. "
            "Give --data new images. To score its training images all the same: --split train"
        )
    if data.record.official and split == "test":
        return data.with_caveat(
            f"LEAK: {is_learnt.sum():,} of these {len(rows):,} images have a copy that a model has learnt "
            "from. They stay, since published figures are of the whole official test set."
        )
    data = data.without(rows[is_learnt]).with_caveat(
        f"Left out {is_learnt.sum():,} of {len(rows):,} images, since a model was trained or calibrated on "
        "them, or on identical ones.",
        "To compare it with other models, evaluate them all in one command.",
    )
    groups = np.array(data.groups)[rows]
    if kin := int(np.isin(groups[~is_learnt], groups[is_learnt]).sum()):
        data = data.with_caveat(
            f"LEAK: {kin:,} of the images that are scored share their lesion or patient with those. That "
            "flatters results."
        )
    return data


def _check_same_split(name: str, checkpoint: Checkpoint, data: Dataset, split: str) -> None:
    """Refuse a split of our making that is not the model's own, and so mixes its training and test images."""
    if split == "all" or data.own_split or checkpoint.header.data.split_digest == data.record.split_digest:
        return
    rows = data.rows(split)
    if seen := int(_are_learnt(checkpoint.trained_on, data, rows).sum()):
        fitted = "trained or calibrated" if checkpoint.header.calibration else "trained"
        raise InputError(
            f"{name} was {fitted} on {seen:,} of these {len(rows):,} images, or on identical ones: its data "
            "or its split differs from this one. Evaluate it alone on the data that it was trained with. "
            "Or, to score all the images that it was not trained on: --split all"
        )
