"""The one training loop.

Every draw of a step comes from the seed, the stage's name and the step's number. So a resumed training needs
no generator's state, and a stage trains the same whether or not others ran before it.

Ranks split each batch and average their gradients. The leader alone validates and saves.
"""

import math
import time
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from robustbench_med.compute.devices import autocast, halved, inference, with_halving
from robustbench_med.compute.ranks import Ranks, is_lost_rank
from robustbench_med.core.console import detail, format_value, note, progress
from robustbench_med.core.errors import InputError, listing
from robustbench_med.core.references import Reference, users_code
from robustbench_med.formats.header import Epoch
from robustbench_med.metrics import DEFAULT_BINS, metric_named
from robustbench_med.metrics.scoring import values_of
from robustbench_med.training.batch_loader import BatchLoader, Rows, balanced_chances, epoch_order
from robustbench_med.training.seeding import seed_globally
from robustbench_med.training.stage import Stage
from robustbench_med.training.state import State

SAVE_EVERY = 120.0  # seconds, besides the ends of epochs
_SMALL_STATE = 50e6  # bytes; a state up to this size is saved after every epoch
_BYTES_A_SECOND = 10e6  # a larger one is saved no faster than this, however short the epochs are
_STEPS_BETWEEN_WAITS = 50
_DIVERGED = "Training diverged: the network's output is not finite. Lower the recipe's learning rate."


def rate_factor(step: int, total: int, warmup: float) -> float:
    """The share of the full learning rate at a step: a linear rise, and then half a cosine down to 0.

    Args:
        step: from 0.
        total: the number of steps.
        warmup: the share of the steps that the rise takes.

    Example:
        >>> [round(rate_factor(step, total=6, warmup=0.34), 2) for step in range(6)]
        [0.5, 1.0, 1.0, 0.85, 0.5, 0.15]
    """
    rise = int(warmup * total)
    if step < rise:
        return (step + 1) / rise
    return (1 + math.cos(math.pi * (step - rise) / (total - rise))) / 2


def best_epoch(history: Sequence[Epoch], metric: str, loss: str, task: str = "classification") -> int:
    """The epoch, from 1, with the best validation `metric`. `loss` settles ties and undefined values."""

    def badness(index: int) -> list[float]:
        values = {key: history[index].validation[key] for key in (metric, loss)}
        return [
            math.inf if value is None else metric_named(task, key).worse_sign * value
            for key, value in values.items()
        ]

    return min(range(len(history)), key=badness) + 1


def _bytes_of(module: nn.Module) -> int:
    return sum(parameter.nbytes for parameter in module.parameters())


class Loop:
    """Trains one stage of `network`."""

    def __init__(self, network: nn.Module, stage: Stage, loader: BatchLoader, ranks: Ranks) -> None:
        self.network, self.stage, self.loader, self.ranks = network, stage, loader, ranks
        self.rows = loader.data.rows("train")
        self.chances = balanced_chances(loader.data.labels[self.rows]) if stage.balanced else None
        self.steps_per_epoch = max(1, len(self.rows) // loader.recipe.batch_size)
        self.at_a_time = loader.recipe.batch_size  # halved if the device runs out of memory
        self.total_steps = stage.epochs * self.steps_per_epoch
        self.headlines = loader.data.task.headlines(loader.data.ordinal)
        self.task = loader.data.task.name
        self.select = stage.select or self.headlines.agreement
        self.modules = nn.ModuleList([network, stage, *stage.earlier])  # a stage may have weights of its own
        self.modules.to(loader.device, memory_format=stage.classifier.layout(loader.device))  # type: ignore[call-overload]
        self.optimiser = torch.optim.AdamW(
            stage.parameters(), weight_decay=loader.recipe.weight_decay, fused=True
        )
        # A state holds the present and the best weights, and AdamW's two moments of each trained one.
        state_bytes = 2 * _bytes_of(network) + 2 * _bytes_of(stage)
        self.seconds_between_saves = min((state_bytes - _SMALL_STATE) / _BYTES_A_SECOND, SAVE_EVERY)
        self.objective: nn.Module = stage
        if ranks.size > 1:
            self.objective = DistributedDataParallel(
                stage, process_group=ranks.group_for(loader.device), find_unused_parameters=True
            )

    def run(self, state: State, state_path: Path) -> None:
        """Train from `state` to the stage's end, saving it on the way. Leaves the best weights in place."""
        if state.step:
            note(f"Resuming at step {state.step:,} of {self.total_steps:,}.")
            self._restore_modules(state, state_path, strict=False)  # `begin` may add buffers
        self.modules.eval()
        seed_globally(self.loader.seed)
        self.stage.begin(self.loader)
        if state.step:
            self._restore_modules(state, state_path, strict=True)  # it may have reset what was trained
            self._restore_optimiser(state.optimiser)
        saved_at = time.monotonic()
        with progress(f"Training the {self.stage.name}", self.total_steps, state.step) as advance:
            while state.step < self.total_steps:
                advance(self._some_steps(state))
                if not self.ranks.leads:
                    continue
                epoch_is_over = state.step % self.steps_per_epoch == 0
                if epoch_is_over:
                    self._end_epoch(state)
                if time.monotonic() - saved_at >= (
                    self.seconds_between_saves if epoch_is_over else SAVE_EVERY
                ):
                    state.modules, state.optimiser = self.modules.state_dict(), self.optimiser.state_dict()
                    state.save(state_path)
                    saved_at = time.monotonic()
        self.network.load_state_dict(self.ranks.broadcast(state.best_weights))
        title = metric_named(self.task, self.select).title
        detail(f"Keeping epoch {state.best_epoch}, the best by validation {title}.")

    def _restore_modules(self, state: State, state_path: Path, *, strict: bool) -> None:
        try:
            self.modules.load_state_dict(state.modules, strict=strict)
        except RuntimeError as error:
            raise InputError(
                f"{state_path} does not fit the layers of this training. It may be of another version, or a "
                "buffer of your own may change its shape. Delete it to start again."
            ) from error

    def _restore_optimiser(self, saved: dict[str, Any]) -> None:
        """Load the optimiser's state. The fused step needs each moment laid out as its parameter is."""
        self.optimiser.load_state_dict(saved)
        for parameter, moments in self.optimiser.state.items():
            for name in ("exp_avg", "exp_avg_sq"):
                moments[name] = torch.empty_like(parameter).copy_(moments[name])

    def _some_steps(self, state: State) -> int:
        """Take steps within one epoch, and only then read their losses, for which the host must wait."""
        started, left = time.monotonic(), self.steps_per_epoch - state.step % self.steps_per_epoch
        count = 1 if self.loader.device.type == "cpu" else min(left, _STEPS_BETWEEN_WAITS)
        losses = torch.stack([self._step(state.step + index) for index in range(count)])
        total = sum(self.ranks.gather(float(losses.sum())))
        if not math.isfinite(total):
            raise InputError(_DIVERGED)
        state.epoch_loss += total
        state.epoch_seconds += time.monotonic() - started
        state.step += count
        return count

    def _step(self, step: int) -> Tensor:
        """Update the weights by one batch, and give this rank's part of its loss."""
        loader, recipe = self.loader, self.loader.recipe
        stream = [loader.seed, zlib.crc32(self.stage.name.encode())]
        epoch, index = divmod(step, self.steps_per_epoch)
        order = epoch_order(self.rows, self.chances, np.random.default_rng([*stream, 0, epoch]))
        rows = order[index * recipe.batch_size : (index + 1) * recipe.batch_size]
        rng = np.random.default_rng([*stream, 1 + self.ranks.rank, step])
        seed_globally(int(rng.integers(2**32)))  # for dropout, and for the user's code
        for group in self.optimiser.param_groups:
            group["lr"] = self.stage.learning_rate * rate_factor(step, self.total_steps, recipe.warmup)
        self.objective.train()
        self.stage.advance(step / self.total_steps)
        while True:
            try:
                loss = self._gradients(rows, rng)
                break
            except (RuntimeError, MemoryError) as error:
                if self.ranks.size > 1:  # the others cannot go back with this one
                    raise
                self.at_a_time = halved(self.at_a_time, error)
        self.optimiser.step()
        return loss

    def _gradients(self, rows: Rows, rng: np.random.Generator) -> Tensor:
        """Find the gradients of this rank's share of a batch, in pieces if need be, and give its loss."""
        loader, ranks = self.loader, self.ranks
        self.optimiser.zero_grad()
        losses, share = [], np.array_split(rows, ranks.size)[ranks.rank]
        for piece in np.array_split(share, math.ceil(len(share) / self.at_a_time)):
            inputs, labels = self.stage.batch(loader, piece, rng)
            with self._users_faults_reported():
                with autocast(loader.device, loader.precision):
                    loss = self.objective(inputs, labels).float() * (len(piece) / len(rows))
                (loss * ranks.size).backward()  # the ranks' gradients are averaged; their shares may differ
            losses.append(loss.detach())
        return torch.stack(losses).sum()

    @contextmanager
    def _users_faults_reported(self) -> Iterator[None]:
        """If a pass through the user's code fails, forward or backward, name that code as the cause."""
        try:
            yield
        except Exception as error:
            recipe = self.loader.recipe
            references = [Reference.parse(getattr(recipe, key)) for key in recipe.code if key != "augment"]
            names = [reference.short for reference in references if reference]
            if not names or is_lost_rank(error):
                raise
            with users_code(f"Training with {listing(names)}"):
                raise

    def _validate(self) -> dict[str, float | None]:
        """The task's metrics on the validation split."""
        self.modules.eval()

        def validate(batch_size: int) -> Tensor:
            recipe = self.loader.recipe.model_copy(update={"batch_size": batch_size})
            return self.stage.validate(replace(self.loader, recipe=recipe))

        with inference(self.loader.device, self.loader.precision):
            probabilities = with_halving(validate, self.at_a_time).cpu().numpy()
        if not np.isfinite(probabilities).all():
            raise InputError(_DIVERGED)
        data = self.loader.data
        rows = data.rows("val")
        groups = [data.groups[row] for row in rows]
        sample = data.task.sample(data.labels[rows], probabilities, data.classes, groups, DEFAULT_BINS)
        return values_of(sample, [metric for metric in data.task.declared_metrics() if not metric.per_class])

    def _end_epoch(self, state: State) -> None:
        """Validate, add the epoch to the history, and keep its weights if they are the best so far."""
        epoch, loss = state.step // self.steps_per_epoch, state.epoch_loss / self.steps_per_epoch
        values, name = self._validate(), self.stage.name
        state.history.append(
            Epoch(
                stage=name,
                epoch=epoch,
                loss=loss,
                seconds=state.epoch_seconds,
                precision=self.loader.precision,
                ranks=self.ranks.size,
                **{f"val_{key}": value for key, value in values.items()},
            )
        )
        shown = [key for key in values if key in (*self.headlines.tabled, self.select, self.headlines.loss)]
        figures = ", ".join(
            f"{metric_named(self.task, key).title} {format_value(values[key])}" for key in shown
        )
        detail(
            f"{name.capitalize()} epoch {epoch}/{self.stage.epochs} ({state.epoch_seconds:.0f} s): "
            f"loss {loss:.3f}; validation {figures}"
        )
        state.epoch_loss = state.epoch_seconds = 0.0
        if best_epoch(state.history[-epoch:], self.select, self.headlines.loss, self.task) == epoch:
            state.best_epoch = epoch
            weights = self.network.state_dict()
            state.best_weights = {name: tensor.to("cpu", copy=True) for name, tensor in weights.items()}
