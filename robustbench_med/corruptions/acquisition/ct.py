"""Faults of a CT slice, in Hounsfield units.

Each simulates a scan of the slice, and adds only what the fault changes in that scan. So the slice keeps the
sharpness that its own scanner gave it. The scan is modelled on LoDoPaB's (Leuschner et al., 2021): parallel
beams from 1,000 angles.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from robustbench_med.compute.devices import to_device
from robustbench_med.compute.randomness import PerImageRandom
from robustbench_med.corruptions.acquisition.fault import fault
from robustbench_med.corruptions.acquisition.physics.geometry import shorter_side
from robustbench_med.corruptions.acquisition.physics.photons import measured_attenuation
from robustbench_med.corruptions.acquisition.physics.tomography import scanner

ASSUMED_SIDE_MM = 260  # the shorter side of a slice whose file states no spacing: that of a head scan
_VIEWS = 1000
_RAY_MM = 0.72  # the width of the ray whose photons the level counts
_WATER_PER_MM = 0.02  # water's attenuation
_AT_ONCE = 8  # slices, as the spectra of one take some 50 times its own memory
_AIR = -1000
_PADDING = -1024  # scanners fill what lies outside their field of view with this value or a lower one


@fault(
    "ct/low_dose", "per mille in air", [0.5, 1, 2, 4, 8], highest=1000, in_hounsfield=True, takes_spacing=True
)
def low_dose(
    images: Tensor, deviation: float, draws: PerImageRandom, spacings: Sequence[float | None] | None = None
) -> Tensor:
    """The noise of a low dose, with streaks along the densest paths.

    Args:
        deviation: 1,000 / √photons, for the photons of a ray through air. LoDoPaB's 4,096 are 15.6.
        spacings: the side of each slice's pixels in mm, where its file states that. A larger body absorbs
            more, and so has more noise at the same level.
    """
    height, width = images.shape[2:]
    scan = scanner(height, width, _VIEWS, images.device)
    assumed_mm = ASSUMED_SIDE_MM / shorter_side(images)
    sides_mm = np.array([spacing or assumed_mm for spacing in spacings or [None] * len(images)], np.float32)

    def noise_of(slices: Tensor, normal: Tensor, pixel_mm: Tensor) -> Tensor:
        attenuation_of_unit = pixel_mm * (_WATER_PER_MM / -_AIR)  # of one Hounsfield unit, over one pixel
        # Our rays are a pixel wide. A wider one catches more photons, just as one that is attenuated less.
        attenuation = scan.project(_above_air(slices)) * attenuation_of_unit - (pixel_mm / _RAY_MM).log()
        measured = measured_attenuation(attenuation, (deviation / 1000) ** 2, normal)
        return scan.reconstruct(measured - attenuation) / attenuation_of_unit

    normals = draws.normal(1, _VIEWS, scan.detectors)
    of_slices = images, normals, to_device(sides_mm, images.device).view(-1, 1, 1, 1)
    noise = torch.cat(list(map(noise_of, *(values.split(_AT_ONCE) for values in of_slices))))
    return _add_inside_field(images, noise)


@fault("ct/sparse_views", "times fewer views", [4, 6, 8, 12, 20], harmless=1, highest=500, in_hounsfield=True)
def sparse_views(images: Tensor, factor: float, draws: PerImageRandom) -> Tensor:
    """The streaks of a scan from too few angles.

    Args:
        factor: the scan has 1,000 / factor views.
    """
    height, width = images.shape[2:]
    scans = [scanner(height, width, views, images.device) for views in (_VIEWS, _VIEWS / factor)]

    def streaks_of(densities: Tensor) -> Tensor:
        from_all, from_few = (scan.reconstruct(scan.project(densities)) for scan in scans)
        return from_few - from_all

    streaks = torch.cat([streaks_of(densities) for densities in _above_air(images).split(_AT_ONCE)])
    return _add_inside_field(images, streaks)


def _above_air(images: Tensor) -> Tensor:
    """Hounsfield units above air's, which are proportional to attenuation. Padding counts as air."""
    return (images - _AIR).clamp_(min=0)


def _add_inside_field(images: Tensor, artefact: Tensor) -> Tensor:
    """Add an artefact, but not to the padding."""
    return torch.where(images > _PADDING, images + artefact, images)
