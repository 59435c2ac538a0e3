"""The descriptions of networks that a checkpoint stores. `models.networks` builds them.

The defaults are part of the format: a checkpoint's identity leaves out every field that has its default.
"""

from typing import Any, ClassVar, Literal

from pydantic import SerializerFunctionWrapHandler, model_serializer

from robustbench_med.core.storage import Record
from robustbench_med.options.inference import InferenceSettings, Sampling

Decoder = Literal["unet", "unet++", "deeplabv3+"]
DenoiserKind = Literal["anchored", "paper"]


class Preprocessing(Record):
    """How an image becomes a network's input. It takes as many channels as `mean` has values."""

    input_size: int
    mean: tuple[float, ...]
    std: tuple[float, ...]
    # For a model from the hub: the side that the 8-bit image is resized to, before its centre is cropped.
    resize: int | None = None
    interpolation: Literal["bilinear", "bicubic"] = "bilinear"

    @model_serializer(mode="wrap")
    def _without_unused_fields(self, serialise: SerializerFunctionWrapHandler) -> dict[str, Any]:
        """Digests are made of this, and those of other models must not move."""
        fields: dict[str, Any] = serialise(self)
        unused = ("resize", "interpolation") if self.resize is None else ()
        return {name: value for name, value in fields.items() if name not in unused}


class _OnBackbone(Record):
    """What every architecture has. `inference_type` holds the settings that its models predict with."""

    inference_type: ClassVar[type[InferenceSettings]] = InferenceSettings

    backbone: str
    input_size: int
    outputs: int  # one for each class

    def settings(self) -> dict[str, Any]:
        """The recipe's keys that it settles, where a recipe may leave them open."""
        return {"backbone": self.backbone, "input_size": self.input_size}

    def further_libraries(self) -> list[str]:
        """The libraries, beside torch and timm, whose version decides whether its weights fit."""
        return []


class PlainArchitecture(_OnBackbone):
    """A network from images to logits: a timm backbone with a linear head, or a user's own."""

    kind: Literal["timm", "own"] = "timm"  # `backbone` of the latter is FILE.py:NAME, without its folder
    dropout: float = 0.0  # before the last layer
    cosine_scale: float | None = None  # if set, the last layer gives cosines, times this
    decoder: Decoder | Literal["own"] | None = None  # if set, there are logits for each pixel


class HubArchitecture(_OnBackbone):
    """A timm or transformers model from the hub or from a folder, with a linear head.

    A fine-tuned one is built from `config`, and its checkpoint has all its weights. A probe's checkpoint has
    only the head, and its encoder is read from `source`.
    """

    kind: Literal["hub"] = "hub"
    source: str  # hf-hub:ID, or a folder's path. It is no part of the model's identity
    config: dict[str, Any] = {}  # noqa: RUF012 - the content of its config.json
    frozen_digest: str | None = None  # of the files of a probe's encoder
    initial_digest: str | None = None  # of the files that a fine-tuned one started from
    dropout: float = 0.0  # as for a plain network, with the next
    cosine_scale: float | None = None

    def settings(self) -> dict[str, Any]:
        of_files = self.frozen_digest or self.initial_digest
        return super().settings() | ({"encoder_digest": of_files[:8]} if of_files else {})

    def further_libraries(self) -> list[str]:
        return ["transformers"] if self.config and "architecture" not in self.config else []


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


Architecture = PlainArchitecture | HubArchitecture | DiffusionArchitecture
