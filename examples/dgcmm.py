"""DGCMM (Wang et al., 2022), as a backbone and a training step in two stages. dgcmm.toml is its recipe.

It follows the authors' code (github.com/xinyuewangg/DGCMM), and not the paper, which we have not read.
docs/methods.md lists what differs.
"""

from collections.abc import Callable, Iterable

import timm
import torch
from torch import Tensor, nn
from torch.nn import functional

from robustbench_med import TrainingBatch, TrainingStage

Loss = Callable[[Tensor, Tensor], Tensor]  # the recipe's: cross-entropy, unless it names another


class Network(nn.Module):
    """Maps an image to a Gaussian over latent codes z, and classifies that Gaussian's mean.

    Args:
        classes: the number of classes.
        encoder: a timm model's name. The code has as many dimensions as its pooled features.
        pretrained: start from its ImageNet weights.
    """

    def __init__(self, classes: int, encoder: str = "resnet50", pretrained: bool = True) -> None:
        super().__init__()
        self.encoder = timm.create_model(encoder, pretrained=pretrained, num_classes=0)
        self.pretrained_cfg = self.encoder.pretrained_cfg  # robustmed normalises the images by it
        width = self.encoder.head_hidden_size
        self.mean, self.log_variance = nn.Linear(width, width), nn.Linear(width, width)
        self.classifier = nn.Linear(width, classes)

    def gaussian(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """μ and log σ² of N images, each N×width."""
        features = self.encoder(images)
        return self.mean(features).float(), self.log_variance(features).float().clamp(-50, 50)

    def forward(self, images: Tensor) -> Tensor:
        return self.classifier(self.mean(self.encoder(images)))


def small_network(classes: int) -> Network:
    """The same on a ResNet-18, for a CPU."""
    return Network(classes, "resnet18")


def draw_codes(mean: Tensor, log_variance: Tensor) -> Tensor:
    """z = μ + σ·N(0, I)."""
    return mean + (log_variance / 2).exp() * torch.randn_like(mean)


def kl_to_standard_normal(mean: Tensor, log_variance: Tensor) -> Tensor:
    """KL(N(μ, σ²) ‖ N(0, I)), summed over the dimensions and averaged over the images."""
    return (mean.square() + log_variance.exp() - log_variance - 1).sum(1).mean() / 2


class Upsampling(nn.Module):
    """A transposed convolution, and batch normalisation with a scale and a shift for each class."""

    def __init__(self, in_channels: int, out_channels: int, classes: int) -> None:
        super().__init__()
        self.convolution = nn.ConvTranspose2d(in_channels, out_channels, 3, stride=2, padding=1)
        self.normalisation = nn.BatchNorm2d(out_channels, affine=False)
        self.scale = nn.Parameter(torch.ones(classes, out_channels, 1, 1))
        self.shift = nn.Parameter(torch.zeros(classes, out_channels, 1, 1))

    def forward(self, maps: Tensor, labels: Tensor) -> Tensor:
        return self.normalisation(self.convolution(maps)) * self.scale[labels] + self.shift[labels]


class Decoder(nn.Module):
    """Rebuilds images from their codes and classes."""

    def __init__(self, width: int, classes: int) -> None:
        super().__init__()
        values = 128 * 6 * 6
        self.to_maps = nn.Sequential(
            nn.Linear(width, values), nn.BatchNorm1d(values), nn.Unflatten(1, (128, 6, 6))
        )
        channels = (128, 64), (64, 32), (32, 3)
        self.upsamplings = nn.ModuleList(Upsampling(before, after, classes) for before, after in channels)

    def forward(self, codes: Tensor, labels: Tensor, size: torch.Size) -> Tensor:
        maps = self.to_maps(codes)
        for upsampling in self.upsamplings:
            maps = upsampling(maps.relu(), labels)
        return functional.interpolate(maps.sigmoid(), size, mode="bilinear")


class JointStep(nn.Module):
    """Stage 1: the whole network learns to classify codes, and a decoder to rebuild the images from them."""

    def __init__(self, width: int, classes: int) -> None:
        super().__init__()
        self.decoder = Decoder(width, classes)

    def forward(self, network: Network, batch: TrainingBatch, loss: Loss) -> Tensor:
        mean, log_variance = network.gaussian(batch.images)
        codes = draw_codes(mean, log_variance)
        rebuilt = self.decoder(codes, batch.targets, batch.images.shape[-2:])
        return (
            10 * loss(network.classifier(codes), batch.targets)
            + 0.1 * functional.mse_loss(rebuilt.float(), batch.images)
            + 0.001 * kl_to_standard_normal(mean, log_variance)
        )


class ClassifierStep:
    """Stage 2: the classifier alone learns from fresh codes of each image's Gaussian. No image is read."""

    def begin(self, network: Network, batches: Iterable[TrainingBatch]) -> None:
        means, log_variances = zip(*(network.gaussian(batch.images) for batch in batches), strict=True)
        self.means, self.log_variances = torch.cat(means), torch.cat(log_variances)

    def __call__(self, network: Network, batch: TrainingBatch, loss: Loss) -> Tensor:
        codes = draw_codes(self.means[batch.indices], self.log_variances[batch.indices])
        return loss(network.classifier(codes), batch.targets)


def stages(
    network: Network, classes: int, head_epochs: int = 10, head_learning_rate: float = 1e-3
) -> list[TrainingStage]:
    """Both stages. In the second, every class is drawn equally often, which fills up the smaller ones."""
    return [
        TrainingStage(JointStep(network.classifier.in_features, classes), name="joint"),
        TrainingStage(
            ClassifierStep(),
            name="head",
            epochs=head_epochs,
            learning_rate=head_learning_rate,
            balanced_sampling=True,
            trains=network.classifier,
        ),
    ]
