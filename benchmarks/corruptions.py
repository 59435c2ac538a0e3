"""Our corruptions against the published packages, in one run: ms per 224 px image, over all severities."""

import argparse
import time
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path

import cv2
import numpy as np
import torch
from threadpoolctl import threadpool_limits

from robustbench_med.compute.devices import device_name, inference, keep_freed_memory, pick_device, to_device
from robustbench_med.corruptions.corruptor import create_corruptor
from robustbench_med.corruptions.reference import Published
from robustbench_med.corruptions.registry import CORRUPTIONS, SEVERITIES
from robustbench_med.corruptions.suites import SUITES
from robustbench_med.data.images import decode_file
from robustbench_med.models.classifier import NetworkClassifier
from robustbench_med.models.networks import PlainArchitecture


def milliseconds(work: Callable[[], object], device: torch.device, repeats: int = 3) -> float:
    """The quickest of some runs, so the first one's set-up does not count."""
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        work()
        if device.type != "cpu":
            torch.accelerator.synchronize()
        times.append(time.perf_counter() - started)
    return 1000 * min(times)


def compare(name: str, pixels: np.ndarray, images: torch.Tensor) -> tuple[float, float]:
    pictures = [image.transpose(1, 2, 0).copy() for image in pixels]
    ids = [str(index) for index in range(len(images))]
    theirs, ours = [], []
    for severity in SEVERITIES:
        run = Published(name, severity).run
        theirs += [milliseconds(partial(run, picture, 0), torch.device("cpu"), 2) for picture in pictures]
        ours += [milliseconds(partial(create_corruptor(name, severity).apply, images, ids, 0), images.device)]
    return float(np.mean(theirs)), float(np.mean(ours)) / len(images)


def sweep_share(images: torch.Tensor) -> None:
    """ResNet-50 alone, and behind the transfer and each common corruption at severity 3."""
    architecture = PlainArchitecture(backbone="resnet50", input_size=224, outputs=7)
    device, host, ids = images.device, images.cpu().numpy(), [str(index) for index in range(len(images))]
    model = NetworkClassifier(architecture.build(), architecture.preprocessing(), list("0123456")).to(device)
    conditions = [create_corruptor(name, 3) for name in SUITES["imagenet-c"].corruptions]

    def predict(batch: Callable[[int], torch.Tensor]) -> None:
        for index in range(len(conditions)):
            corrupted = batch(index)
            with inference(device, "fp32"):
                model.predict(corrupted)

    model.predict(images)
    bare = milliseconds(partial(predict, lambda _: images), device, 1)
    swept = milliseconds(
        partial(predict, lambda i: conditions[i].apply(to_device(host, device), ids, 0)), device, 1
    )
    each = bare / len(conditions) / len(images)
    print(f"\nResNet-50 takes {each:.1f} ms an image; a sweep keeps {bare / swept:.0%} of its throughput.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", nargs="+", type=Path)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--threads", type=int, default=1, help="for both implementations")
    parser.add_argument("--batch-size", type=int, default=16)
    parser.add_argument("--only", default="", help="time just the names that contain this")
    options = parser.parse_args()
    keep_freed_memory()
    torch.set_num_threads(options.threads)
    cv2.setNumThreads(options.threads)
    threadpool_limits(options.threads)
    device = pick_device(options.device)
    pixels = np.stack([decode_file(path, 224) for path in options.images])
    images = to_device(pixels[np.arange(options.batch_size) % len(pixels)], device)

    measured = defaultdict(list)
    for name in (name for name in CORRUPTIONS if options.only in name):
        dataset, _, short = name.rpartition("/")
        measured[f"MedMNIST-C {short}" if dataset else name].append(compare(name, pixels, images))
    means = {
        name: np.mean(pairs, axis=0)
        for name, pairs in sorted(measured.items(), key=lambda i: (" " in i[0], i[0]))
    }
    if not options.only:
        means["**The 15 common**"] = sum(means[name] for name in SUITES["imagenet-c"].corruptions)
    print(f"{device_name(device)}, {options.threads} thread(s), batches of {options.batch_size}\n")
    print("| Corruption | Reference, ms | Ours, ms | Speed-up |\n|---|--:|--:|--:|")
    for name, (theirs, ours) in means.items():
        print(f"| {name} | {theirs:.2f} | {ours:.2f} | {theirs / ours:.1f}× |")
    if not options.only:
        sweep_share(images)


if __name__ == "__main__":
    main()
