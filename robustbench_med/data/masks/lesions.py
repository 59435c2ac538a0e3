"""The lesion masks that `explain` measures a classifier's attention against."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from robustbench_med.core.errors import InputError, listing
from robustbench_med.data.images.decode import PixelRules, open_picture
from robustbench_med.data.images.files import find_images
from robustbench_med.data.images.fit import Fit
from robustbench_med.data.tables.image_lookup import without_suffix

_ENDINGS = ("_segmentation", "_mask", "")  # by preference, so that masks may lie beside their images


class LesionMasks:
    """The masks of `ids`: image files below `root` named ID_segmentation, ID_mask or ID."""

    def __init__(self, root: Path, ids: Sequence[str], fit: Fit) -> None:
        if not fit.moves_masks:
            raise InputError(
                "Masks cannot follow a pipeline that runs code of its own before the corruption. "
                "Leave out --masks."
            )
        files = {f"/{without_suffix(path)}": root / path for path in find_images(root)}
        names = [f"/{without_suffix(image_id)}" for image_id in ids]
        if len({key[key.rfind("/") :] for key in files}) == len(files):  # the folders are not needed
            files = {key[key.rfind("/") :]: path for key, path in files.items()}
            if len(short := [name[name.rfind("/") :] for name in names]) == len(set(short)):
                names = short
        ending = next((end for end in _ENDINGS if any(name + end in files for name in names)), "")
        if missing := [name[1:] for name in names if name + ending not in files]:
            raise InputError(
                f"{root} has no mask for {listing(missing)}. Name masks ID_segmentation, ID_mask or ID, "
                "with any image suffix."
            )
        self._paths, self._fit = [files[name + ending] for name in names], fit
        self._packed: dict[int, NDArray[np.uint8]] = {}  # a bit per pixel, so that each file is decoded once

    def load(self, index: int) -> NDArray[np.bool_]:
        """A mask that is True inside the lesion. Its file may hold 0 and 1, or 0 and 255."""
        assert self._fit.shape is not None
        if index not in self._packed:
            self._packed[index] = np.packbits(self._decode(index), axis=1)
        return np.unpackbits(self._packed[index], axis=1, count=self._fit.shape[1]).astype(bool)

    def _decode(self, index: int) -> NDArray[np.bool_]:
        path = self._paths[index]
        try:
            grey = np.asarray(open_picture(path.read_bytes(), PixelRules()).image.convert("L"))
        except (OSError, ValueError) as error:
            raise InputError(f"The mask {path} cannot be read: {error}") from error
        levels = grey / max(1, grey.max())
        if ((levels > 0.25) & (levels < 0.75)).mean() > 0.1:
            raise InputError(f"{path} is not a black and white mask. Check --masks.")
        return np.asarray(self._fit(Image.fromarray((levels > 0.5) * np.uint8(255)))[0] > 127)
