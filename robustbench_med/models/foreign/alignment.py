"""Makes sure that a foreign segmenter's output lies on the image's mask, once it is resized to the image."""

from collections.abc import Sequence

import numpy as np

from robustbench_med.core.arrays import Floats
from robustbench_med.core.caveats import caveat
from robustbench_med.core.errors import InputError
from robustbench_med.models.foreign.geometry import UPRIGHT, Placement, Process, Turn, placement_by

_NEAR_THE_BORDER = 0.42  # where a small crop moves a mark the most
# A network answers somewhere near a mark and not exactly on it, so it gets more room than a pipeline. Each
# pair is the marks' reach, and the zoom that is allowed. The inner marks are for a crop that loses the outer.
_NETWORK_TESTS = ((0.3, 0.12), (0.18, 0.3))
_LARGEST_SHIFT = 0.15  # of the image's side
_SMALLEST_CROP = 0.04  # that the marks can tell from resizing


def turn_of_pipeline(prepare: Process, shape: tuple[int, ...]) -> Turn:
    """How a pipeline flips or transposes images of this height and width, as far as the marks show."""
    placement = placement_by(prepare, shape, reach=0.3)
    return placement.turn if placement else UPRIGHT


def check_pipeline(prepare: Process, shape: tuple[int, ...], model: str) -> Turn:
    """Refuse a pipeline that crops, pads or warps. A flip or a transpose can be undone, and is returned."""
    placement = placement_by(prepare, shape, _NEAR_THE_BORDER)
    if placement is not None and placement.largest_move <= 1:
        return placement.turn
    evidence = (
        f"a mark on a test picture moved by {placement.largest_move:.1f} pixels"
        if placement
        else "a mark near the border of a test picture was cut off or displaced"
    )
    raise InputError(
        f"The preprocessing of {model} would move the images off their masks: {evidence}. "
        "Crop or pad with --fit, which the masks follow."
    )


def check_network(
    segment: Process, shape: tuple[int, ...], taken: Sequence[int], given_back: Sequence[int], model: str
) -> None:
    """Refuse a network whose output is turned, cropped or shifted against its input.

    Args:
        segment: from uint8 images to the output, with the pipeline's turn undone.
        shape: the images' height and width.
        taken: the height and width of the network's input.
        given_back: those of its output.
        model: its name, for messages.
    """
    sizes = f"{model} gives {'×'.join(map(str, given_back))} pixels for {'×'.join(map(str, taken))}"
    for reach, allowed_zoom in _NETWORK_TESTS:
        placement = placement_by(segment, shape, reach)
        if placement is None:
            continue
        if placement.turn != UPRIGHT:
            raise InputError(
                f"The output of {model} is {placement.turn} against its input, as the marks on a test "
                "picture show, so it would not lie on the masks. Make the model turn it back."
            )
        one_pixel = 1 / min(given_back) / (2 * reach)  # as a zoom: a coarse output places a mark no better
        if _is_displaced(placement, allowed_zoom + one_pixel, zoom_if_cropped=np.divide(taken, given_back)):
            raise InputError(
                f"{sizes}, but they do not cover its input: the marks on a test picture came back "
                f"{placement.zoom.mean():.2f} times as far apart, and shifted by "
                f"{np.abs(placement.shift).max():.0%} of the side. Make the model pad or crop its output, so "
                "that each pixel lies on that of the input."
            )
        break
    if any(input_side % output_side for input_side, output_side in zip(taken, given_back, strict=True)):
        caveat(f"{sizes}, which are stretched. If it crops, its figures are wrong.")


def _is_displaced(placement: Placement, allowed_zoom: float, zoom_if_cropped: Floats) -> bool:
    """Whether the marks moved too far, or just as they would if the output were a crop of the input."""
    off_whole, off_crop = np.abs(placement.zoom - 1), np.abs(placement.zoom - zoom_if_cropped)
    fits_a_crop = ((off_whole > _SMALLEST_CROP) & (off_crop < off_whole / 3)).all()
    return bool(
        fits_a_crop or off_whole.max() > allowed_zoom or np.abs(placement.shift).max() > _LARGEST_SHIFT
    )
