"""A foreign module as a classifier."""

import re
import shlex
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import chain
from typing import Any

import torch
from torch import Tensor, nn

from robustbench_med.compute.devices import inference, widest_float
from robustbench_med.core.console import note
from robustbench_med.core.errors import InputError, first_line, listing, warn
from robustbench_med.core.keywords import given
from robustbench_med.core.storage import digest
from robustbench_med.core.user_objects import code_digest, is_users_code
from robustbench_med.metrics.sample import Floats
from robustbench_med.models.checkpoint import weights_digest
from robustbench_med.models.classifier import Batch, Model, Output, memory_format, preprocess
from robustbench_med.models.foreign.spec import Foreign
from robustbench_med.records.architecture import Preprocessing
from robustbench_med.tasks import Task

_IMAGENET = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}
_HALVES = {"mean": (0.5,), "std": (0.5,)}


@contextmanager
def restored_afterwards(module: nn.Module) -> Iterator[None]:
    """Give a module back on its device and in its mode."""
    modes = [(part, part.training) for part in module.modules() if hasattr(part, "training")]
    home = _first_float(module).device
    try:
        yield
    finally:
        module.to(home)
        for part, training in modes:
            part.training = training


def _first_float(module: nn.Module) -> Tensor:
    tensors = chain(module.parameters(), module.buffers(), _frozen_weights(module))
    return next((tensor for tensor in tensors if tensor.is_floating_point()), torch.zeros(0))


def _frozen_weights(module: nn.Module) -> Iterator[Tensor]:
    """The weights of frozen TorchScript, which are constants of its code."""
    if isinstance(module, torch.jit.ScriptModule):
        constants = module.code_with_constants[1].const_mapping.values()
        yield from (each for each in constants if isinstance(each, Tensor) and each.ndim > 1)


class ForeignClassifier(Model):
    """What is not known of the model is assumed or found by a trial, and then printed and recorded."""

    def __init__(
        self, name: str, foreign: Foreign, size: int, classes: Sequence[str], task: Task, device: torch.device
    ) -> None:
        facts, self.task = foreign.facts, task
        self.name, self.module, self._digest = name, foreign.module.eval().to(device), foreign.digest
        self._foreign, self._layout = foreign, torch.contiguous_format
        self._code = _users_code(self.module)
        self._dtype = _first_float(self.module).dtype
        self.assumed: dict[str, Any] = {} if facts.classes else {"classes": tuple(classes)}
        self.classes = list(facts.classes or classes)
        self._trial = self._first_that_runs(self._ways_to_preprocess(size, device), device)
        if foreign.computes_on:
            warn(
                f"{name} computes on the {foreign.computes_on}, since this ONNX Runtime cannot use {device}. "
                "For CUDA, install onnxruntime-gpu in its place."
            )
        self.outputs = facts.outputs or (
            "probabilities" if self._are_probabilities(self._trial).all() else "logits"
        )
        if facts.outputs is None:
            self.assumed["outputs"] = self.outputs
            if self.outputs == "logits" and ((self._trial > 0) & (self._trial <= 1)).all():
                warn(f"The outputs of {name} look like a sigmoid per class, but are read as logits.")
        if self._trial.shape[1] == 1:
            first, second = self.classes
            (warn if "classes" in self.assumed else note)(
                f"The one output of {name} is taken for the class '{second}'. "
                f"If it is for '{first}': --classes {shlex.quote(f'{second},{first}')}"
            )
        if self.assumed:
            said = "; ".join(
                f"{key} {listing(v, 20) if isinstance(v, tuple) else v}" for key, v in self.assumed.items()
            )
            warn(f"Assuming for {name}: {said}. Give what it was trained with, if that differs.")

    def _ways_to_preprocess(self, size: int, device: torch.device) -> list[Preprocessing]:
        """What its inputs may be. One mean is for all three channels or, if that fails, for a single one."""
        facts, channels = self._foreign.facts, self._foreign.channels
        if self._foreign.processor:  # then only the shape counts, for the trial
            shape = self._foreign.processor(
                torch.zeros(1, 3, size, size, dtype=torch.uint8, device=device)
            ).shape
            return [Preprocessing(input_size=shape[-1], mean=(0,) * shape[1], std=(1,) * shape[1])]
        if (facts.mean is None) != (facts.std is None):
            raise InputError("Give both the mean and the std, or neither, as in: --mean 0.5 --std 0.5")
        usual = _IMAGENET | getattr(self.module, "pretrained_cfg", {}) if channels == 3 else _HALVES
        guesses = {"input_size": size, "mean": usual["mean"], "std": usual["std"]}
        self.assumed = {
            key: each for key, each in guesses.items() if getattr(facts, key) is None
        } | self.assumed
        given = Preprocessing(**facts.model_dump() | self.assumed)
        if not ({len(given.mean), len(given.std)} <= {1, 3} and min(given.std) > 0):
            raise InputError("The mean and std need 1 or 3 values, std above 0, as in: --mean 0.5 --std 0.5")
        mean, std = (each * (3 // len(each)) for each in (given.mean, given.std))
        in_colour = given.model_copy(update={"mean": mean, "std": std})
        if len(given.mean) > 1 or len(given.std) > 1:
            return [in_colour]
        return [in_colour, given] if channels == 3 else [given]

    def _first_that_runs(self, ways: Sequence[Preprocessing], device: torch.device) -> Tensor:
        """Take the first way to preprocess that the model runs on, and give its trial."""
        errors = []
        for way in ways:
            self.preprocessing = way
            try:
                return self._try(device)
            except InputError as error:
                errors.append(error)
        raise errors[0]

    def _try(self, device: torch.device) -> Tensor:
        """Outputs for made-up inputs. The extreme ones drive a logit out of 0 to 1, but no sigmoid."""
        side, channels = self.preprocessing.input_size, len(self.preprocessing.mean)
        noise = torch.randn(4, channels, side, side, generator=torch.Generator().manual_seed(0)) / 2
        usual = (noise + torch.linspace(-1.5, 1.5, 4).view(4, 1, 1, 1)).to(device)
        try:
            with inference(device, "fp32"):
                outputs, extreme, again = (self._run(inputs) for inputs in (usual, usual * 50, usual[:2]))
        except InputError:
            raise
        except Exception as error:  # the model is the user's code
            raise InputError(
                f"{self.name} does not run on N×{channels}×{side}×{side} images ({first_line(error)}). "
                "Check --input-size, or for one channel try: --mean 0.5 --std 0.5"
            ) from error
        width = outputs.shape[1]
        if width != len(self.classes) and (width, len(self.classes)) != (1, 2):
            raise InputError(
                f"Class mismatch: {self.name} has {width} outputs, but there are {len(self.classes)} classes "
                f"({listing(self.classes)}). Name a class for each output: --classes A,B,C"
            )
        self._tolerance = max(1e-4, 2 * torch.finfo(outputs.dtype).eps)
        if not torch.allclose(outputs[:2], again, rtol=0.02, atol=0.02, equal_nan=True):
            warn(
                f"The output of {self.name} is random or depends on its batch. Was it saved in training mode?"
            )
        self._layout = self._fastest_layout(usual, outputs)
        both = torch.cat([outputs, extreme]).cpu().double()
        return both[both.isfinite().all(1)]

    def _fastest_layout(self, inputs: Tensor, outputs: Tensor) -> torch.memory_format:
        """That of our own networks' inputs, if the model gives the same for it, as `view` may not."""
        layout = memory_format(inputs.device)
        with suppress(Exception), inference(inputs.device, "fp32"):
            if torch.allclose(self._run(inputs.contiguous(memory_format=layout)), outputs, 1e-4, 1e-4):
                return layout
        return torch.contiguous_format

    def warn_if_not_in(self, precision: str) -> None:
        """Say where the model cannot compute in the precision that the run will record."""
        if caveat := self._foreign.caveats.get(precision):
            warn(f"{self.name} {caveat}.")
        elif precision == "fp32" and self._dtype.itemsize < 4:
            warn(f"{self.name} has {self._dtype} weights, and computes in that, not in float32.")

    def _are_probabilities(self, outputs: Tensor) -> Tensor:
        in_range = ((outputs >= 0) & (outputs <= 1 + self._tolerance)).all(1)
        return (
            in_range & ((outputs.sum(1) - 1).abs() < max(0.01, self._tolerance))
            if outputs.shape[1] > 1
            else in_range
        )

    def _run(self, inputs: Tensor) -> Tensor:
        returned = self.module(inputs.to(self._dtype))
        outputs = getattr(returned, "logits", returned)
        if not (
            isinstance(outputs, Tensor)
            and outputs.is_floating_point()
            and outputs.shape[:1] == inputs.shape[:1]
        ):
            raise InputError(
                f"{self.name} must return one tensor of logits or probabilities, a row per image."
            )
        return outputs.reshape(len(inputs), -1)

    @torch.no_grad()
    def infer(self, batch: Batch) -> Output:
        """A single output is that of the second of two classes."""
        own = self._foreign.processor
        inputs = own(batch.images) if own else preprocess(batch.images, self.preprocessing)
        outputs = self._run(inputs.contiguous(memory_format=self._layout)).to(
            widest_float(batch.images.device)
        )
        single = outputs.shape[1] == 1
        if self.outputs == "logits":
            return Output.of_logits(
                torch.cat([torch.zeros_like(outputs), outputs], 1) if single else outputs, self.task
            )
        proper = self._are_probabilities(outputs) | ~outputs.isfinite().all(1)
        rows = torch.cat([(1 - outputs).clamp(min=0), outputs], 1) if single else outputs
        return Output((rows / rows.sum(1, keepdim=True)).where(proper[:, None], -1), {})

    def calibrated(self, probabilities: Floats) -> Floats:
        """Refuse the rows that `infer` marked with −1. To refuse them there, it would have had to wait."""
        if (probabilities < 0).any():
            raise InputError(
                f"The outputs of {self.name} are not probabilities after all. Pass --outputs logits."
            )
        return super().calibrated(probabilities)

    def details(self) -> dict[str, Any]:
        used = {
            **(
                {"processor": "its own"}
                if self._foreign.processor
                else self.preprocessing.model_dump(mode="json")
            ),
            "classes": self.classes,
            "outputs": self.outputs,
        }
        return used | given(computes_on=self._foreign.computes_on) | {"assumed": list(self.assumed)}

    def identity(self) -> str:
        """A digest of all that determines the predictions.

        The trial is part of it, since libraries and external data can change while all that we see does not.
        """
        used = {key: value for key, value in self.details().items() if key != "assumed"}
        weights = {name: w for name, w in self.module.state_dict().items() if isinstance(w, Tensor)}
        trial = self._trial[:4].round(decimals=3).add(0.0).tolist()
        return digest(self._digest, weights_digest(weights), used, trial, *self._code)


def _users_code(module: nn.Module) -> list[str]:
    """The digest of the user's own classes, functions and hooks in a module, if it has any."""
    found = [
        each
        for part in module.modules()
        for each in (
            part,
            *vars(part).values(),
            *part._forward_pre_hooks.values(),
            *part._forward_hooks.values(),
        )
        if callable(each) and is_users_code(each)
    ]
    layers = [part.extra_repr() for part in module.modules()]
    return [code_digest([found, [re.sub(r"0x\w+", "", each) for each in layers]])] if found else []
