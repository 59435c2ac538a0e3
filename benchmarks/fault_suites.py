"""A whole `evaluate` sweep of each suite of faults at 224 px, as a share of the bare ResNet-50's throughput.

The bare network's time is that of its own passes over the sweep's batches, so both times are of one run, on
one CPU thread. All else counts against the sweep: decoding, the faults, resizing, the checks of the model,
the run folder, and the metrics with their intervals. Only imports are not timed.
"""

import argparse
import contextlib
import io
import os
import tempfile
import time
import warnings
from pathlib import Path
from typing import ClassVar, NamedTuple

import numpy as np
import torch
import torchvision
from PIL import Image
from skimage.data import immunohistochemistry

import robustbench_med as rm

TARGET = 0.8
MODE_OF_SUITE = {"camera": "RGB", "pathology": "RGB", "xray": "L", "mri": "L", "ultrasound": "L"}


class TimedResNet(torch.nn.Module):
    """ResNet-50, which notes the number of images and the processor time of each pass."""

    passes: ClassVar[list[tuple[int, float]]] = []

    def __init__(self) -> None:
        super().__init__()
        self.network = torchvision.models.resnet50(num_classes=2)

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        started = time.process_time()
        logits: torch.Tensor = self.network(images)
        self.passes.append((len(images), time.process_time() - started))
        return logits


def write_images(folder: Path, count: int, side: int, mode: str) -> None:
    """Write different crops of one picture as PNG files, in two class folders."""
    picture = Image.fromarray(immunohistochemistry()).convert(mode)
    corners = np.random.default_rng(0).integers(128, size=(count, 2)).tolist()
    for number, (left, top) in enumerate(corners):
        class_folder = folder / "ab"[number % 2]
        class_folder.mkdir(parents=True, exist_ok=True)
        crop = picture.crop((left, top, left + 384, top + 384))
        crop.resize((side, side)).save(class_folder / f"{number}.png")


class Times(NamedTuple):
    """Of one sweep, in processor seconds."""

    conditions: int
    bare: float  # the network's passes over the images
    checks: float  # its passes over made-up inputs, whose number does not grow with the images
    whole: float


def timed_sweep(model: TimedResNet, suite: str, count: int, side: int) -> Times:
    """Sweep new files, in one batch, under each of the suite's faults at its third level."""
    with tempfile.TemporaryDirectory() as name:
        data, run = Path(name, "data"), Path(name, "run")
        os.environ["ROBUSTMED_CACHE"] = str(Path(name, "cache"))
        write_images(data, count, side, MODE_OF_SUITE[suite])
        TimedResNet.passes.clear()
        started = time.process_time()
        with contextlib.redirect_stderr(io.StringIO()), warnings.catch_warnings(action="ignore"):
            results = rm.evaluate(
                model, data, split="all", suite=suite, severity=3, batch_size=count, device="cpu", out=run
            )
        whole = time.process_time() - started
    of_batches = [seconds for images, seconds in TimedResNet.passes if images == count]
    of_checks = [seconds for images, seconds in TimedResNet.passes if images != count]
    if len(of_batches) != len(results):
        raise SystemExit("The batches cannot be told from the checks. Choose another number of --images.")
    return Times(len(results), sum(of_batches), sum(of_checks), whole)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=32)
    parser.add_argument("--side", type=int, default=224, help="of the files, in pixels")
    parser.add_argument("--suites", nargs="+", choices=list(MODE_OF_SUITE), default=list(MODE_OF_SUITE))
    options = parser.parse_args()
    torch.set_num_threads(1)
    torch.manual_seed(0)
    model = TimedResNet().eval()
    timed_sweep(model, "ultrasound", count=3, side=224)  # for the imports

    print(f"{options.images} files of {options.side} px. The target is {TARGET:.0%}.\n")
    print("| Suite | Conditions | Bare, ms an image | Whole sweep | Without the model's checks |")
    print("|---|--:|--:|--:|--:|")
    for suite in options.suites:
        times = timed_sweep(model, suite, options.images, options.side)
        bare_ms = 1000 * times.bare / options.images / times.conditions
        whole, unchecked = times.bare / times.whole, times.bare / (times.whole - times.checks)
        print(
            f"| `{suite}` | {times.conditions} | {bare_ms:.0f} | {whole:.0%} | {unchecked:.0%} |", flush=True
        )


if __name__ == "__main__":
    main()
