"""Builds networks from the description that a checkpoint stores."""

from typing import Any, Literal

import timm
import torch
from torch import nn

from robustbench_med.errors import InputError, unknown
from robustbench_med.models.classifier import Preprocessing
from robustbench_med.storage import Record


class Architecture(Record):
    """A timm backbone with a linear head."""

    kind: Literal["timm"] = "timm"
    backbone: str
    input_size: int
    outputs: int

    def build(self, *, pretrained: bool = False) -> nn.Module:
        sized = {"img_size": self.input_size} if _config(self.backbone).fixed_input_size else {}
        options: dict[str, Any] = {"num_classes": self.outputs, **sized}
        try:
            network: nn.Module = timm.create_model(self.backbone, **options)
            with torch.no_grad():
                network.eval()(torch.zeros(1, 3, self.input_size, self.input_size))
        except (RuntimeError, AssertionError, TypeError, ValueError) as error:
            raise InputError(
                f"The backbone {self.backbone} does not run at {self.input_size} px ({error}). "
                f"Try --input-size {_config(self.backbone).input_size[-1]}."
            ) from error
        if not pretrained:
            return network
        try:
            network = timm.create_model(self.backbone, pretrained=True, **options)
        except Exception as error:  # the hub's client and its HTTP library share no base class
            cause = str(error).strip().partition("\n")[0]
            raise InputError(
                f"Could not get pretrained weights for {self.backbone} ({cause}). "
                "Check the connection to huggingface.co, or train without them: --set pretrained=false."
            ) from error
        return network.eval()

    def preprocessing(self) -> Preprocessing:
        config = _config(self.backbone)
        return Preprocessing(input_size=self.input_size, mean=config.mean, std=config.std)


def check_backbone(name: str) -> None:
    _config(name)


def _config(backbone: str) -> Any:
    if not timm.is_model(backbone):
        raise unknown("backbone", backbone, timm.list_models(), "`timm.list_models()` gives the names.")
    try:
        return timm.get_pretrained_cfg(backbone) or timm.models.PretrainedCfg()
    except RuntimeError:
        tags = timm.list_pretrained(f"{backbone.partition('.')[0]}.*")
        raise unknown("backbone", backbone, tags) from None
