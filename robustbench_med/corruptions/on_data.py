"""A condition on a dataset: the data that it refuses, and the masks that it moves."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray

from robustbench_med.core.caveats import say_caveat
from robustbench_med.core.errors import listing
from robustbench_med.corruptions.acquisition.ct import ASSUMED_SIDE_MM
from robustbench_med.corruptions.corruptor import Corruptor
from robustbench_med.corruptions.fault_step import FaultStep
from robustbench_med.data.images.fit import Fit
from robustbench_med.data.images.originals import Originals
from robustbench_med.data.masks.fitted import Masks, fit_codes


def check_faults(corruptors: Sequence[Corruptor], originals: Originals, rows: Sequence[int]) -> list[str]:
    """Refuse faults that mean nothing on these images, and say and give any caveats.

    It reads the headers of DICOM files if a fault needs Hounsfield units, and decodes at most one image.
    """
    steps = [part.fault for corruptor in corruptors for part in corruptor.parts if part.fault]
    of_colour = next((step for step in steps if step.fault.needs_colour), None)
    if of_colour and (originals.channels == 1 or originals.fit.takes_full_depth):
        (first,) = originals.read(rows[:1])  # a user's pipeline may have changed the channels
        if len(first.pixels) == 1:
            of_colour.refuse_grey("the images are")
    of_ct = next((step for step in steps if step.fault.in_hounsfield), None)
    if of_ct:
        for row in rows:
            if not originals.store.in_hounsfield(row):
                of_ct.refuse_other_units(originals.ids[row])
    return [*_say_if_spacing_is_assumed(steps, originals, rows), *_say_late_faults(corruptors)]


def _say_if_spacing_is_assumed(
    steps: Sequence[FaultStep], originals: Originals, rows: Sequence[int]
) -> list[str]:
    """Say and give the caveat of a fault that takes the pixels' size from files, if some do not state it."""
    name = next((step.fault.name for step in steps if step.fault.takes_spacing), None)
    unstated = [originals.ids[row] for row in rows if name and originals.store.spacing(row) is None]
    if not unstated:
        return []
    sentence = (
        f"There is no pixel spacing in {len(unstated):,} of the {len(rows):,} slices, so {name} takes their "
        f"shorter side to be {ASSUMED_SIDE_MM / 10:g} cm. A wider body would have more noise."
    )
    say_caveat(sentence, f"Set PixelSpacing in {listing(unstated, 3)}.")
    return [sentence]


def _say_late_faults(corruptors: Sequence[Corruptor]) -> list[str]:
    """Say and give a caveat for each `A+B` in which a fault comes after the resizing."""
    with_late_faults = dict.fromkeys(
        corruptor.condition.corruption
        for corruptor in corruptors
        if any(part.fault for part in corruptor.after_resizing)
    )
    caveats = [
        f"In {name}, the fault acts on the resized 8-bit image, so what its level does depends on the size."
        for name in with_late_faults
    ]
    for sentence in caveats:
        say_caveat(sentence, "Name the fault first, and it acts on the image as decoded.")
    return caveats


def moved_masks(
    masks: Masks, rows: Sequence[int], ids: Sequence[str], fit: Fit, corruptor: Corruptor, seed: int
) -> NDArray[np.uint8]:
    """Some images' masks under a condition, as N×H×W classes at the protocol size.

    Args:
        masks: those of all the images.
        rows: the N images' rows in `masks`.
        ids: their ids, which with `seed` fix how each image moves.
        fit: what brings the images to the protocol size.
        corruptor: the condition.
        seed: of the corruptions.
    """
    fitted = masks_before_resizing(masks, rows, ids, fit, corruptor.before_resizing, seed)
    return corruptor.move_after_resizing(torch.from_numpy(fitted), ids, seed).numpy()


def masks_before_resizing(
    masks: Masks, rows: Sequence[int], ids: Sequence[str], fit: Fit, faults: Sequence[FaultStep], seed: int
) -> NDArray[np.uint8]:
    """As `moved_masks`, for just the faults that act on the decoded image. A mask moves at its own size."""
    if not any(step.moves_masks for step in faults):
        return masks[np.array(rows)]
    fitted = []
    for row, image_id in zip(rows, ids, strict=True):
        mask = torch.from_numpy(masks.at_own_size(row))[None, None]
        for step in faults:
            mask = step.move(mask, [image_id], seed)
        moved = mask[0, 0].numpy()
        classes = np.flatnonzero(np.bincount(moved.ravel())).astype(np.uint8)
        class_of_code = np.full(256, 255, np.uint8)  # the code 255 is padding, which stays ignored
        class_of_code[: len(classes)] = classes
        codes = classes.searchsorted(moved).astype(np.uint8)
        fitted.append(class_of_code[fit_codes(codes, len(classes), fit)])
    return np.stack(fitted)
