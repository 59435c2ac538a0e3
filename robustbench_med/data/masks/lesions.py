"""The lesion masks that `explain` measures a classifier's attention against."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from robustbench_med.core.console import note
from robustbench_med.core.errors import InputError, listing
from robustbench_med.data.images.fit import Fit
from robustbench_med.data.masks.doubts import check_background, check_void
from robustbench_med.data.masks.fitted import fitted_masks
from robustbench_med.data.masks.search import stated_masks
from robustbench_med.data.masks.values import FOREGROUND, IGNORE, describe_values, name_values
from robustbench_med.metrics.mask_sums import BACKGROUND

_CLASSES = (BACKGROUND, FOREGROUND)


class LesionMasks:
    """Masks that are found and read as a segmentation's are. All their classes together are the lesion.

    Args:
        root: their folder, or a pattern. If some files in a folder are named as masks, the others are taken
            for images.
        ids: the images. They need no files, so a mask may have another size than its image.
        fit: that of the images.
    """

    def __init__(self, root: Path, ids: Sequence[str], fit: Fit) -> None:
        root = root.resolve()
        files = stated_masks(root, [Path(image_id) for image_id in ids], are_files=False)
        missing = [
            image_id for row, image_id in enumerate(ids) if not (files.candidates[row] or row in files.doubts)
        ]
        if missing:
            raise InputError(
                f"{root} has no mask for {listing(missing)}. Name masks ID_segmentation, ID_mask or ID, "
                "with any image suffix. Or say how they are named, as in: --masks 'truth/{name}_manual1.gif'"
            )
        fitted = fitted_masks(files, len(ids), str(root), fit)
        if fitted.problems:
            reasons = listing(dict.fromkeys(fitted.problems.values()), 3)
            raise InputError(f"Some masks in {root} cannot be used: {reasons}. Check --masks.")
        names = {
            value: name if name in (BACKGROUND, IGNORE) else FOREGROUND
            for value, name in name_values(fitted.values_by_mask).items()
        }
        mend = (
            "Save the masks with 0 for the background and one value for the lesion, and give --masks again."
        )
        check_background(fitted.shapes, names, mend)
        check_void(fitted.shapes, names, ids, mend)
        note(f"Mask values: {describe_values(names)}.")
        self.masks = fitted.as_classes(names, _CLASSES)

    def load(self, index: int) -> NDArray[np.bool_]:
        """The H×W mask of `ids[index]`: True inside the lesion, and so False on a void rim."""
        (classes,) = self.masks[np.array([index])]
        return np.asarray(classes == _CLASSES.index(FOREGROUND))
