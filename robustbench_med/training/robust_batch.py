"""One training batch under a recipe's `robust` corruptions, of which some may be acquisition faults."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from robustbench_med.compute.devices import to_device
from robustbench_med.corruptions.before_resizing import faulty_images
from robustbench_med.corruptions.corruptor import Corruptor
from robustbench_med.corruptions.on_data import masks_before_resizing
from robustbench_med.data.dataset import Dataset
from robustbench_med.training.augment import corrupt_some, draw_corruptions


class RobustBatch:
    """A batch before its augmentation, and the corruptions that follow that.

    A fault acts on the decoded image, as in an evaluation, and so before the flips. Each image's condition is
    then drawn first. Without faults it is drawn last, by `corrupt_some`.

    Args:
        data: the dataset.
        rows: the batch's N images in it.
        corruptors: the conditions to train under, if any. A corrupted image gets one of them.
        share: each image's chance of being corrupted.
        rng: the source of every draw.
    """

    def __init__(
        self,
        data: Dataset,
        rows: NDArray[np.int64],
        corruptors: Sequence[Corruptor],
        share: float,
        rng: np.random.Generator,
    ) -> None:
        self._data, self._rows, self._corruptors, self._share, self._rng = data, rows, corruptors, share, rng
        self._has_faults = any(corruptor.has_faults for corruptor in corruptors)
        self._drawn, self._seed = (
            draw_corruptions(len(rows), corruptors, share, rng) if self._has_faults else ([], 0)
        )

    def images(self, device: torch.device) -> NDArray[np.uint8]:
        """The N×C×H×W images at the protocol size, after any faults, which run on `device`."""
        pixels = self._data.images(self._rows)
        for corruptor, places, ids in self._drawn:
            if corruptor.before_resizing:
                rows, faults = self._rows[places].tolist(), corruptor.before_resizing
                faulty = faulty_images(self._data.originals, rows, faults, self._seed, device, ids)
                pixels[places] = faulty.cpu().numpy()
        return pixels

    def masks(self) -> NDArray[np.uint8]:
        """The N×H×W masks of those images."""
        data = self._data
        assert data.masks is not None
        masks = data.masks[self._rows]
        for corruptor, places, ids in self._drawn:
            if corruptor.moves_masks:
                rows, faults = self._rows[places].tolist(), corruptor.before_resizing
                masks[places] = masks_before_resizing(data.masks, rows, ids, data.fit, faults, self._seed)
        return masks

    def corrupted(self, images: Tensor) -> Tensor:
        """The augmented images after the corruptions that act at the protocol size."""
        if self._corruptors and not self._has_faults:
            return corrupt_some(images, self._corruptors, self._share, self._rng)
        for corruptor, places, ids in self._drawn:
            if corruptor.after_resizing:
                index = to_device(places, images.device)
                images = images.index_put(
                    (index,), corruptor.apply_after_resizing(images[index], ids, self._seed)
                )
        return images

    def moved(self, masks: Tensor) -> Tensor:
        """The augmented N×H×W masks, moved as `corrupted` moves their images."""
        for corruptor, places, ids in self._drawn:
            if corruptor.moves_masks:
                index = to_device(places, masks.device)
                masks = masks.index_put(
                    (index,), corruptor.move_after_resizing(masks[index], ids, self._seed)
                )
        return masks
