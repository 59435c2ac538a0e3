"""A user's own `nn.Module` as a classifier."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import chain

import torch
from torch import Tensor, nn

from robustbench_med.devices import widest_float
from robustbench_med.errors import InputError, listing, warn
from robustbench_med.models.checkpoint import weights_digest
from robustbench_med.models.classifier import Batch, Model, Output, Preprocessing
from robustbench_med.storage import digest

_IMAGENET = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}


def preprocessing_for(
    module: nn.Module,
    size: int,
    input_size: int | None,
    mean: Sequence[float] | None,
    std: Sequence[float] | None,
) -> Preprocessing:
    """What the user said. The rest is assumed, with a warning."""
    if (mean is None) != (std is None):
        raise InputError("Give both mean and std, or neither.")
    assumed = [] if input_size else [f"input_size={size}"]
    if mean is None or std is None:
        config = _IMAGENET | getattr(module, "pretrained_cfg", {})
        mean, std = config["mean"], config["std"]
        assumed += [f"mean={mean}", f"std={std}"]
    if len(mean) not in (1, 3) or len(std) != len(mean) or min(std) <= 0:
        raise InputError(
            "mean and std need a value for each of the model's 1 or 3 channels, with std above 0."
        )
    if assumed:
        warn(f"Assuming {', '.join(assumed)} for {type(module).__name__}. Pass what it was trained with.")
    return Preprocessing(input_size=input_size or size, mean=tuple(mean), std=tuple(std))


@contextmanager
def borrowed(module: nn.Module, device: torch.device) -> Iterator[None]:
    """Put a module on `device` in eval mode, and give it back as it was."""
    modes = [(part, part.training) for part in module.modules()]
    home = _first_float(module).device
    try:
        module.eval().to(device)
        yield
    finally:
        module.to(home)
        for part, training in modes:
            part.training = training


def _first_float(module: nn.Module) -> Tensor:
    tensors = chain(module.parameters(), module.buffers())
    return next((tensor for tensor in tensors if tensor.is_floating_point()), torch.zeros(0))


class ModuleClassifier(Model):
    """Wraps a borrowed module. A trial on made-up images shows if it gives logits or probabilities."""

    def __init__(
        self, module: nn.Module, preprocessing: Preprocessing, classes: Sequence[str], device: torch.device
    ) -> None:
        self.module, self.preprocessing, self.classes = module, preprocessing, list(classes)
        self._dtype = _first_float(module).dtype
        name, side = type(module).__name__, preprocessing.input_size
        noise = torch.randint(64, (4, 3, side, side), generator=torch.Generator().manual_seed(0))
        trial = (noise + torch.arange(0, 256, 64).view(4, 1, 1, 1)).to(device, torch.uint8)
        try:
            outputs = self._outputs(trial)
        except (RuntimeError, AssertionError) as error:
            raise InputError(
                f"{name} does not run on N×{len(preprocessing.mean)}×{side}×{side} images ({error}). "
                "Check input_size; for one channel, give mean and std one value each."
            ) from error
        if outputs.shape != (len(trial), len(classes)):
            raise InputError(
                f"Class mismatch: {name} gives {tuple(outputs.shape)} for {len(trial)} images, but there are "
                f"{len(classes)} classes ({listing(classes)}). It needs an output per class; name them "
                "with classes=[...]."
            )
        tolerance = max(1e-4, 2 * torch.finfo(outputs.dtype).eps)
        self._trial = outputs.cpu().double()
        self.gives_probabilities = bool(
            (self._trial >= 0).all() and ((self._trial.sum(1) - 1).abs() < tolerance).all()
        )

    @torch.no_grad()
    def _outputs(self, images: Tensor) -> Tensor:
        outputs = self.module(self.preprocessing(images).to(self._dtype))
        logits = getattr(outputs, "logits", outputs)
        if not (isinstance(logits, Tensor) and logits.is_floating_point()):
            raise InputError(f"{type(self.module).__name__} must return a tensor of logits or probabilities.")
        return logits

    def infer(self, batch: Batch) -> Output:
        outputs = self._outputs(batch.images).to(widest_float(batch.images.device))
        if self.gives_probabilities:
            return Output(outputs / outputs.sum(1, keepdim=True), {})
        return Output.of_logits(outputs)

    def identity(self) -> str:
        """The trial's outputs are part of it, since code can change while the weights do not."""
        weights = {name: t for name, t in self.module.state_dict().items() if isinstance(t, Tensor)}
        trial = self._trial.round(decimals=4).tolist()
        return digest(weights_digest(weights), self.preprocessing.model_dump(), self.classes, trial)
