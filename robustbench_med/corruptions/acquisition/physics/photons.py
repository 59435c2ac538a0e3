"""Poisson noise, from counting photons, as a function of one normal draw for each value.

A sampler of Poisson counts would give unrelated noise at two neighbouring doses. Here a value keeps its
quantile at every dose, so its noise grows smoothly as the dose falls.
"""

import torch
from torch import Tensor

_FEW_PHOTONS = 2  # below this mean, counts are exact quantiles
_MOST_OF_FEW = 8  # such a mean gives more than this count once in 4,000 draws, at the most


def with_photon_noise(signal: Tensor, photon: float, normal: Tensor) -> Tensor:
    """What a detector that counts photons measures: its mean is `signal`, its variance `photon × signal`.

    For a mean count λ of 2 or more, the count is the Cornish–Fisher expansion of Poisson's quantile,
    λ + z√λ + (z² − 1)/6, which is not rounded. Its mean, variance and skew are Poisson's to within a few per
    cent at λ = 2, and closer above. For a lower mean, where the expansion fails, it is the exact quantile.

    Args:
        signal: the expected intensities, which are not negative.
        photon: the intensity that one photon adds. It is 1 / the photons of an intensity of 1.
        normal: standard normal draws z, in a shape that broadcasts to the signal's.
    """
    skew = (normal * normal).sub_(1).mul_(photon / 6)
    many = (signal * photon).sqrt_().mul_(normal).add_(skew).add_(signal).clamp_(min=0)
    mean_count = (signal / photon).clamp_(max=_FEW_PHOTONS)
    few = _poisson_quantile(mean_count, torch.special.ndtr(normal)).mul_(photon)
    return torch.where(mean_count < _FEW_PHOTONS, few, many)


def measured_attenuation(attenuation: Tensor, photon: float, normal: Tensor) -> Tensor:
    """The attenuation, −ln(transmitted intensity), that an X-ray detector reports.

    A detector that catches nothing reports half a photon, as the logarithm of 0 is infinite.

    Args:
        attenuation: the true one, along each ray.
        photon: the intensity that one photon adds, where a ray of no attenuation has an intensity of 1.
        normal: standard normal draws, in a shape that broadcasts to the attenuation's.
    """
    transmitted = with_photon_noise(attenuation.neg().exp_(), photon, normal)
    return transmitted.clamp_(min=max(photon / 2, 1e-30)).log_().neg_()


def _poisson_quantile(mean_count: Tensor, quantile: Tensor) -> Tensor:
    """The least count whose cumulative probability reaches the quantile, for a mean of a few photons."""
    probability = mean_count.neg().exp_()  # of a count of 0
    unreached = quantile - probability
    counts = torch.zeros_like(mean_count)
    for count in range(1, _MOST_OF_FEW + 1):
        counts += unreached.clamp(min=0).sign_()
        unreached -= probability.mul_(mean_count).div_(count)
    return counts
