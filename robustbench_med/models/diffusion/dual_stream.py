"""The dual-stream encoder of DiffMIC-v2: the whole image, and the patches that its saliency map picks."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from robustbench_med.formats.architecture import EncoderSpec
from robustbench_med.models.networks.backbones import as_map, create_backbone

_GRID = 28  # patches are placed on a grid of at most this many steps a side


class Encoding(NamedTuple):
    """What the encoder makes of N images and their K patches each, with the paper's symbols."""

    global_prior: Tensor  # v_g: N×classes logits
    local_prior: Tensor  # v_l
    global_token: Tensor  # f_g: N×width
    local_tokens: Tensor  # f_l: N×K×width


def pick_patches(saliency: Tensor, count: int, patch: int, side: int) -> Tensor:
    """The top left pixels, N×count×2, of the most salient windows of N×classes×h×w maps, best first.

    A chosen window is masked before the next is chosen. The map is first enlarged, so that one with fewer
    cells than patches still gives different ones. Scores are rounded and ties go to the centre, so that
    neither a flat map nor rounding error decides.

    Args:
        saliency: the maps. Each class's is scaled to 0–1, and the classes are averaged.
        count: the number of patches of each image.
        patch: a patch's side, in pixels.
        side: an image's side, in pixels.
    """
    low, high = saliency.amin((2, 3), keepdim=True), saliency.amax((2, 3), keepdim=True)
    summed = ((saliency - low) / (high - low).clamp(min=1e-6)).mean(1, keepdim=True)
    cells = min(_GRID, side)
    window = max(1, round(patch * cells / side))
    remaining = functional.interpolate(summed, cells, mode="bilinear") + 1  # masked cells are 0, below all
    steps = torch.arange(cells, device=saliency.device)
    places = cells - window + 1
    off_centre = (steps[:places] - (places - 1) / 2).abs()
    tie_break = (off_centre[:, None] + off_centre).flatten() / (2 * cells)
    corners = []
    for _ in range(count):
        scores = functional.avg_pool2d(remaining, window, stride=1).flatten(1)
        best = ((scores * 64).round() - tie_break).argmax(1)
        corner = torch.stack([best // places, best % places], dim=1)
        # N×2×cells: the rows and the columns that the window covers.
        covered = (steps >= corner[..., None]) & (steps < corner[..., None] + window)
        remaining = remaining * ~(covered[:, None, 0, :, None] & covered[:, None, 1, None, :])
        corners.append(corner)
    return torch.stack(corners, dim=1) * (side - patch) // max(1, places - 1)


def crop_patches(images: Tensor, corners: Tensor, patch: int) -> Tensor:
    """N×K×C×patch×patch, from N×C×H×W images and N×K×2 corners."""
    windows = images.unfold(2, patch, 1).unfold(3, patch, 1)
    image = torch.arange(len(images), device=images.device)[:, None]
    top, left = corners.unbind(-1)
    return windows[image, :, top, left]


class DualStreamEncoder(nn.Module):
    """A global stream sees the whole image, and a local one pools its most salient patches by attention."""

    def __init__(
        self, backbone: str, input_size: int, classes: int, spec: EncoderSpec, pretrained: bool
    ) -> None:
        super().__init__()
        self.spec = spec
        self.backbone = create_backbone(backbone, input_size, pretrained=pretrained, num_classes=0)
        self.local = create_backbone(
            spec.local_backbone,
            spec.patch_size,
            pretrained=pretrained,
            features_only=True,
            out_indices=[spec.local_stages - 1],
        )
        with torch.no_grad():
            self.widths = (
                self._global_map(torch.zeros(1, 3, input_size, input_size)).shape[1],
                self._local_tokens(torch.zeros(1, 3, spec.patch_size, spec.patch_size)).shape[1],
            )
        self.saliency = nn.Conv2d(self.widths[0], classes, 1)
        self.attention = nn.Sequential(
            nn.Linear(self.widths[1], 2 * 128), _Gate(), nn.Linear(128, 1, bias=False)
        )
        self.local_head = nn.Linear(self.widths[1], classes)

    def _global_map(self, inputs: Tensor) -> Tensor:
        return as_map(self.backbone.forward_features(inputs), self.backbone)  # type: ignore[operator]

    def _local_tokens(self, patches: Tensor) -> Tensor:
        return as_map(self.local(patches)[0], self.local).mean((2, 3))

    def forward(self, inputs: Tensor) -> Encoding:
        features = self._global_map(inputs)
        saliency = self.saliency(features)
        corners = pick_patches(
            saliency.detach().float(), self.spec.patches, self.spec.patch_size, inputs.shape[-1]
        )
        patches = crop_patches(inputs, corners, self.spec.patch_size).flatten(0, 1)
        tokens = self._local_tokens(patches).view(len(inputs), self.spec.patches, -1)
        pooled = (self.attention(tokens).softmax(1) * tokens).sum(1)
        return Encoding(
            global_prior=saliency.mean((2, 3)).float(),
            local_prior=self.local_head(pooled).float(),
            global_token=features.mean((2, 3)).float(),
            local_tokens=tokens.float(),
        )


class _Gate(nn.Module):
    """Of gated attention: tanh of one half of the features, times the sigmoid of the other."""

    def forward(self, features: Tensor) -> Tensor:
        values, gates = torch.chunk(features, 2, dim=-1)
        return values.tanh() * gates.sigmoid()
