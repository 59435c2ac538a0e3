"""Places in an image, and rigid movements of it. Pixels are taken to be square."""

import torch
from torch import Tensor
from torch.nn import functional


def shorter_side(images: Tensor) -> int:
    """The length, in pixels, that faults give their lengths as shares of."""
    return min(images.shape[2:])


def from_centre(images: Tensor) -> tuple[Tensor, Tensor]:
    """How many pixels each row lies below the images' centre, H×1, and each column to the right of it, W."""
    down, right = (torch.arange(side, device=images.device) - (side - 1) / 2 for side in images.shape[2:])
    return down[:, None], right


def move(
    images: Tensor,
    degrees: Tensor,
    shift_down: Tensor | float = 0.0,
    shift_right: Tensor | float = 0.0,
    interpolation: str = "bilinear",
) -> Tensor:
    """Turn each image about its centre, and then shift it.

    What comes into view repeats the nearest edge. That continues a background of any colour, where black
    corners would be a second fault and a mirror would copy anatomy.

    Args:
        images: float N×C×H×W.
        degrees: anticlockwise, N×1×1×1.
        shift_down: in pixels, N×1×1×1.
        shift_right: likewise.
        interpolation: "bilinear", or "nearest" for masks.
    """
    height, width = images.shape[2:]
    down, right = from_centre(images)
    down, right = down - shift_down, right - shift_right
    radians = torch.deg2rad(degrees)
    cosine, sine = radians.cos(), radians.sin()
    # Where each pixel comes from, on grid_sample's scale, on which the image reaches from −1 to 1.
    source_right = (cosine * right - sine * down) * (2 / width)
    source_down = (sine * right + cosine * down) * (2 / height)
    sources = torch.stack([source_right[:, 0], source_down[:, 0]], dim=-1)
    return functional.grid_sample(images, sources, interpolation, "border", align_corners=False)
