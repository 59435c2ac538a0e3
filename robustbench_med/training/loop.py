"""The one training loop.

Every draw of a step comes from the seed, the stage's name and the step's number. So a resumed training needs
no generator's state, and a stage trains the same whether or not others ran before it.

Ranks split each batch and average their gradients. The leader alone validates and saves.
"""

import math
import time
import zlib
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from robustbench_med.console import format_value, note, progress
from robustbench_med.devices import autocast, halved, inference, to_device
from robustbench_med.errors import InputError
from robustbench_med.metrics import METRICS, headline_kappa, score
from robustbench_med.models.classifier import memory_format
from robustbench_med.ranks import Ranks
from robustbench_med.training.feed import Feed, Rows
from robustbench_med.training.stage import Stage
from robustbench_med.training.state import State

SAVE_EVERY = 120.0  # seconds, besides the end of each epoch
_DIVERGED = "Training diverged: the network's output is not finite. Lower the recipe's learning rate."


def rate_factor(step: int, total: int, warmup: float) -> float:
    """A linear rise over the first `warmup` share of the steps, then half a cosine down to 0."""
    rise = int(warmup * total)
    if step < rise:
        return (step + 1) / rise
    return (1 + math.cos(math.pi * (step - rise) / (total - rise))) / 2


def best_epoch(history: list[dict[str, Any]], metric: str) -> int:
    """The epoch, from 1, with the best validation `metric`. NLL settles ties and undefined values."""
    sign = -1 if METRICS[metric].higher_is_better else 1

    def badness(index: int) -> tuple[float, float]:
        value = history[index][f"val_{metric}"]
        return math.inf if value is None else sign * value, history[index]["val_nll"]

    return min(range(len(history)), key=badness) + 1


class Loop:
    """Trains one stage of `network`."""

    def __init__(self, network: nn.Module, stage: Stage, feed: Feed, ranks: Ranks) -> None:
        self.network, self.stage, self.feed, self.ranks = network, stage, feed, ranks
        self.rows = feed.data.rows("train")
        self.steps_per_epoch = max(1, len(self.rows) // feed.recipe.batch_size)
        self.at_a_time = feed.recipe.batch_size
        self.total_steps = stage.epochs * self.steps_per_epoch
        self.select = stage.select or headline_kappa(feed.data.ordinal)
        self.modules = nn.ModuleList([network, stage])  # a loss may have parameters that the network lacks
        self.modules.to(feed.device, memory_format=memory_format(feed.device))  # type: ignore[call-overload]
        self.optimiser = torch.optim.AdamW(
            stage.parameters(), weight_decay=feed.recipe.weight_decay, fused=True
        )
        self.objective: nn.Module = stage
        if ranks.size > 1:
            self.objective = DistributedDataParallel(
                stage, process_group=ranks.group_for(feed.device), find_unused_parameters=True
            )

    def run(self, state: State, state_path: Path) -> None:
        """Train from `state` to the stage's end, saving it on the way. Leaves the best weights in place."""
        if state.step:
            note(f"Resuming at step {state.step:,} of {self.total_steps:,}.")
            self.modules.load_state_dict(state.modules)
            self._restore_optimiser(state.optimiser)
        self.modules.eval()
        self.stage.begin(self.feed)
        saved_at = time.monotonic()
        with progress(f"Training the {self.stage.name}", self.total_steps, state.step) as advance:
            while state.step < self.total_steps:
                started = time.monotonic()
                state.epoch_loss += self._step(state.step)
                state.epoch_seconds += time.monotonic() - started
                state.step += 1
                advance(1)
                if not self.ranks.leads:
                    continue
                if epoch_over := state.step % self.steps_per_epoch == 0:
                    self._end_epoch(state)
                if epoch_over or time.monotonic() - saved_at > SAVE_EVERY:
                    state.modules, state.optimiser = self.modules.state_dict(), self.optimiser.state_dict()
                    state.save(state_path)
                    saved_at = time.monotonic()
        self.network.load_state_dict(self.ranks.leaders(state.best_weights))
        note(f"Keeping epoch {state.best_epoch}, the best by validation {METRICS[self.select].title}.")

    def _restore_optimiser(self, saved: dict[str, Any]) -> None:
        """The fused step reads memory in order, so a moment must be laid out as its parameter is here."""
        self.optimiser.load_state_dict(saved)
        for parameter, moments in self.optimiser.state.items():
            for name in ("exp_avg", "exp_avg_sq"):
                moments[name] = torch.empty_like(parameter).copy_(moments[name])

    def _step(self, step: int) -> float:
        feed, recipe = self.feed, self.feed.recipe
        stream = [feed.seed, zlib.crc32(self.stage.name.encode())]
        epoch, index = divmod(step, self.steps_per_epoch)
        order = np.random.default_rng([*stream, 0, epoch]).permutation(self.rows)
        rows = order[index * recipe.batch_size : (index + 1) * recipe.batch_size]
        rng = np.random.default_rng([*stream, 1 + self.ranks.rank, step])
        torch.manual_seed(int(rng.integers(2**32)))  # dropout draws from torch's global generator
        for group in self.optimiser.param_groups:
            group["lr"] = self.stage.learning_rate * rate_factor(step, self.total_steps, recipe.warmup)
        self.objective.train()
        while True:
            try:
                value = self._gradients(rows, rng)
                break
            except RuntimeError as error:
                if self.ranks.size > 1:  # the others cannot go back with this one
                    raise
                self.at_a_time = halved(self.at_a_time, error)
        self.optimiser.step()
        if not math.isfinite(value):
            raise InputError(_DIVERGED)
        return value

    def _gradients(self, rows: Rows, rng: np.random.Generator) -> float:
        """Of this rank's share of a batch, in pieces if the device has run out of memory. Gives the loss."""
        feed, ranks = self.feed, self.ranks
        self.optimiser.zero_grad()
        total, share = 0.0, np.array_split(rows, ranks.size)[ranks.rank]
        for piece in np.array_split(share, math.ceil(len(share) / self.at_a_time)):
            inputs, labels = (
                self.stage.inputs(feed, piece, rng),
                to_device(feed.data.labels[piece], feed.device),
            )
            with autocast(feed.device, feed.precision):
                loss = self.objective(inputs, labels).float() * (len(piece) / len(rows))
            (loss * ranks.size).backward()  # the ranks' gradients are averaged, and their shares may differ
            total += float(loss.detach())
        return sum(ranks.gather(total))

    def _validate(self) -> dict[str, float | None]:
        self.modules.eval()
        with inference(self.feed.device, self.feed.precision):
            probabilities = self.stage.validate(self.feed).cpu().numpy()
        if not np.isfinite(probabilities).all():
            raise InputError(_DIVERGED)
        values = score(probabilities, self.feed.data.labels[self.feed.data.rows("val")])
        return {f"val_{name}": values[name] for name in METRICS}

    def _end_epoch(self, state: State) -> None:
        epoch, loss = state.step // self.steps_per_epoch, state.epoch_loss / self.steps_per_epoch
        values, name = self._validate(), self.stage.name
        setting = {"seconds": state.epoch_seconds, "precision": self.feed.precision, "ranks": self.ranks.size}
        state.history.append({"stage": name, "epoch": epoch, "loss": loss, **setting, **values})
        shown = [key for key in METRICS if key in ("accuracy", "macro_f1", self.select, "ece", "nll")]
        figures = ", ".join(f"{METRICS[key].title} {format_value(values[f'val_{key}'])}" for key in shown)
        note(
            f"{name.capitalize()} epoch {epoch}/{self.stage.epochs} ({state.epoch_seconds:.0f} s): "
            f"loss {loss:.3f}; validation {figures}"
        )
        state.epoch_loss = state.epoch_seconds = 0.0
        if best_epoch(state.history[-epoch:], self.select) == epoch:
            state.best_epoch = epoch
            state.best_weights = {key: w.to("cpu", copy=True) for key, w in self.network.state_dict().items()}
