"""The descriptions of networks that a checkpoint stores. `models.networks` builds them.

The defaults are part of the format: a checkpoint's identity leaves out every field that has its default.
"""

from typing import Any, ClassVar, Literal

from robustbench_med.core.storage import Record
from robustbench_med.options.inference import InferenceSettings, Sampling

Decoder = Literal["unet", "unet++", "deeplabv3+"]
DenoiserKind = Literal["anchored", "paper"]


class Preprocessing(Record):
    """How an image becomes a network's input. It takes as many channels as `mean` has values."""

    input_size: int
    mean: tuple[float, ...]
    std: tuple[float, ...]


class _OnBackbone(Record):
    """What every architecture has. `inference_type` holds the settings that its models predict with."""

    inference_type: ClassVar[type[InferenceSettings]] = InferenceSettings

    backbone: str
    input_size: int
    outputs: int  # one for each class

    def settings(self) -> dict[str, Any]:
        """The recipe's keys that it settles, where a recipe may leave them open."""
        return {"backbone": self.backbone, "input_size": self.input_size}


class PlainArchitecture(_OnBackbone):
    """A network from images to logits: a timm backbone with a linear head, or a user's own."""

    kind: Literal["timm", "own"] = "timm"  # `backbone` of the latter is FILE.py:NAME, without its folder
    dropout: float = 0.0  # before the last layer
    cosine_scale: float | None = None  # if set, the last layer gives cosines, times this
    decoder: Decoder | Literal["own"] | None = None  # if set, there are logits for each pixel


class EncoderSpec(Record):
    """The local stream of a dual-stream encoder."""

    patches: int  # of each image; the paper's K
    patch_size: int  # in pixels
    local_backbone: str
    local_stages: int  # how many of its stages, the stem included, are used


class HeadSpec(Record):
    """The fusion and the denoiser of a diffusion classifier."""

    label_space: Literal["one-hot", "clr"]
    fusion: Literal["static", "transformer"]
    scale: float  # see `LabelSpace` for this and the next
    smoothing: float
    fusion_width: int
    denoiser_width: int
    denoiser: DenoiserKind = "paper"


class DiffusionArchitecture(_OnBackbone):
    """A dual-stream encoder with a label-diffusion head."""

    inference_type: ClassVar[type[InferenceSettings]] = Sampling

    kind: Literal["diffusion"] = "diffusion"
    encoder: EncoderSpec
    head: HeadSpec

    def settings(self) -> dict[str, Any]:
        return self.encoder.model_dump() | super().settings()


Architecture = PlainArchitecture | DiffusionArchitecture
