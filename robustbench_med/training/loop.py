"""The one training loop.

Every draw of a step comes from the seed and the step's number, so a resumed training needs no generator's
state and ends with the weights of an unbroken one.
"""

import math
import time
from pathlib import Path

import numpy as np
import torch
from accelerate import Accelerator
from numpy.typing import NDArray

from robustbench_med.console import format_value, note, progress
from robustbench_med.data.dataset import Dataset
from robustbench_med.devices import inference, to_device
from robustbench_med.errors import InputError
from robustbench_med.metrics import METRICS, headline_kappa, score
from robustbench_med.models.classifier import NetworkClassifier, memory_format
from robustbench_med.training.augment import augment
from robustbench_med.training.methods import Method
from robustbench_med.training.recipe import Recipe
from robustbench_med.training.state import State

SAVE_EVERY = 120.0  # seconds, besides the end of each epoch
_DIVERGED = "Training diverged: the network's output is not finite. Lower it with --set learning_rate=VALUE."


def rate_factor(step: int, total: int, warmup: float) -> float:
    """A linear rise over the first `warmup` share of the steps, then half a cosine down to 0."""
    rise = int(warmup * total)
    if step < rise:
        return (step + 1) / rise
    return (1 + math.cos(math.pi * (step - rise) / (total - rise))) / 2


class Loop:
    def __init__(
        self, method: Method, recipe: Recipe, data: Dataset, seed: int, device: torch.device, precision: str
    ) -> None:
        self.recipe, self.data, self.seed, self.device, self.precision = recipe, data, seed, device, precision
        self.train_rows, self.val_rows = data.rows("train"), data.rows("val")
        self.steps_per_epoch = max(1, len(self.train_rows) // recipe.batch_size)
        self.total_steps = recipe.epochs * self.steps_per_epoch
        self.select = recipe.select or headline_kappa(data.ordinal)
        self.method = method.to(device, memory_format=memory_format(device))  # type: ignore[call-overload]
        self.classifier = NetworkClassifier(
            method.network, method.architecture.preprocessing(), list(data.classes)
        )
        self.accelerator = Accelerator(
            cpu=device.type == "cpu",
            device_placement=False,
            mixed_precision="bf16" if precision == "bf16" else "no",
        )
        optimiser = torch.optim.AdamW(method.parameters(), weight_decay=recipe.weight_decay, fused=True)
        self.objective, self.optimiser = self.accelerator.prepare(self.method, optimiser)

    def run(self, state: State, state_path: Path) -> None:
        """Train from `state` to the end, updating it and saving it on the way."""
        if state.step:
            note(f"Resuming at step {state.step:,} of {self.total_steps:,}.")
            self.method.load_state_dict(state.method)
            self.optimiser.load_state_dict(state.optimiser)
        saved_at = time.monotonic()
        with progress("Training", self.total_steps, state.step) as advance:
            while state.step < self.total_steps:
                started = time.monotonic()
                state.epoch_loss += self._step(state.step)
                state.epoch_seconds += time.monotonic() - started
                state.step += 1
                advance(1)
                if epoch_over := state.step % self.steps_per_epoch == 0:
                    self._end_epoch(state)
                if epoch_over or time.monotonic() - saved_at > SAVE_EVERY:
                    state.method, state.optimiser = self.method.state_dict(), self.optimiser.state_dict()
                    state.save(state_path)
                    saved_at = time.monotonic()

    def _batch(self, step: int) -> NDArray[np.int64]:
        epoch, index = divmod(step, self.steps_per_epoch)
        order = np.random.default_rng([self.seed, 0, epoch]).permutation(self.train_rows)
        return order[index * self.recipe.batch_size : (index + 1) * self.recipe.batch_size]

    def _step(self, step: int) -> float:
        rng = np.random.default_rng([self.seed, 1, step])
        torch.manual_seed(int(rng.integers(2**32)))  # dropout draws from torch's global generator
        rows, preprocessing = self._batch(step), self.classifier.preprocessing
        images = augment(to_device(self.data.images(rows), self.device), self.recipe, rng)
        inputs = preprocessing(images).contiguous(memory_format=memory_format(self.device))
        for group in self.optimiser.param_groups:
            group["lr"] = self.recipe.learning_rate * rate_factor(step, self.total_steps, self.recipe.warmup)
        self.objective.train()
        loss = self.objective(inputs, to_device(self.data.labels[rows], self.device))
        self.accelerator.backward(loss)
        self.optimiser.step()
        self.optimiser.zero_grad()
        if not math.isfinite(value := float(loss.detach())):
            raise InputError(_DIVERGED)
        return value

    def _validate(self) -> dict[str, float | None]:
        self.objective.eval()
        batches = np.array_split(self.val_rows, math.ceil(len(self.val_rows) / self.recipe.batch_size))
        with inference(self.device, self.precision):
            outputs = [self.classifier.predict(to_device(self.data.images(b), self.device)) for b in batches]
        probabilities = torch.cat(outputs).cpu().numpy()
        if not np.isfinite(probabilities).all():
            raise InputError(_DIVERGED)
        values = score(probabilities, self.data.labels[self.val_rows])
        return {f"val_{name}": values[name] for name in METRICS}

    def _end_epoch(self, state: State) -> None:
        epoch, loss = state.step // self.steps_per_epoch, state.epoch_loss / self.steps_per_epoch
        values = self._validate()
        state.history.append({"epoch": epoch, "loss": loss, "seconds": state.epoch_seconds, **values})
        shown = [name for name in METRICS if name in ("accuracy", "macro_f1", self.select, "ece", "nll")]
        figures = ", ".join(f"{METRICS[n].title} {format_value(values[f'val_{n}'])}" for n in shown)
        note(
            f"Epoch {epoch}/{self.recipe.epochs} ({state.epoch_seconds:.0f} s): "
            f"loss {loss:.3f}; validation {figures}"
        )
        state.epoch_loss = state.epoch_seconds = 0.0
        if best_epoch(state.history, self.select) == epoch:
            weights = self.method.network.state_dict()
            state.best_epoch = epoch
            state.best_weights = {name: tensor.to("cpu", copy=True) for name, tensor in weights.items()}


def best_epoch(history: list[dict[str, float | int | None]], metric: str) -> int:
    """The epoch, from 1, with the best validation `metric`. NLL settles ties and undefined values."""
    sign = -1 if METRICS[metric].higher_is_better else 1

    def badness(index: int) -> tuple[float, float | None]:
        value = history[index][f"val_{metric}"]
        return math.inf if value is None else sign * value, history[index]["val_nll"]

    return min(range(len(history)), key=badness) + 1
