"""UniFormer-S (Li et al., 2023), as a backbone. uniformer.toml is its recipe.

The layers have the names that they have in the authors' weights (github.com/Sense-X/UniFormer).
"""

import torch
from huggingface_hub import hf_hub_download
from timm.layers import DropPath, LayerNorm2d, Mlp
from timm.models.vision_transformer import Attention
from torch import Tensor, nn

DEPTHS = (3, 4, 8, 3)
HEAD_WIDTH = 64
LAST_DROP_PATH = 0.1


def depthwise(width: int, kernel_size: int) -> nn.Conv2d:
    return nn.Conv2d(width, width, kernel_size, padding=kernel_size // 2, groups=width)


class PatchEmbedding(nn.Module):
    """Opens a stage: each square patch of a map becomes one position of a wider map."""

    def __init__(self, in_channels: int, width: int, patch_size: int) -> None:
        super().__init__()
        self.proj = nn.Conv2d(in_channels, width, patch_size, stride=patch_size)
        self.norm = LayerNorm2d(width, eps=1e-5)

    def forward(self, maps: Tensor) -> Tensor:
        return self.norm(self.proj(maps))


class LocalBlock(nn.Module):
    """A block of stages 1 and 2, which mixes each 5×5 neighbourhood of N×width×H×W maps."""

    def __init__(self, width: int, drop_path: float) -> None:
        super().__init__()
        self.pos_embed, self.drop_path = depthwise(width, 3), DropPath(drop_path)
        self.norm1, self.norm2 = nn.BatchNorm2d(width), nn.BatchNorm2d(width)
        self.conv1, self.conv2 = nn.Conv2d(width, width, 1), nn.Conv2d(width, width, 1)
        self.attn = depthwise(width, 5)
        self.mlp = Mlp(width, 4 * width, use_conv=True)

    def forward(self, maps: Tensor) -> Tensor:
        maps = maps + self.pos_embed(maps)
        mixed = self.conv2(self.attn(self.conv1(self.norm1(maps))))
        maps = maps + self.drop_path(mixed)
        return maps + self.drop_path(self.mlp(self.norm2(maps)))


class GlobalBlock(nn.Module):
    """A block of stages 3 and 4, in which each position of N×width×H×W maps attends to all the others."""

    def __init__(self, width: int, drop_path: float) -> None:
        super().__init__()
        self.pos_embed, self.drop_path = depthwise(width, 3), DropPath(drop_path)
        self.norm1, self.norm2 = nn.LayerNorm(width, eps=1e-6), nn.LayerNorm(width, eps=1e-6)
        self.attn = Attention(width, num_heads=width // HEAD_WIDTH, qkv_bias=True)
        self.mlp = Mlp(width, 4 * width)

    def forward(self, maps: Tensor) -> Tensor:
        tokens = (maps + self.pos_embed(maps)).flatten(2).mT
        tokens = tokens + self.drop_path(self.attn(self.norm1(tokens)))
        tokens = tokens + self.drop_path(self.mlp(self.norm2(tokens)))
        return tokens.mT.reshape(maps.shape)


class UniFormerS(nn.Module):
    """From N×3×H×W images of at least 32 px to N×`classes` logits. It starts from random weights."""

    def __init__(self, classes: int) -> None:
        super().__init__()
        rates = [part.tolist() for part in torch.linspace(0, LAST_DROP_PATH, sum(DEPTHS)).split(DEPTHS)]
        self.patch_embed1 = PatchEmbedding(3, 64, patch_size=4)
        self.blocks1 = nn.Sequential(*(LocalBlock(64, rate) for rate in rates[0]))
        self.patch_embed2 = PatchEmbedding(64, 128, patch_size=2)
        self.blocks2 = nn.Sequential(*(LocalBlock(128, rate) for rate in rates[1]))
        self.patch_embed3 = PatchEmbedding(128, 320, patch_size=2)
        self.blocks3 = nn.Sequential(*(GlobalBlock(320, rate) for rate in rates[2]))
        self.patch_embed4 = PatchEmbedding(320, 512, patch_size=2)
        self.blocks4 = nn.Sequential(*(GlobalBlock(512, rate) for rate in rates[3]))
        self.norm, self.head = nn.BatchNorm2d(512), nn.Linear(512, classes)
        for layer in self.modules():
            if isinstance(layer, nn.Linear):
                nn.init.normal_(layer.weight, std=0.02)
                nn.init.zeros_(layer.bias)

    def forward(self, images: Tensor) -> Tensor:
        maps = self.blocks1(self.patch_embed1(images))
        maps = self.blocks2(self.patch_embed2(maps))
        maps = self.blocks3(self.patch_embed3(maps))
        maps = self.blocks4(self.patch_embed4(maps))
        return self.head(self.norm(maps).mean((2, 3)))


def from_imagenet(classes: int) -> UniFormerS:
    """The network with the authors' ImageNet weights from the Hugging Face hub, and a new last layer."""
    path = hf_hub_download("Sense-X/uniformer_image", "uniformer_small_in1k.pth")
    saved = torch.load(path, map_location="cpu", weights_only=True)
    network = UniFormerS(classes)
    network.load_state_dict(saved.get("model", saved) | network.head.state_dict(prefix="head."))
    return network
