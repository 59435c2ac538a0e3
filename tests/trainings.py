"""What the tests of training and of models share."""

from contextlib import contextmanager
from pathlib import Path

import pytest
import torch
from helpers import TINY, TINY_HEAD, usual

from robustbench_med.models.checkpoint import Checkpoint
from robustbench_med.training.loop import Loop

# For trainings that need not learn: two epochs of nine steps on the `folders`, at a quarter of the pixels.
SHORT = [*TINY, *usual("--size", "32", "--epochs", "2")]
SHORT_HEAD = [*TINY_HEAD, *usual("--size", "32", "--epochs", "1", "--set", "head_epochs=2")]

HAS_TORCHSCRIPT = hasattr(torch.jit, "load")
needs_torchscript = pytest.mark.skipif(not HAS_TORCHSCRIPT, reason="this torch has no TorchScript")


def saved(path):
    return Checkpoint.load(Path(path))


@contextmanager
def interrupted_at(step, stage="model"):
    """Press Ctrl-C just before this step of a training."""
    take = Loop._step

    def take_or_stop(loop, number):
        if (loop.stage.name, number) == (stage, step):
            raise KeyboardInterrupt
        return take(loop, number)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Loop, "_step", take_or_stop)
        yield
