"""Weather, and splashes on the lens."""

from functools import lru_cache

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from robustbench_med.compute.devices import to_device, widest_float
from robustbench_med.compute.randomness import PerImageRandom
from robustbench_med.corruptions.arithmetic import truncate, widen
from robustbench_med.corruptions.extra import package_folder
from robustbench_med.corruptions.filters import streak
from robustbench_med.corruptions.registry import corruption
from robustbench_med.corruptions.separable import gaussian, zoom_taps

_WATER, _MUD = (175, 238, 238), (63, 42, 20)


@corruption(
    [
        (0.1, 3, 0.5, 10, 4, 0.8),
        (0.2, 2, 0.5, 12, 4, 0.7),
        (0.55, 4, 0.9, 12, 8, 0.7),
        (0.55, 4.5, 0.85, 12, 8, 0.65),
        (0.55, 2.5, 0.85, 12, 12, 0.55),
    ]
)
def snow(
    images: Tensor, level: tuple[float, float, float, int, float, float], randomness: PerImageRandom
) -> Tensor:
    """Falling flakes over a whitened image."""
    mean, size, threshold, radius, sigma, kept = level
    height, width = images.shape[2:]
    down, across = (zoom_taps(side, size, None, images.device) for side in (height, width))
    flakes = down(across(randomness.normal(1, height, width).mul_(0.3).add_(mean).mT).mT)
    flakes = flakes.mul_(flakes >= threshold).clamp_(max=1)
    flakes = streak(flakes, radius, sigma, [rng.uniform(-135, -45) for rng in randomness.generators()])
    flakes = flakes[:, :, :height, :width].mul_(255).round_().float()
    pixels = images.float()
    red, green, blue = torch.chunk(pixels, 3, dim=1)
    glare = (red * 0.299 + green * 0.587 + blue * 0.114).mul_(1.5).add_(127.5)
    whitened = torch.maximum(pixels, glare).mul_(1 - kept).add_(pixels.mul_(kept))
    return truncate(whitened.add_(flakes + flakes.flip(2, 3)))


@corruption([(1, 0.4), (0.8, 0.6), (0.7, 0.7), (0.65, 0.7), (0.6, 0.75)], needs=("imagecorruptions", "cv2"))
def frost(images: Tensor, level: tuple[float, float], randomness: PerImageRandom) -> Tensor:
    """A photograph of frost, laid over the image."""
    kept, cover = level
    height, width = images.shape[2:]
    crops = []
    for rng in randomness.generators():
        picture = _frost_picture(int(rng.integers(6)), height, width, images.device)
        top, left = rng.integers(picture.shape[1] - height), rng.integers(picture.shape[2] - width)
        crops.append(picture[:, top : top + height, left : left + width])
    return truncate(torch.stack(crops).float().mul_(cover).add_(images.float().mul_(kept)))


@lru_cache(maxsize=12)
def _frost_picture(index: int, height: int, width: int, device: torch.device) -> Tensor:
    import cv2

    (path,) = (package_folder("imagecorruptions") / "frost").glob(f"frost{index + 1}.*")
    picture = np.asarray(cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_COLOR))
    scale = max(1, height / picture.shape[0], width / picture.shape[1]) * 1.1
    size = [int(np.ceil(side * scale)) for side in picture.shape[1::-1]]
    resized = cv2.resize(picture, size, interpolation=cv2.INTER_CUBIC)
    return to_device(resized.transpose(2, 0, 1)[::-1].copy(), device)


@corruption([(1.5, 2), (2, 2), (2.5, 1.7), (2.5, 1.5), (3, 1.4)])
def fog(images: Tensor, level: tuple[float, float], randomness: PerImageRandom) -> Tensor:
    """A fractal haze."""
    density, smoothness = level
    height, width = images.shape[2:]
    side = 1 << (max(height, width, 3) - 1).bit_length()
    haze = _plasma(randomness.uniform(side * side), side, smoothness)[:, None, :height, :width]
    peak = images.flatten(1).amax(1).view(-1, 1, 1, 1).float()
    return truncate(images.float().add_(haze * (255 * density)).mul_(peak / (peak + 255 * density)))


def _plasma(uniform: Tensor, side: int, smoothness: float) -> Tensor:
    """The diamond-square fractal on a torus, scaled from 0 to 1."""
    jitter = uniform.mul_(2).sub_(1)
    start = (
        jitter.new_zeros(len(jitter), 1, 1)
        if jitter.device.type == "cpu"
        else coarse_grid(jitter, side, smoothness)
    )
    grid = refined(start, jitter, side, smoothness)
    grid -= grid.amin((1, 2), keepdim=True)
    return grid.div_(grid.amax((1, 2), keepdim=True))


def refined(grid: Tensor, jitter: Tensor, side: int, smoothness: float) -> Tensor:
    """Double N×n×n grids until they have `side`. Each new point is its neighbours' mean, and some jitter."""
    amplitude = 1.0
    for _ in range(grid.shape[1].bit_length() - 1):
        amplitude /= smoothness**2
    while (n := grid.shape[1]) < side:
        own = (jitter[:, n * n - 1 : 4 * n * n - 1] * amplitude).view(-1, 3, n, n)
        down, across = grid + grid.roll(-1, 1), grid + grid.roll(-1, 2)
        centres = (down + down.roll(-1, 2)).div_(4).add_(own[:, 0])
        finer = grid.new_empty(len(grid), 2 * n, 2 * n)
        finer[:, ::2, ::2], finer[:, 1::2, 1::2] = grid, centres
        finer[:, ::2, 1::2] = across.add_(centres + centres.roll(1, 1)).div_(4).add_(own[:, 1])
        finer[:, 1::2, ::2] = down.add_(centres + centres.roll(1, 2)).div_(4).add_(own[:, 2])
        grid, amplitude = finer, amplitude / smoothness**2
    return grid


def coarse_grid(jitter: Tensor, side: int, smoothness: float) -> Tensor:
    """The first rounds as one product, which suits a GPU: they are linear, and each is 20 small calls."""
    n = min(side, 32)
    return (
        (widen(jitter[:, : n * n - 1]) @ _coarse_matrix(n, smoothness, jitter.device)).float().view(-1, n, n)
    )


@lru_cache(maxsize=2)
def _coarse_matrix(side: int, smoothness: float, device: torch.device) -> Tensor:
    units = torch.eye(side * side - 1, dtype=widest_float(device), device=device)
    return refined(units.new_zeros(len(units), 1, 1), units, side, smoothness).flatten(1)


@corruption(
    [
        ("water", 0.65, 0.3, 4, 0.69, 0.6),
        ("water", 0.65, 0.3, 3, 0.68, 0.6),
        ("water", 0.65, 0.3, 2, 0.68, 0.5),
        ("mud", 0.65, 0.3, 1, 0.65, 1.5),
        ("mud", 0.67, 0.4, 1, 0.65, 1.5),
    ],
    needs=("cv2",),
    on_host=(1, 2, 3),
)
def spatter(
    images: Tensor, level: tuple[str, float, float, float, float, float], randomness: PerImageRandom
) -> Tensor:
    """Drops of water, or of mud from severity 4."""
    kind, mean, spread, size, threshold, strength = level
    liquid = gaussian(randomness.normal(1, *images.shape[2:]), size).mul_(spread).add_(mean)
    pixels = images.float()
    if kind == "mud":
        cover = gaussian(liquid > threshold, strength).float()
        cover *= cover >= 0.8
        pixels *= 1 - cover
    else:
        depths = liquid.mul_(liquid >= threshold).mul_(255).byte().cpu().numpy()
        cover = to_device(np.stack([_glints(depth[0])[None] * strength for depth in depths]), images.device)
    for channel, tint in enumerate(_MUD if kind == "mud" else _WATER):
        pixels[:, channel] += cover[:, 0] * tint
    return truncate(pixels)


def _glints(depth: NDArray[np.uint8]) -> NDArray[np.float32]:
    """How brightly water shines, 0 to 1: its depth times the embossed distance from its edges."""
    import cv2

    distance = cv2.distanceTransform(255 - cv2.Canny(depth, 50, 150), cv2.DIST_L2, 5)
    relief = cv2.equalizeHist(cv2.blur(np.minimum(distance, 20), (3, 3)).astype(np.uint8))
    relief = cv2.filter2D(relief, cv2.CV_8U, np.array([[-2, -1, 0], [-1, 1, 1], [0, 1, 2]]))
    shine = depth * cv2.blur(relief, (3, 3)).astype(np.float32)
    return np.asarray(shine / max(shine.max(), 1), dtype=np.float32)
