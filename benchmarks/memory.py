"""Peak heap of `robustmed evaluate` at 3,000 and 30,000 images, with a cold cache. Linux only.

The heap is the process's anonymous resident memory, which leaves out mapped files.
"""

import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

from robustbench_med.data.layouts.synthetic import draw_fundus

ROBUSTMED = [sys.executable, "-m", "robustbench_med"]
TRAIN = "train baseline --backbone test_resnet --input-size 32 --epochs 1 --set pretrained=false"


def make_images(root: Path, count: int, seed: int) -> None:
    rng = np.random.default_rng(seed)
    for grade in (0, 4):
        (root / str(grade)).mkdir(parents=True)
        base = draw_fundus(grade, rng, 32)
        for index in range(count // 2):
            noisy = base ^ rng.integers(4, size=base.shape, dtype=np.uint8)
            Image.fromarray(noisy).save(root / str(grade) / f"{index}.bmp")


def peak_heap_mb(command: str) -> float:
    peak = 0
    with subprocess.Popen([*ROBUSTMED, *command.split()], stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            if found := re.search(r"RssAnon:\s+(\d+)", Path(f"/proc/{process.pid}/status").read_text()):
                peak = max(peak, int(found[1]))
            time.sleep(0.005)
    if process.returncode:
        sys.exit(process.returncode)
    return peak / 1024


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        os.environ["ROBUSTMED_CACHE"] = f"{folder}/cache"
        make_images(Path("train"), 200, 0)
        peak_heap_mb(f"{TRAIN} --data train --out model")
        peaks = {}
        for count in (3_000, 30_000):
            make_images(Path(str(count)), count, count)
            evaluate = f"evaluate --model model --data {count} --split all --corruption shot --severity 3"
            peaks[count] = peak_heap_mb(evaluate)
    for count, peak in peaks.items():
        print(f"{count:>6,} images at 224 px ({count * 3 * 224**2 / 2**20:,.0f} MB of pixels): {peak:.0f} MB")
    print(f"ratio {peaks[30_000] / peaks[3_000]:.2f}")


if __name__ == "__main__":
    main()
