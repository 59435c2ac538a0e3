"""What a probe's second seed and second split cost, in CPU time, as a share of the first.

Each is a training and an evaluation on clean images. The first starts with no features in the cache.
"""

import argparse
import os
import shutil
import tempfile
import time
from pathlib import Path

import robustbench_med as rm


def cpu_seconds(options: argparse.Namespace, out: Path, **changes: int) -> float:
    started = time.process_time()
    compute = {"device": "cpu", "precision": options.precision}
    rm.train(
        "baseline",
        options.data,
        out=out,
        backbone=options.backbone,
        set={"freeze": True},
        **compute,
        **changes,
    )
    rm.evaluate(out, **compute)
    return time.process_time() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--backbone", default="hf-hub:facebook/dinov2-small")
    parser.add_argument("--precision", default="fp32")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        os.environ["ROBUSTMED_CACHE"] = folder
        # A cheap probe imports the libraries and decodes the images, which would flatter the shares.
        cpu_seconds(options, Path(folder, "warm-up"), input_size=32)
        shutil.rmtree(Path(folder, "features"))
        seconds = {
            "The first": cpu_seconds(options, Path(folder, "first"), seed=1),
            "Another seed": cpu_seconds(options, Path(folder, "seed"), seed=2),
            "Another split, as a fold has": cpu_seconds(options, Path(folder, "split"), seed=1, split_seed=1),
        }
    print("| Probe | CPU seconds | Share of the first |\n|---|--:|--:|")
    for name, spent in seconds.items():
        print(f"| {name} | {spent:.1f} | {spent / seconds['The first']:.3f} |")


if __name__ == "__main__":
    main()
