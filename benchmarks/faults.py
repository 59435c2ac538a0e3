"""Each acquisition fault's cost at 224 px, as a share of a bare ResNet-50's, on one CPU thread."""

import argparse
import time
from collections.abc import Callable
from functools import partial

import torch
import torchvision

from robustbench_med.compute.allocator import freed_memory_kept
from robustbench_med.compute.randomness import PerImageRandom
from robustbench_med.corruptions.acquisition.fault import FAULTS, Fault

TARGET = 0.2  # a sweep that reaches 80% of the network's throughput has a quarter of its time for all else


def seconds(work: Callable[[], object], repeats: int) -> float:
    """The processor time of the quickest of some runs, so that the first one's set-up does not count."""
    times = []
    for _ in range(repeats):
        started = time.process_time()
        work()
        times.append(time.process_time() - started)
    return min(times)


def apply(fault: Fault, images: torch.Tensor) -> torch.Tensor:
    """The fault at its highest default level, at which a blur needs the widest margin."""
    draws = PerImageRandom([0, fault.name], [str(number) for number in range(len(images))], images.device)
    return fault.operation(images, fault.levels[-1], draws)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--batch-size", type=int, default=8)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--only", default="", help="time just the names that contain this")
    options = parser.parse_args()
    torch.set_num_threads(1)
    torch.manual_seed(0)
    colour = torch.rand(options.batch_size, 3, 224, 224)  # no fault's work depends on what the image shows
    grey = colour[:, :1].contiguous()
    network = torchvision.models.resnet50().eval()

    with torch.no_grad(), freed_memory_kept():
        bare = seconds(partial(network, colour), options.repeats)
        print(f"ResNet-50: {1000 * bare / len(colour):.0f} ms an image, in batches of {len(colour)}\n")
        print("| Fault | Grey | Colour |\n|---|--:|--:|")
        too_slow = []
        for name, fault in FAULTS.items():
            if options.only not in name:
                continue
            inputs = {"grey": 1000 * grey - 1000} if fault.in_hounsfield else {"grey": grey, "colour": colour}
            if fault.needs_colour:
                del inputs["grey"]
            shares = {
                kind: seconds(partial(apply, fault, images), options.repeats) / bare
                for kind, images in inputs.items()
            }
            cells = (f"{shares[kind]:.1%}" if kind in shares else "" for kind in ("grey", "colour"))
            print(f"| `{name}` | {' | '.join(cells)} |")
            if max(shares.values()) > TARGET and not fault.in_hounsfield:
                too_slow.append(name)
    print(f"\nAbove {TARGET:.0%}, CT apart: {', '.join(too_slow) or 'none'}")


if __name__ == "__main__":
    main()
