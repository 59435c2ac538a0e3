"""Parallel-beam projection and filtered back-projection, by the Fourier slice theorem.

A view's spectrum is a line through the centre of the image's spectrum. Reading those lines off a grid
("gridding") takes 16 weights a sample, where tracing a ray takes one for every pixel that it crosses.
"""

import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import torch
from scipy import sparse, special
from scipy.fft import next_fast_len
from torch import Tensor
from torch.nn import functional

from robustbench_med.compute.devices import to_device
from robustbench_med.core.arrays import Floats, Indices
from robustbench_med.corruptions.processing.arithmetic import widen

# A Kaiser–Bessel kernel, on a grid of twice the image's side. It is right to about one part in a thousand.
_KERNEL_WIDTH = 4
_KERNEL_SHAPE = 9.0


@dataclass(frozen=True)
class _SparseMap:
    """A real sparse matrix that multiplies complex vectors, summing in a fixed order on every device."""

    columns: Tensor
    row_starts: Tensor
    weights: Tensor

    @classmethod
    def of(cls, matrix: sparse.csr_matrix, device: torch.device) -> "_SparseMap":
        parts = matrix.indices.astype(np.int32), matrix.indptr[:-1].astype(np.int32), matrix.data
        return cls(*(to_device(part, device) for part in parts))

    def __call__(self, vectors: Tensor) -> Tensor:
        """From complex N×columns to complex N×rows."""
        table = torch.view_as_real(vectors.T.to(torch.complex64).contiguous()).flatten(1)
        sums = functional.embedding_bag(
            self.columns, table, self.row_starts, mode="sum", per_sample_weights=self.weights
        )
        products = torch.view_as_complex(sums.unflatten(1, (-1, 2))).T
        return products.to(vectors.dtype, memory_format=torch.contiguous_format)


@dataclass(frozen=True)
class Scanner:
    """The geometry of a scan of H×W images. `scanner` makes one.

    Attributes:
        detectors: of each view. They are a pixel wide, and the middle one sees the pixel (H // 2, W // 2).
        to_lines: from the image's spectrum, detectors×detectors, to the views' spectra.
        to_grid: the transpose of that.
        correction: H×W, which undoes the shading that the gridding kernel causes.
        filters: views×frequencies: the reconstruction's filter, times each view's share of the half turn.
    """

    detectors: int
    to_lines: _SparseMap
    to_grid: _SparseMap
    correction: Tensor
    filters: Tensor

    def project(self, images: Tensor) -> Tensor:
        """The sums along every ray: from N×C×H×W images to N×C×views×detectors sinograms."""
        height, width = images.shape[2:]
        padded = functional.pad(
            images * self.correction, (0, self.detectors - width, 0, self.detectors - height)
        )
        spectra = torch.fft.fft2(widen(padded.roll((-(height // 2), -(width // 2)), (2, 3))))
        lines = self.to_lines(spectra.flatten(2).flatten(0, 1)).view(*images.shape[:2], *self.filters.shape)
        sinograms: Tensor = torch.fft.irfft(lines, self.detectors).float()
        return sinograms.roll(self.detectors // 2, 3)

    def reconstruct(self, sinograms: Tensor) -> Tensor:
        """Filtered back-projection: from N×C×views×detectors sinograms to N×C×H×W images."""
        height, width = self.correction.shape
        lines = torch.fft.rfft(widen(sinograms.roll(-(self.detectors // 2), 3))).mul_(self.filters)
        spectra = self.to_grid(lines.flatten(2).flatten(0, 1))
        spectra = spectra.view(*sinograms.shape[:2], self.detectors, self.detectors)
        padded: Tensor = torch.fft.ifft2(spectra).real.float()
        return padded.roll((height // 2, width // 2), (2, 3))[:, :, :height, :width] * self.correction


@lru_cache(maxsize=6)  # a full scan of 512 px takes 140 MB, and a sweep has five sparse ones beside it
def scanner(height: int, width: int, views: float, device: torch.device) -> Scanner:
    """A scanner for images of this size.

    Args:
        views: in half a turn, evenly spaced. If it is not whole, the last gap is shorter than the others.
    """
    detectors = 2 * next_fast_len(max(height, width))
    angles: Floats = np.arange(math.ceil(views), dtype=np.float64) * (math.pi / views)
    gaps = np.diff(angles, append=math.pi)
    shares = (gaps + np.roll(gaps, 1)) / 2
    correction = 1 / np.outer(_shading(height, detectors), _shading(width, detectors))
    gridding = _gridding_matrix(angles, detectors)
    return Scanner(
        detectors,
        _SparseMap.of(gridding, device),
        _SparseMap.of(gridding.T.tocsr(), device),
        to_device(correction.astype(np.float32), device),
        to_device(np.outer(shares, _hann_ramp(detectors)).astype(np.float32), device),
    )


def _hann_ramp(detectors: int) -> Floats:
    """The ramp filter under a Hann window, which is a soft-tissue kernel, for the frequencies from 0 up.

    The ramp is the spectrum of its sampled kernel, so that the image's mean comes out right.
    """
    distances = abs(np.fft.fftfreq(detectors, 1 / detectors)).round()
    kernel = np.where(distances % 2 == 1, -1 / (math.pi * distances.clip(min=1)) ** 2, 0)
    kernel[0] = 0.25
    ramp: Floats = np.fft.rfft(kernel).real * np.cos(math.pi * np.fft.rfftfreq(detectors)) ** 2
    ramp[1:] *= 2  # each frequency stands for its negative too
    return ramp * detectors  # `ifft2` divides by the side twice, and a view's transform needs it once


def _gridding_matrix(angles: Floats, detectors: int) -> sparse.csr_matrix:
    """The weight of each point of the image's spectrum (columns) in each sample of each view's (rows)."""
    frequencies = np.arange(detectors // 2 + 1, dtype=np.float64)
    rows, row_weights = _kernel_taps(np.outer(-np.sin(angles), frequencies).ravel(), detectors)
    columns, column_weights = _kernel_taps(np.outer(np.cos(angles), frequencies).ravel(), detectors)
    points = (rows * detectors).astype(np.int32)[:, :, None] + columns.astype(np.int32)[:, None]
    weights = row_weights.astype(np.float32)[:, :, None] * column_weights.astype(np.float32)[:, None]
    starts = np.arange(len(points) + 1) * _KERNEL_WIDTH**2
    return sparse.csr_matrix((weights.ravel(), points.ravel(), starts), (len(points), detectors**2))


def _kernel_taps(places: Floats, detectors: int) -> tuple[Indices, Floats]:
    """The grid points around each place on an axis of the spectrum, and their weights."""
    points = np.ceil(places - _KERNEL_WIDTH / 2).astype(np.int64)[:, None] + np.arange(_KERNEL_WIDTH)
    offsets = (points - places[:, None]) * (2 / _KERNEL_WIDTH)  # from −1 to 1
    return points % detectors, special.i0(_KERNEL_SHAPE * np.sqrt((1 - offsets**2).clip(min=0)))


def _shading(side: int, detectors: int) -> Floats:
    """The gridding kernel's Fourier transform, at each pixel of one of the image's axes."""
    places = (np.arange(side) - side // 2) / detectors
    root = np.sqrt(_KERNEL_SHAPE**2 - (math.pi * _KERNEL_WIDTH * places) ** 2)
    shading: Floats = _KERNEL_WIDTH * np.sinh(root) / root
    return shading
