"""Tries a segmenter from elsewhere on a few of the data's images, and stops if it is clearly misdescribed.

Nothing is changed for the user: a setting that was chosen by the test masks would flatter any model.
"""

from collections.abc import Iterable, Iterator
from itertools import combinations
from typing import Any

import numpy as np
from numpy.typing import NDArray

from robustbench_med.compute.devices import inference
from robustbench_med.core.classes import class_indices
from robustbench_med.core.errors import InputError
from robustbench_med.core.keywords import comma_joined
from robustbench_med.corruptions.corruptor import NO_CORRUPTION
from robustbench_med.evaluation.class_order import check_class_order
from robustbench_med.evaluation.loaded_model import LoadedModel
from robustbench_med.evaluation.sweep import Sweep
from robustbench_med.metrics.mask_sums import IGNORED
from robustbench_med.models.classifier import Batch
from robustbench_med.models.foreign.classifier import ForeignClassifier

_LEAST_GAIN = 0.1  # in the mean Dice, from transposing
_STANDARD_ERRORS = 3  # that this gain must also amount to
_LEAST_DICE = 0.3  # that the transposed model must reach
_FEWEST_IMAGES = 4


def checked_segmenter(model: LoadedModel, sweep: Sweep) -> LoadedModel:
    """Check the nesting, the order and the orientation of a foreign segmenter's channels.

    A segmenter's cells keep too little to tell, so this predicts a few images. Other models cost nothing.

    Returns:
        The model, with a caveat if its user has accepted an order that looks wrong.
    """
    data, base = sweep.data, model.base
    if data.masks is None or not isinstance(base, ForeignClassifier):
        return model
    rows = sweep.rows[sweep.telling_places()]
    masks, order = data.masks[rows], class_indices(data.classes, base.classes)
    single_images = list(sweep.batches(NO_CORRUPTION).of(np.split(rows, len(rows))))

    def predicted(axes: tuple[int, int]) -> Iterator[NDArray[Any]]:
        """The H×W mask of each image, which the model gets, and gives, with its two axes in this order."""
        for batch in single_images:
            turned = Batch(batch.images.permute(0, 1, *axes), batch.ids, batch.key)
            with inference(sweep.options.device, sweep.options.precision):
                output = model.classifier.infer(turned).probabilities
            yield base.mask_rule(output.permute(0, 1, *axes)[0].cpu().numpy()[order], data.classes)

    if base.has_unstated_nesting:
        with inference(sweep.options.device, sweep.options.precision):
            _check_nesting(base, single_images)

    upright, class_numbers = list(predicted((2, 3))), np.arange(len(data.classes))
    one_hot = (mask == class_numbers[:, None, None] for mask in upright)
    better_names = data.task.better_naming_of_pixels(zip(one_hot, masks, strict=True), data.classes)
    caveats = check_class_order(model, better_names, of_arrays=data.has_colour_arrays)
    if base.may_want_transposing and masks.shape[1] == masks.shape[2]:
        check_not_transposed(model.record.name, upright, predicted((3, 2)), masks)
    return model.with_caveats(caveats)


def _check_nesting(model: ForeignClassifier, batches: Iterable[Batch]) -> None:
    """Refuse overlapping channels if one lies mostly inside a later one, which would hide it."""
    names = model.mask_rule.nesting  # in the order of the outputs, since the user has stated none
    shared = np.zeros((len(names), len(names)))  # the pixels at which two channels are both on
    for batch in batches:
        is_on = (model.channel_sigmoids(batch.images) >= 0.5).movedim(1, 0).flatten(1).cpu().double().numpy()
        shared += is_on @ is_on.T
    areas = shared.diagonal()
    for earlier, later in combinations(range(len(names)), 2):
        if areas[earlier] < areas[later] and shared[earlier, later] > areas[earlier] / 2:
            largest_first = [names[index] for index in np.argsort(-areas, kind="stable")]
            raise InputError(
                f"{shared[earlier, later] / areas[earlier]:.0%} of the '{names[earlier]}' that {model.name} "
                f"finds lies inside its '{names[later]}', which would cover it. List the classes from the "
                f"outermost to the innermost: --nesting {comma_joined(largest_first)}"
            )


def check_not_transposed(
    model: str, upright: Iterable[NDArray[Any]], transposed: Iterable[NDArray[Any]], masks: NDArray[Any]
) -> None:
    """Refuse a segmenter that does far better when it gets, and gives, width before height.

    Args:
        model: its name.
        upright: its predicted H×W mask for each image.
        transposed: those that it would predict with --transpose.
        masks: N×H×W, the true ones.
    """
    dice = np.array(
        [
            [_dice(as_is, mask), _dice(turned, mask)]
            for as_is, turned, mask in zip(upright, transposed, masks, strict=True)
            if ((mask > 0) & (mask != IGNORED)).any()
        ]
    )
    if len(dice) < _FEWEST_IMAGES:
        return
    (upright_dice, transposed_dice), gains = dice.mean(axis=0), dice[:, 1] - dice[:, 0]
    standard_error = gains.std(ddof=1) / np.sqrt(len(gains))
    if transposed_dice >= _LEAST_DICE and gains.mean() >= max(_LEAST_GAIN, _STANDARD_ERRORS * standard_error):
        raise InputError(
            f"WRONG ORIENTATION? On {len(dice)} images, {model} has a Dice of {upright_dice:.2f}, but of "
            f"{transposed_dice:.2f} if they are transposed, as MONAI's LoadImage does to PNGs and JPEGs. "
            "Look up how it was trained. If on upright images, pass --no-transpose. If on transposed "
            "ones: --transpose"
        )


def _dice(predicted: NDArray[Any], mask: NDArray[Any]) -> float:
    """The Dice of all the foreground classes together, for a mask that has some."""
    known = mask != IGNORED
    predicted, mask = predicted[known], mask[known]
    return float(2 * ((predicted == mask) & (mask > 0)).sum() / ((predicted > 0).sum() + (mask > 0).sum()))
