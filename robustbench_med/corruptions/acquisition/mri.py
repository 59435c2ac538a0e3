"""Faults of a slice of a magnitude MR image."""

import math

import torch
from torch import Tensor

from robustbench_med.compute.randomness import PerImageRandom
from robustbench_med.corruptions.acquisition.fault import fault
from robustbench_med.corruptions.acquisition.physics.chance import draw_between, draw_pixel_noise, draw_sign
from robustbench_med.corruptions.acquisition.physics.geometry import move, shorter_side
from robustbench_med.corruptions.processing.arithmetic import widen

_CUBIC_POWERS = [(down, right) for down in range(4) for right in range(4 - down)]
_STILL_TIME = 0.06  # the share of the scan, around its middle, that is read in the image's own position
_SHIFT_PER_DEGREE = 0.004  # of the shorter side: 1 mm in a field of 25 cm, the mean of ROOD-MRI's draws


@fault("mri/rician_noise", "image deviations", [0.16, 0.32, 0.48, 0.64, 0.8], highest=100)
def rician_noise(images: Tensor, share: float, draws: PerImageRandom) -> Tensor:
    """Thermal noise in a magnitude image, which also lifts the dark background.

    Args:
        share: the σ of the noise in the real and the imaginary part, over the channel's standard deviation.
    """
    signal, zero = _signal_and_zero(images)
    sigma = share * widen(signal).std((2, 3), correction=0, keepdim=True).float()
    real = signal + sigma * draw_pixel_noise(images, draws)
    imaginary = sigma * draw_pixel_noise(images, draws)
    return torch.sqrt(real * real + imaginary * imaginary) + zero


@fault("mri/bias_field", "coefficient range", [0.3, 0.6, 0.9, 1.2, 1.5], highest=5)
def bias_field(images: Tensor, spread: float, draws: PerImageRandom) -> Tensor:
    """A smooth, uneven gain, as from a coil's uneven sensitivity.

    Args:
        spread: the gain is the exponential of a cubic polynomial with coefficients in U(± spread). Its
            coordinates run from −1 to 1 along each side, as in TorchIO.
    """
    down, right = (torch.linspace(-1, 1, side, device=images.device) for side in images.shape[2:])
    coefficients = (2 * draws.uniform(len(_CUBIC_POWERS), 1, 1, 1) - 1) * spread
    polynomial = torch.zeros_like(images[:, :1])
    for coefficient, (down_power, right_power) in zip(coefficients.unbind(1), _CUBIC_POWERS, strict=True):
        polynomial += coefficient * down[:, None] ** down_power * right**right_power
    signal, zero = _signal_and_zero(images)
    return signal * polynomial.exp() + zero


@fault("mri/ghosting", "of the signal", [0.1, 0.25, 0.45, 0.7, 1], highest=1)
def ghosting(images: Tensor, share: float, draws: PerImageRandom) -> Tensor:
    """Faint copies of the anatomy, as from pulsation or breathing.

    Args:
        share: that every n-th line of k-space loses, but for the central line. n is drawn from 2, 3 and 4,
            and the copies lie 1/n of the field apart.
    """
    lines, _ = _draw_phase_encoding(images, draws)
    period = draw_between(2, 5, draws).floor().clamp(max=4).int()
    is_weakened = (lines % period == 0) & (lines != 0)
    signal, zero = _signal_and_zero(images)
    k_space = torch.fft.fft2(widen(signal)).mul_(1 - share * is_weakened)
    return _magnitude_image(k_space) + zero


@fault("mri/motion", "degrees", [1, 2, 3, 4, 5], highest=45)
def motion(images: Tensor, degrees: float, draws: PerImageRandom) -> Tensor:
    """The ringing and blur of a patient who moves twice during the scan.

    The centre of k-space is read in the image's own position, and the lines before and after it in positions
    on opposite sides of that. So the anatomy does not drift, and its mask stays right.

    Args:
        degrees: by which the other two positions are turned. They are also shifted by 0.4% of the shorter
            side for each degree, in a drawn direction.
    """
    lines, line_count = _draw_phase_encoding(images, draws)
    times = lines / line_count  # from −0.5 at the start of the scan to 0.5 at its end
    turn, direction = degrees * draw_sign(draws), draw_between(0, 2 * math.pi, draws)
    distance = degrees * _SHIFT_PER_DEGREE * shorter_side(images)
    signal, zero = _signal_and_zero(images)
    k_space = torch.fft.fft2(widen(signal))
    for way in (-1, 1):  # before the middle of the scan, and after it
        moved = move(signal, way * turn, way * distance * direction.sin(), way * distance * direction.cos())
        k_space = torch.where(way * times > _STILL_TIME / 2, torch.fft.fft2(widen(moved)), k_space)
    return _magnitude_image(k_space) + zero


def _signal_and_zero(images: Tensor) -> tuple[Tensor, Tensor]:
    """The images above the value that stands for no signal, and that value, N×1×1×1.

    It is black, or the image's darkest value if a window has put that below black.
    """
    zero = images.amin((1, 2, 3), keepdim=True).clamp(max=0)
    return images - zero, zero


def _draw_phase_encoding(images: Tensor, draws: PerImageRandom) -> tuple[Tensor, Tensor]:
    """Draw whether each image's k-space is read row by row or column by column.

    Returns:
        The line that each sample of `fft2` lies on, counted from the centre with a sign, as N×1×H×W.
        And the number of lines, as N×1×1×1.
    """
    height, width = images.shape[2:]
    rows, columns = (
        torch.fft.ifftshift(torch.arange(side, dtype=torch.int32, device=images.device) - side // 2)
        for side in (height, width)
    )
    by_rows = draw_sign(draws) > 0
    return torch.where(by_rows, rows[:, None], columns), torch.where(by_rows, height, width)


def _magnitude_image(k_space: Tensor) -> Tensor:
    """The float32 image that a scanner makes of complex N×C×H×W k-space."""
    image = torch.fft.ifft2(k_space)
    return torch.sqrt(image.real * image.real + image.imag * image.imag).float()
