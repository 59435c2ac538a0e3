"""The first part of a condition: decoded image → acquisition faults → window → resizing."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from robustbench_med.compute.devices import to_device
from robustbench_med.compute.pixels import as_picture, luminance
from robustbench_med.compute.resizing import resize_as_pillow
from robustbench_med.corruptions.corruptor import chunk_pixels
from robustbench_med.corruptions.fault_step import FaultStep, to_eight_bits
from robustbench_med.data.images.fit import BuiltInFit, Fit
from robustbench_med.data.images.original import FileValues, Original
from robustbench_med.data.images.originals import Originals

# A change of brightness that is only float32's rounding. One step of 16 bits is 15 times it.
_UNTOUCHED = 1e-6


def faulty_images(
    originals: Originals,
    rows: Sequence[int],
    faults: Sequence[FaultStep],
    seed: int,
    device: torch.device,
    ids: Sequence[str] | None = None,
) -> Tensor:
    """Put images through faults at their own size and depth, and bring them to the protocol size.

    Images of one size go through together, as many as make a chunk of pixels. So memory does not grow with
    the batch.

    Args:
        originals: the dataset's decoded images.
        rows: the N images to take.
        faults: in their order.
        seed: with a fault's name and an image's id, it fixes that image's random numbers.
        device: where the faults run.
        ids: for those random numbers, if they are not the images' own.

    Returns:
        uint8 N×C×H×W on `device`, in the shape that the dataset's clean images have.
    """
    ids = ids or [originals.ids[row] for row in rows]
    assert originals.fit.shape is not None
    shape = (len(rows), originals.channels, *originals.fit.shape)
    result = torch.empty(shape, dtype=torch.uint8, device=device)
    for group in _alike_in_chunks(originals.read(rows), chunk_pixels(device)):
        places, images = list(group), list(group.values())
        for fault in faults:
            if not images[0].in_hounsfield:
                fault.refuse_other_units(originals.ids[rows[places[0]]])
        fitted = _faulty_and_fitted(
            images, [ids[place] for place in places], faults, originals.fit, seed, device
        )
        if fitted.shape[1] > originals.channels:
            fitted = luminance(fitted)
        result[to_device(np.array(places), device)] = fitted
    return result


def _alike_in_chunks(images: Iterator[Original], most_pixels: int) -> Iterator[dict[int, Original]]:
    """Groups of images that can make one tensor, each image under its place in the batch."""
    waiting: defaultdict[object, dict[int, Original]] = defaultdict(dict)
    pixels_waiting = 0
    for place, image in enumerate(images):
        waiting[image.pixels.shape, image.deep is None, image.in_hounsfield][place] = image
        pixels_waiting += image.pixels[0].size
        if pixels_waiting >= most_pixels:
            yield from waiting.values()
            waiting.clear()
            pixels_waiting = 0
    yield from waiting.values()


def _faulty_and_fitted(
    images: Sequence[Original],
    ids: Sequence[str],
    faults: Sequence[FaultStep],
    fit: Fit,
    seed: int,
    device: torch.device,
) -> Tensor:
    """`faulty_images` for one group of images that are alike."""
    clean = to_device(np.stack([image.pixels for image in images]), device)
    deep = [image.deep for image in images if image.deep]
    if deep:
        values = to_device(np.stack([file.values for file in deep]), device)
        ends = np.array([(file.window.black, file.window.white) for file in deep], np.float32)
        black, white = to_device(ends, device).view(-1, 2, 1, 1).split(1, dim=1)
        before = (values - black) / (white - black)
    else:
        before = clean / 255

    after = before
    for step in faults:
        if step.fault.in_hounsfield:
            hounsfield = values + (after - before) * (white - black)
            spacings = [file.spacing for file in deep]
            after = (step.apply(hounsfield, ids, seed, spacings) - black) / (white - black)
        else:
            after = step.apply(after, ids, seed)

    if not deep:
        return _fitted(to_eight_bits(after), after * 255 if fit.takes_full_depth else None, fit)
    # The clean greys were rounded from float64, so a pixel that no fault has touched keeps its own.
    is_untouched = (after - before).abs_() < _UNTOUCHED
    shown = torch.where(is_untouched, clean, _through_windows(after, deep))
    if fit.takes_full_depth:
        return _fitted(shown, torch.where(is_untouched, values, black + after * (white - black)), fit)
    return _fitted(shown, None, fit)


def _through_windows(brightness: Tensor, files: Sequence[FileValues]) -> Tensor:
    """Each image in 8 bits, through the window of its clean file. A curved window is applied on the host."""
    if all(file.window.is_linear for file in files):
        return to_eight_bits(brightness)
    greys = [file.window.greys(image) for file, image in zip(files, brightness.cpu().numpy(), strict=True)]
    return to_device(np.stack(greys), brightness.device)


def _fitted(images: Tensor, values: Tensor | None, fit: Fit) -> Tensor:
    """uint8 images at the protocol size. `values` are in their files' units, for a fit of full depth."""
    if isinstance(fit, BuiltInFit) and images.is_cuda:
        return fitted_on_device(images, fit)
    pictures = map(as_picture, images.cpu().numpy())
    grey_values: Sequence[NDArray[np.float32] | None] = (
        [None] * len(images) if values is None else list(values[:, 0].cpu().numpy())
    )
    fitted = [fit(picture, own) for picture, own in zip(pictures, grey_values, strict=True)]
    return to_device(np.stack(fitted), images.device)


def fitted_on_device(images: Tensor, fit: BuiltInFit) -> Tensor:
    """The very pixels that `fit` gives for uint8 N×C×H×W images, without leaving their device."""
    height, width = images.shape[-2:]
    left, top, right, bottom = fit.box(width, height)
    framed = functional.pad(images, (-left, right - width, -top, bottom - height))
    return resize_as_pillow(framed, *fit.shape)
