"""A whole sweep with ResNet-50, by the command and by the API, beside the published package in a plain loop.

Each side has a process of its own, and the same threads. Imports and a pass over one image are not timed.
"""

import argparse
import contextlib
import io
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path

import imagecorruptions
import numpy as np
import timm
import torch
from PIL import Image
from torchvision import transforms

import robustbench_med as rm
from robustbench_med.cli import main as robustmed
from robustbench_med.core.names import IMAGENET_C


def network() -> torch.nn.Module:
    return timm.create_model("resnet50", num_classes=2).eval()


def plain_loop(folder: Path, count: int, batch_size: int) -> None:
    model = network()
    to_input = transforms.Compose([transforms.ToTensor(), transforms.Normalize([0.5] * 3, [0.5] * 3)])
    pictures = [np.array(Image.open(path)) for path in sorted(folder.glob("data/*/*"))[:count]]
    for name in (None, *IMAGENET_C):
        for start in range(0, count, batch_size):
            batch = [
                imagecorruptions.corrupt(each, 3, name) if name else each
                for each in pictures[start : start + batch_size]
            ]
            with torch.no_grad():
                model(torch.stack([to_input(each) for each in batch])).softmax(1)


def api(folder: Path, count: int) -> None:
    rm.evaluate(
        network(), folder / "data", split="all", suite="imagenet-c", severity=3, limit=count, device="cpu"
    )


def command(folder: Path, count: int) -> None:
    options = (
        f"--arch resnet50 --split all --suite imagenet-c --severity 3 --limit {count} --device cpu".split()
    )
    paths = ["--model", folder / "weights.pth", "--data", folder / "data", "--out", folder / f"run{count}"]
    robustmed(["evaluate", *map(str, paths), *options], standalone_mode=False)


SIDES: dict[str, Callable[[Path, int], None]] = {
    "plain loop, batches of 64": partial(plain_loop, batch_size=64),
    "plain loop, batches of 8": partial(plain_loop, batch_size=8),
    "robustmed evaluate": command,
    "robustbench_med.evaluate": api,
}


def seconds_of(side: str, folder: Path, count: int) -> float:
    with contextlib.redirect_stdout(io.StringIO()), warnings.catch_warnings(action="ignore"):
        SIDES[side](folder, 1)
        started = time.perf_counter()
        SIDES[side](folder, count)
    return time.perf_counter() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", nargs="+", type=Path, help="RGB images; 64 or more fill a batch")
    parser.add_argument("--side", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.side:
        print(seconds_of(options.side[0], Path(options.side[1]), len(options.images)))
        return
    with tempfile.TemporaryDirectory() as name:
        torch.save(network().state_dict(), Path(name, "weights.pth"))
        for index, path in enumerate(options.images):
            (label := Path(name, "data", "ab"[index % 2])).mkdir(parents=True, exist_ok=True)
            Image.open(path).convert("RGB").resize((224, 224)).save(label / f"{index}.png")
        print(f"{len(options.images)} images, {torch.get_num_threads()} thread(s)\n")
        print("| Side | ms an image and condition | Speed-up |\n|---|--:|--:|")
        times = []
        for side in SIDES:
            run = [sys.executable, __file__, *options.images, "--side", side, name]
            times.append(float(subprocess.run(run, capture_output=True, check=True).stdout))
            each = 1000 * times[-1] / len(options.images) / (1 + len(IMAGENET_C))
            print(f"| {side} | {each:.0f} | {times[0] / times[-1]:.2f}× |", flush=True)


if __name__ == "__main__":
    main()
